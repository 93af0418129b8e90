// A softmax, and its weighted sum of values, that takes its keys a tile at a time.
#pragma once

#include <cstdint>

#include "cpu/attention/tiles.h"

namespace keyway::cpu::attention {

// For each row of a block: the largest score so far, the sum of e^(score - largest), and the sum of
// the values with those weights.
template <class T>
struct Running {
  // The elements that `rows` rows take.
  static int64_t Size(int64_t rows, int64_t value_size) { return rows * (value_size + 2); }

  // A `value_size` of zero leaves the values out.
  Running(T* storage, int64_t rows, int64_t value_size)
      : rows(rows),
        value_size(value_size),
        sums(storage),
        largest(sums + rows * value_size),
        total(largest + rows) {}

  // Starts afresh, and takes in these keys of the loaded block.
  void Attend(Tiles<T>& tiles, Span keys, bool with_sinks = true) const;
  // Takes in what `other` found among other keys.
  void Merge(const Running& other) const;

  T* sum(int64_t row) const { return sums + row * value_size; }
  // What turns a row's weights into probabilities. Zero if it saw nothing.
  T normalizer(int64_t row) const { return total[row] == 0 ? 0 : 1 / total[row]; }

  int64_t rows, value_size;
  T* sums;
  T* largest;
  T* total;

 private:
  void Exponentiate(const Tiles<T>& tiles, const Strip& strip) const;
};

}  // namespace keyway::cpu::attention
