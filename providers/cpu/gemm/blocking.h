// The sizes of the blocks that a product is cut into, from the registers outward.
#pragma once

#include <cstdint>

#include "cpu/simd/vec.h"

namespace keyway::cpu {

constexpr int kVectorRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

// The register tile: its sums take three quarters of the registers, and its operands the rest.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorRegisters / 8;
template <class T>
constexpr int64_t kPanelWidth = kLanes<T>* kTileVectors;

// The register tile of dot products, in which each sum has a vector to itself.
constexpr int kDotRows = kVectorRegisters == 32 ? 6 : 3;
constexpr int kDotCols = 4;

// How many terms are summed in registers before they join the total in memory. These never depend
// on the machine's caches or threads, because they decide how a result is rounded.
constexpr int64_t kPanelDepth = 256;
constexpr int64_t kStreamDepth = 16;
constexpr int64_t kDotDepth = 8192;

// Past this many terms, the errors of adding so many short sums could outgrow the claim.
constexpr int64_t kLongestStream = 1024 * kStreamDepth;

// With no more rows than these, too few use each element of b to pay for packing it.
constexpr int64_t kFewRows = 32;
// The most rows of a that stay in the second-level cache while all of a cold b passes them.
constexpr int64_t kBandRows = 144;
// A factor this small stays in the first-level cache however it is laid out.
constexpr int64_t kSmallBytes = 32 << 10;

// And one this small stays in the second-level cache from one call to the next.
constexpr int64_t kCachedBytes = 512 << 10;

// How far ahead a panel is prefetched, and how far if it is in the second-level cache already.
constexpr int64_t kPrefetchBytes = 2048;
constexpr int64_t kNearPrefetchBytes = 512;

// The most elements in a converted block of a, and in a block of c that awaits conversion.
constexpr int64_t kBlockOfA = 96 * kPanelDepth;
constexpr int64_t kBlockOfC = 256 << 10;

// The most bytes in a packed block of b, which shares the second-level cache with passing rows of
// a and c.
int64_t BytesInBlockOfB();

}  // namespace keyway::cpu
