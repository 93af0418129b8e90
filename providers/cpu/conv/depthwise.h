// conv2d where each filter sees one channel, which as a product would have a single row.
#pragma once

#include <cstdint>

#include "common/convolution.h"
#include "cpu/gemm/layers.h"

namespace keyway::cpu {

// In elements of the compute type, for each worker.
constexpr int64_t kDepthwiseScratch = 64 << 10;

// Does nothing, and returns false, for a call that does not suit it.
template <class T>
bool TryDepthwise(kw::Call call, const Convolution& conv, const ComputeBuffers& scratch);

}  // namespace keyway::cpu
