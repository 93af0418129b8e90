// The inner two loops of a strided copy, on one thread.
#pragma once

#include <cstddef>
#include <cstdint>

namespace keyway::cpu {

// A matrix of units of `size` bytes, in two places that do not overlap. Steps are in bytes.
struct Plane {
  struct Side {
    std::byte* data;
    int64_t row_step, column_step;

    std::byte* at(int64_t row, int64_t column = 0) const {
      return data + row * row_step + column * column_step;
    }
  };

  Side to, from;
  int64_t rows, columns, size;
};

// Vectorized if the rows of `to` are dense, and `from` has rows that are dense, reversed or
// constant, or else dense columns.
void CopyPlane(Plane plane);

}  // namespace keyway::cpu
