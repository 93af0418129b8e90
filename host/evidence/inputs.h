// What the inputs of a case hold.
#pragma once

#include <vector>

#include "evidence/case.h"

namespace keyway::host {

// A place for each input of a call, or for each output. Those that are present are contiguous.
using Operands = std::vector<OwnedTensor>;

// The fills that a kernel can fairly be held to on a call, the ordinary one first. Extreme values
// are left out where a sound kernel could overflow on the way to its result.
std::vector<Fill> FairFills(const Claim& claim, const Call& call);

// Whether values exist that meet the contract: an index into nothing has none.
bool CanFill(const Call& call);

Result<Operands> MakeInputs(const Call& call, const Claim& claim, Fill fill, uint32_t seed);

// A contiguous copy.
Result<OwnedTensor> DenseCopy(const kw_tensor& tensor);

// Sets every byte of every element.
void FillBytes(const kw_tensor& tensor, uint8_t byte);

// What every byte of an output holds before a kernel runs. A float is then NaN.
uint8_t PoisonByte(kw_dtype dtype);
inline void Poison(const kw_tensor& output) { FillBytes(output, PoisonByte(output.dtype)); }

}  // namespace keyway::host
