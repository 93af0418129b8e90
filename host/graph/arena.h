// Lays blocks out in one buffer, so that two which are live at once never overlap.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace keyway::host {

struct ArenaBlock {
  int64_t size;
  int32_t first, last;  // The steps during which it is live, inclusive.
};

struct ArenaLayout {
  std::vector<int64_t> offsets;  // Multiples of 64.
  int64_t size = 0;
  // The most bytes that are live at one step, which no layout can beat.
  int64_t peak = 0;
};

// In O(n log n) time.
ArenaLayout LayOutArena(std::vector<ArenaBlock> blocks);

}  // namespace keyway::host
