// Moves a few bytes, whose number is known only at run time, without a call to memcpy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace keyway::cpu {

// Above this a call costs little beside the bytes that it moves.
constexpr int64_t kLargestInlineUnit = 128;

template <int kSize>
struct ExactMover {
  void operator()(std::byte* to, const std::byte* from) const { std::memcpy(to, from, kSize); }
};

// For sizes from kHalf to twice that: two moves, which may overlap.
template <int kHalf>
struct TwoPartMover {
  void operator()(std::byte* to, const std::byte* from) const {
    std::memcpy(to, from, kHalf);
    std::memcpy(to + size - kHalf, from + size - kHalf, kHalf);
  }
  int64_t size;
};

struct AnyMover {
  void operator()(std::byte* to, const std::byte* from) const { std::memcpy(to, from, size); }
  int64_t size;
};

// Calls body(move), where move(to, from) moves `size` bytes.
template <class Body>
void DispatchUnit(int64_t size, const Body& body) {
  if (size == 1) return body(ExactMover<1>());
  if (size == 2) return body(ExactMover<2>());
  if (size == 4) return body(ExactMover<4>());
  if (size == 8) return body(ExactMover<8>());
  if (size == 3) return body(TwoPartMover<2>{size});
  if (size < 8) return body(TwoPartMover<4>{size});
  if (size <= 16) return body(TwoPartMover<8>{size});
  if (size <= 32) return body(TwoPartMover<16>{size});
  if (size <= 64) return body(TwoPartMover<32>{size});
  if (size <= kLargestInlineUnit) return body(TwoPartMover<kLargestInlineUnit / 2>{size});
  body(AnyMover{size});
}

// About how long it takes to move a unit on its own, in nanoseconds.
constexpr double UnitCost(int64_t size) { return 0.5 + 0.1 * static_cast<double>(size); }

}  // namespace keyway::cpu
