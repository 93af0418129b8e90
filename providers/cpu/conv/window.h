// The part of an image that a tile of a direct convolution reads.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "common/convolution.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/run.h"

namespace keyway::cpu {

// An axis, seen as positions at which the filters are applied. In a transposed convolution, each
// position makes an output for each phase of the stride, from the taps of that phase alone.
struct DirectAxis : ConvAxis {
  // The outputs, and the inputs, from one position to the next.
  int64_t spread() const { return transposed ? stride : 1; }
  int64_t step() const { return transposed ? 1 : stride; }

  int64_t positions() const { return (outputs - 1) / spread() + 1; }
  int64_t phases() const { return std::min(spread(), outputs); }

  int64_t PhaseOf(int64_t tap) const { return transposed ? Offset(tap) + Reach(tap) * stride : 0; }
  // The input that a tap reads at position zero.
  int64_t Reach(int64_t tap) const {
    const int64_t offset = Offset(tap);
    if (!transposed) return offset;
    return offset >= 0 ? -(offset / stride) : (-offset - 1) / stride + 1;
  }

  bool Meets(int64_t position, int64_t tap) const {
    const int64_t input = position * step() + Reach(tap);
    return input >= 0 && input < inputs;
  }

  bool transposed = false;
  // In bytes.
  int64_t x_stride = 0;
  int64_t y_stride = 0;
};

// Holds all inputs from the first that is read to the last, unless most would go unread. Then it
// holds a run for each tap, of just those that the tap reads.
class CopiedAxis {
 public:
  // `slack` is how many times longer it may be for staying in one run.
  CopiedAxis(const DirectAxis& axis, int64_t count, int64_t slack)
      : axis_(&axis), count_(count), lowest_(axis.Reach(axis.transposed ? axis.taps - 1 : 0)) {
    const int64_t highest = axis.Reach(axis.transposed ? 0 : axis.taps - 1);
    const int64_t whole = (count - 1) * axis.step() + highest - lowest_ + 1;
    sparse_ = whole > slack * axis.taps * count;
    length_ = sparse_ ? axis.taps * count : whole;
  }

  int64_t count() const { return count_; }
  int64_t length() const { return length_; }

  // A tap at a position reads the place that is the sum of these.
  int64_t OfPosition(int64_t i) const { return sparse_ ? i : i * axis_->step(); }
  int64_t OfTap(int64_t tap) const { return sparse_ ? tap * count_ : axis_->Reach(tap) - lowest_; }

  // Calls visit(input, step, length) for each run in turn, in the tile that starts at `first`.
  template <class Visit>
  void ForEachRun(int64_t first, Visit visit) const {
    const int64_t start = first * axis_->step();
    if (!sparse_) return visit(start + lowest_, int64_t{1}, length_);
    for (int64_t tap = 0; tap < axis_->taps; ++tap) {
      visit(start + axis_->Reach(tap), axis_->step(), count_);
    }
  }

  // Calls visit(bytes) for each place in turn, with the offset of its input, or -1 for padding.
  template <class Visit>
  void ForEachPlace(int64_t first, Visit visit) const {
    ForEachRun(first, [&](int64_t start, int64_t step, int64_t length) {
      const ConvAxis::Range inside = Inside(start, step, length);
      for (int64_t i = 0; i < length; ++i) {
        visit(i >= inside.begin && i < inside.end ? (start + i * step) * axis_->x_stride : -1);
      }
    });
  }

  // Writes one line of the window. `x` has a row for each input, and a column for each channel.
  template <class T>
  void Copy(int64_t first, const Matrix& x, int64_t channels, T* to) const {
    ForEachRun(first, [&](int64_t start, int64_t step, int64_t length) {
      const auto [begin, end] = Inside(start, step, length);
      SetAll(to, begin * channels, T{0});
      if (begin < end) {
        Matrix from = x.From(start + begin * step, 0);
        from.row_stride *= std::min(step, axis_->inputs);
        WidenMatrix(end - begin, channels, from, to + begin * channels, channels);
      }
      SetAll(to + end * channels, (length - end) * channels, T{0});
      to += length * channels;
    });
  }

 private:
  ConvAxis::Range Inside(int64_t start, int64_t step, int64_t length) const {
    return ConvAxis{.inputs = axis_->inputs, .stride = step}.Inside(start, length);
  }

  const DirectAxis* axis_;
  int64_t count_;
  int64_t lowest_;
  bool sparse_;
  int64_t length_;
};

// Its places are in row-major order, and each holds all channels.
struct Window {
  // Along rows, where only neighbouring inputs can be copied as vectors.
  static constexpr int64_t kSlack = 4;

  // For tiles of `counts` positions.
  Window(const std::array<DirectAxis, 3>& of, const std::array<int64_t, 3>& counts)
      : axes{CopiedAxis(of[0], counts[0], 1), CopiedAxis(of[1], counts[1], 1),
             CopiedAxis(of[2], counts[2], kSlack)} {}

  int64_t positions() const { return axes[0].count() * axes[1].count() * axes[2].count(); }
  int64_t places() const { return Place(axes[0].length(), 0, 0); }
  int64_t Place(int64_t z, int64_t y, int64_t x) const {
    return (z * axes[1].length() + y) * axes[2].length() + x;
  }

  // For the tile that starts at position `first`. `x` is the first line of the volume.
  template <class T>
  void Fill(const std::array<int64_t, 3>& first, const Matrix& x, int64_t channels, T* to) const {
    const int64_t line_size = axes[2].length() * channels;
    axes[0].ForEachPlace(first[0], [&](int64_t plane) {
      axes[1].ForEachPlace(first[1], [&](int64_t line) {
        if (plane < 0 || line < 0) {
          SetAll(to, line_size, T{0});
        } else {
          axes[2].Copy(first[2], {x.data + plane + line, x.dtype, x.row_stride, x.col_stride},
                       channels, to);
        }
        to += line_size;
      });
    });
  }

  std::array<CopiedAxis, 3> axes;
};

}  // namespace keyway::cpu
