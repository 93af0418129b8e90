// The kernels that other kernels are made of. Each queues its work on the call's stream, and
// broadcasts its inputs to its output.
#pragma once

#include <vector_types.h>

#include "cuda/view.h"
#include "cuda/walk.h"

namespace keyway::cuda {

// The bytes of one element, repeated.
using Pattern = uint4;

// A NUMBER attribute as cast would convert it.
Pattern PatternOf(kw::Attr number, kw_dtype dtype);

void Fill(kw::Call call, const View& to, Pattern pattern = {});
void Copy(kw::Call call, const View& to, const View& from);
// The walk's operands are `to` and `from`, and each position has `size` bytes.
void CopyAlong(kw::Call call, Walk<2> walk, std::byte* to, const std::byte* from, int64_t size);

// Between any two scalar dtypes.
void Cast(kw::Call call, const View& to, const View& from);
// These two take f32, f16 and bf16, in any mix.
void CastFloats(kw::Call call, const View& to, const View& from);
void AddFloats(kw::Call call, const View& to, const View& a, const View& b);

// From contiguous blocks to contiguous f32, f16 or bf16.
void Decode(kw::Call call, const View& to, const View& from);

// y = x times the transpose of w, plus bias, for an x of few rows. All are contiguous matrices. The
// first takes weights of a block type, and unless `exact` rounds x to 14 bits. The second takes
// floats.
void MultiplyBlocks(kw::Call call, const View& y, const View& x, const View& w, bool exact);
void MultiplyFloats(kw::Call call, const View& y, const View& x, const View& w, const View& bias);

}  // namespace keyway::cuda
