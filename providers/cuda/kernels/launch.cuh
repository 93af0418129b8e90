// Runs a function on the device once for each of many positions.
#pragma once

#include <cuda_runtime.h>

#include "cuda/runtime.h"
#include "cuda/walk.h"

namespace keyway::cuda {

constexpr int kWarp = 32;
constexpr int kBlockThreads = 256;
constexpr unsigned kWholeWarp = ~0U;

// A grid too large for its type must be refused by the launch, and not wrap.
inline unsigned Blocks(int64_t count) {
  return static_cast<unsigned>(std::min<int64_t>(count, UINT32_MAX));
}

template <class Body>
__global__ void ForEachKernel(int64_t count, const __grid_constant__ Body body) {
  const int64_t i = blockIdx.x * int64_t{kBlockThreads} + threadIdx.x;
  if (i < count) body(i);
}

// body(i) for each i below `count`, on a thread of its own.
template <class Body>
void ForEach(kw::Call call, int64_t count, const Body& body) {
  if (count == 0) return;
  ForEachKernel<<<Blocks(CeilDiv(count, kBlockThreads)), kBlockThreads, 0, StreamOf(call)>>>(count,
                                                                                             body);
}

// An aligned word of 1, 2, 4, 8 or 16 bytes, in the low end of a uint4.
__device__ inline uint4 LoadWord(int size, const void* from) {
  if (size == 16) return *static_cast<const uint4*>(from);
  if (size == 8) {
    const uint2 pair = *static_cast<const uint2*>(from);
    return {pair.x, pair.y};
  }
  if (size == 4) return {*static_cast<const uint32_t*>(from)};
  if (size == 2) return {*static_cast<const uint16_t*>(from)};
  return {*static_cast<const uint8_t*>(from)};
}

__device__ inline void StoreWord(int size, void* to, uint4 word) {
  switch (size) {
    case 16: *static_cast<uint4*>(to) = word; break;
    case 8: *static_cast<uint2*>(to) = {word.x, word.y}; break;
    case 4: *static_cast<uint32_t*>(to) = word.x; break;
    case 2: *static_cast<uint16_t*>(to) = word.x; break;
    default: *static_cast<uint8_t*>(to) = word.x;
  }
}

__device__ inline void MoveWord(int size, void* to, const void* from) {
  StoreWord(size, to, LoadWord(size, from));
}

constexpr int kCacheLine = 128;

__device__ inline void PrefetchLine(const std::byte* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Whether the value is from 0 to `last`. If it is not, the stream's error word is set.
__device__ inline bool InRange(int64_t value, int64_t last, kw_status* error) {
  if (value >= 0 && value <= last) return true;
  *error = KW_OUT_OF_RANGE;
  return false;
}

}  // namespace keyway::cuda
