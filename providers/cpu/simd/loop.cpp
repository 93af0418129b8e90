// Builds and steps a nest of strided loops.
#include "cpu/simd/loop.h"

#include <cstdlib>
#include <utility>

namespace keyway::cpu {

Loop::Loop(std::span<const kw::Tensor> operands, int inner_axes, Order order) {
  for (size_t i = 0; i < operands.size(); ++i) origin_.pointers[i] = operands[i].data();
  for (int back = inner_axes + 1; back <= operands[0].rank(); ++back) {
    const int64_t length = operands[0].dim(-back);
    if (length == 1) continue;
    size_ *= length;
    Axis& axis = axes_[rank_++] = {length, {}};
    for (size_t i = 0; i < operands.size(); ++i) {
      const kw::Tensor operand = operands[i];
      const bool moves = operand && back <= operand.rank() && operand.dim(-back) != 1;
      if (moves) axis.strides[i] = operand.stride(-back);
    }
  }
  if (rank_ == 0) axes_[rank_++] = {1, {}};
  if (order == Order::kMemory) {
    const auto step = [&](int axis) { return std::abs(axes_[axis].strides[0]); };
    for (int sorted = 1; sorted < rank_; ++sorted) {
      for (int i = sorted; i > 0 && step(i) < step(i - 1); --i) std::swap(axes_[i], axes_[i - 1]);
    }
  }
  MergeAxes();
}

void Loop::MergeAxes() {
  int last = 0;
  for (int axis = 1; axis < rank_; ++axis) {
    Axis& inner = axes_[last];
    bool continues = true;
    for (int i = 0; i < kMaxLoopOperands; ++i) {
      continues &= axes_[axis].strides[i] == inner.strides[i] * inner.length;
    }
    if (continues) {
      inner.length *= axes_[axis].length;
    } else {
      axes_[++last] = axes_[axis];
    }
  }
  rank_ = last + 1;
}

Loop::Cursor Loop::Seek(int64_t position) const {
  Cursor cursor{origin_, {}};
  for (int axis = 0; position != 0; ++axis) {
    const int64_t length = axes_[axis].length;
    const int64_t carry = position < length ? 0 : position / length;
    cursor.index[axis] = position - carry * length;
    Move(cursor.places, axes_[axis], cursor.index[axis]);
    position = carry;
  }
  return cursor;
}

void Loop::NextRun(Cursor& cursor) const {
  int axis = 0;
  do {
    if (cursor.index[axis] != 0) Move(cursor.places, axes_[axis], -cursor.index[axis]);
    cursor.index[axis++] = 0;
  } while (cursor.index[axis] + 1 == axes_[axis].length);
  ++cursor.index[axis];
  Move(cursor.places, axes_[axis], 1);
}

}  // namespace keyway::cpu
