// The vector loops behind every strided copy, by element size.
#include "cpu/movement/plane.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "cpu/movement/unit.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

// Units may be groups of smaller elements, so they are reached as bytes, with no alignment.
template <class D>
HWY_INLINE hn::Vec<D> LoadBits(D d, const std::byte* from) {
  const hn::Repartition<uint8_t, D> bytes;
  return hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
}

template <class V>
HWY_INLINE void StoreBits(V v, std::byte* to) {
  const hn::Repartition<uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, reinterpret_cast<uint8_t*>(to));
}

// Calls body(i) for spans of kWidth that cover [0, n), where n >= kWidth. Moving an element twice
// does no harm, so the last span overlaps its neighbour instead of being short.
template <int64_t kWidth, class Body>
HWY_INLINE void Cover(int64_t n, Body body) {
  for (int64_t i = 0; i < n; i += kWidth) body(std::min(i, n - kWidth));
}

template <class D>
void FillRows(D d, const Plane plane) {
  for (int64_t row = 0; row < plane.rows; ++row) {
    hn::TFromD<D> value;
    std::memcpy(&value, plane.from.at(row), sizeof value);
    std::byte* const to = plane.to.at(row);
    Cover<hn::MaxLanes(D())>(
        plane.columns, [=](int64_t i) { StoreBits(hn::Set(d, value), to + i * sizeof value); });
  }
}

template <class D>
HWY_INLINE hn::Vec<D> Reversed(D d, hn::Vec<D> v) {
  if constexpr (sizeof(hn::TFromD<D>) > 1) {
    return hn::Reverse(d, v);
  } else {
    // Highway does not reverse bytes.
    const hn::Repartition<uint16_t, D> wide;
    const auto pairs = hn::Reverse(wide, hn::BitCast(wide, v));
    return hn::BitCast(d, hn::ShiftLeft<8>(pairs) | hn::ShiftRight<8>(pairs));
  }
}

template <class D>
void ReverseRows(D d, const Plane plane) {
  constexpr int64_t kWidth = hn::MaxLanes(D()), kSize = sizeof(hn::TFromD<D>);
  for (int64_t row = 0; row < plane.rows; ++row) {
    std::byte* const to = plane.to.at(row);
    const std::byte* const from = plane.from.at(row, kWidth - 1);
    Cover<kWidth>(plane.columns, [=](int64_t i) {
      StoreBits(Reversed(d, LoadBits(d, from - i * kSize)), to + i * kSize);
    });
  }
}

// A vector whose 16-byte blocks lie `step` apart.
template <class D>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const std::byte* from, int64_t step) {
  constexpr int64_t kBlocks = sizeof(hn::Vec<D>) / 16;
  if constexpr (kBlocks == 1) {
    return LoadBits(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadBlocks(half, from + kBlocks / 2 * step, step),
                       LoadBlocks(half, from, step));
  }
}

// Loads place the blocks, so that shuffles need only transpose a square within each. Rounds of the
// perfect shuffle do that for any element size.
template <class D>
void Transpose(D d, const Plane plane) {
  constexpr int64_t kWidth = hn::MaxLanes(D()), kSize = sizeof(hn::TFromD<D>), kSide = 16 / kSize;
  const int64_t from_step = plane.from.column_step, to_step = plane.to.row_step;
  Cover<kWidth>(plane.columns, [&](int64_t column) {
    Cover<kSide>(plane.rows, [&](int64_t row) {
      const std::byte* const from = plane.from.data + row * kSize + column * from_step;
      std::byte* const to = plane.to.data + row * to_step + column * kSize;
      hn::Vec<D> v[2][kSide];
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) {
        v[0][i] = LoadBlocks(d, from + i * from_step, kSide * from_step);
      }
      constexpr int kRounds = std::countr_zero(uint64_t{kSide});
#pragma GCC unroll 4
      for (int round = 0; round < kRounds; ++round) {
        const auto& in = v[round % 2];
        auto& out = v[1 - round % 2];
#pragma GCC unroll 8
        for (int i = 0; i < kSide / 2; ++i) {
          out[2 * i] = hn::InterleaveLower(d, in[i], in[i + kSide / 2]);
          out[2 * i + 1] = hn::InterleaveUpper(d, in[i], in[i + kSide / 2]);
        }
      }
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) StoreBits(v[kRounds % 2][i], to + i * to_step);
    });
  });
}

// Whether one of the vector loops took the plane, whose rows are dense in `to`.
template <class D>
bool CopyVectors(D d, const Plane& plane) {
  if (plane.columns < hn::MaxLanes(d)) return false;
  if (plane.from.column_step == 0) {
    FillRows(d, plane);
  } else if (plane.from.column_step == -plane.size) {
    ReverseRows(d, plane);
  } else if (plane.from.row_step == plane.size && plane.rows * plane.size >= 16) {
    Transpose(d, plane);
  } else {
    return false;
  }
  return true;
}

template <class Mover>
void CopyUnits(const Plane plane, Mover move) {
  for (int64_t row = 0; row < plane.rows; ++row) {
    std::byte *to = plane.to.at(row), *from = plane.from.at(row);
#pragma GCC unroll 2
    for (int64_t column = 0; column < plane.columns; ++column) {
      move(to + column * plane.to.column_step, from + column * plane.from.column_step);
    }
  }
}

}  // namespace

void CopyPlane(Plane plane) {
  if (plane.to.column_step == plane.size && plane.from.column_step == plane.size) {
    plane.size *= std::exchange(plane.columns, 1);
  } else if (plane.to.column_step == plane.size && plane.size <= 8 &&
             std::has_single_bit(static_cast<uint64_t>(plane.size))) {
    const bool done = DispatchSize(plane.size, [&]<class T>() {
      return CopyVectors(Tag<T>(), plane) || CopyVectors(hn::Full128<T>(), plane);
    });
    if (done) return;
  }
  // Too short an inner loop would spend its time in starting and stopping.
  if (plane.columns < std::min<int64_t>(plane.rows, 8)) {
    std::swap(plane.rows, plane.columns);
    std::swap(plane.to.row_step, plane.to.column_step);
    std::swap(plane.from.row_step, plane.from.column_step);
  }
  DispatchUnit(plane.size, [&](auto move) { CopyUnits(plane, move); });
}

}  // namespace keyway::cpu
