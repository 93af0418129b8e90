// The softmax of a batch of rows, which the softmax ops and the losses share.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "cpu/reduce/fold.h"
#include "cpu/reduce/rows.h"
#include "cpu/simd/math.h"
#include "keyway/cpp/workspace.hpp"

namespace keyway::cpu::reduction {

// For each element.
constexpr double kSoftmaxNanoseconds = 0.4;

// Row r has the probabilities e^(x - max[r]) / sum[r].
template <class T>
struct Normalizers {
  // Never -inf, so a row that is all -inf has the sum 0.
  T max[kBatchRows];
  // NaN if the row holds NaN or +inf.
  T sum[kBatchRows];
};

// A longer row is taken in pieces, so that the second pass finds each in the first-level cache.
constexpr int64_t kPiece = 4096;

template <class T>
constexpr T kLowest = std::numeric_limits<T>::lowest();

// Anything at all if the row holds NaN, since the sum is then NaN anyway.
template <class S, class T = Compute<S>>
HWY_INLINE T RowMax(const S* x, int64_t n) {
  const auto step = [x](Vec<T> max, int64_t i, auto part)
                        KEYWAY_INLINE { return hn::Max(max, Load(x + i, part, kLowest<T>)); };
  const auto merge = [](Vec<T> a, Vec<T> b) KEYWAY_INLINE { return hn::Max(a, b); };
  return hn::GetLane(hn::MaxOfLanes(Tag<T>(), Fold<T>(n, Splat(kLowest<T>), step, merge)));
}

// Also writes e^(x - max) to `kept_rows`, unless that is null. It may be x itself.
template <class S>
HWY_NOINLINE void Exponentiate(Rows<const S> rows, Rows<Compute<S>> kept_rows,
                               Normalizers<Compute<S>>& normalizers) {
  using T = Compute<S>;
  // Copies in registers: the compiler must assume that a vector store changes the arguments.
  const Rows<const S> x = rows;
  const Rows<T> kept = kept_rows;
  for (int64_t r = 0; r < x.count; ++r) normalizers.max[r] = RowMax(x[r], x.length);
  for (int64_t r = 0; r < x.count; ++r) {
    const Vec<T> max = Splat(normalizers.max[r]);
    const auto step = [=](Vec<T> sum, int64_t i, auto part) KEYWAY_INLINE {
      x.PrefetchNext(r, i);
      const Vec<T> e = ExpNonPositive<true>(Load(x[r] + i, part, -kInfinity<T>) - max);
      if (kept) Store(e, kept[r] + i, part);
      return sum + e;
    };
    normalizers.sum[r] = SumOf(Fold<T, 2>(x.length, Splat<T>(0), step));
  }
}

// Reads each row from memory once, however long it is.
template <class S>
HWY_NOINLINE void FindNormalizers(Rows<const S> x, Normalizers<Compute<S>>& normalizers) {
  using T = Compute<S>;
  if (x.length <= kPiece) return Exponentiate(x, {}, normalizers);
  for (int64_t r = 0; r < x.count; ++r) {
    struct {
      double max, sum;
    } slots[PairwiseSlots(INT64_MAX)];
    Pairwise(
        CeilDiv(x.length, kPiece),
        [&](int64_t i, int slot) {
          Normalizers<T> piece;
          Exponentiate<S>({x[r] + i * kPiece, kPiece, 1, std::min(kPiece, x.length - i * kPiece)},
                          {}, piece);
          slots[slot] = {piece.max[0], piece.sum[0]};
        },
        [&](int slot) {
          auto &high = slots[slot], &low = slots[slot + 1];
          if (low.max > high.max) std::swap(high, low);
          high.sum += low.sum * std::exp(low.max - high.max);
        });
    normalizers.max[r] = static_cast<T>(slots[0].max);
    normalizers.sum[r] = static_cast<T>(slots[0].sum);
  }
}

// Room to keep the exponentials of halves, whose output is too narrow to hold them. It is bounded,
// and rows that do not fit are exponentiated twice, with the same result.
class ExpScratch {
 public:
  ExpScratch(kw::Call call, kw::Workspace& workspace) {
    constexpr int64_t kFloats = 1 << 17;
    const kw::Tensor x = call.input(0);
    if (KW_BLOCK_BYTES(x.dtype()) > 2) return;
    capacity_ = std::min(std::max(x.dim(-1), kBatchElements), kFloats / call.threads());
    floats_ = workspace.TakePerWorker<float>(capacity_);
  }

  // Where to keep the exponentials on their way to `y`, or null.
  template <class S>
  Rows<Compute<S>> For(Rows<S> y, int worker) const {
    if constexpr (kIsHalf<S>) {
      if (y.count * y.length > capacity_) return {};
      return {floats_[worker], y.length, y.count, y.length};
    } else {
      return y;
    }
  }

 private:
  int64_t capacity_ = 0;
  kw::PerWorker<float> floats_;
};

// A batch's exponentials, for a kernel that turns them into its output.
template <class S, class T = Compute<S>>
class Exponentials : public Normalizers<T> {
 public:
  Exponentials(Rows<const S> x, Rows<T> kept) : x_(x), kept_(kept) {
    if (x.length <= kShort) kept_ = {short_rows_, kShort, x.count, x.length};
    Exponentiate(x, kept_, *this);
  }

  // y[i] = finish(e^(x[i] - max), i, part) along one row.
  template <class Finish>
  HWY_INLINE void Write(int64_t row, S* y, Finish finish) const {
    if (!kIsHalf<S> || kept_) {
      const T* const kept = kept_[row];
      Sweep<T>(x_.length, [=](int64_t i, auto part) KEYWAY_INLINE {
        Store(finish(Load(kept + i, part), i, part), y + i, part);
      });
    } else {
      const S* const x = x_[row];
      const Vec<T> max = Splat(this->max[row]);
      Sweep<T>(x_.length, [=](int64_t i, auto part) KEYWAY_INLINE {
        Store(finish(ExpNonPositive<true>(Load(x + i, part) - max), i, part), y + i, part);
      });
    }
  }

  // y[i] = e^(x[i] - max) * factor along one row.
  HWY_INLINE void WriteScaled(int64_t row, S* y, T factor) const {
    Write(row, y, [v = Splat(factor)](Vec<T> e, int64_t, auto) KEYWAY_INLINE { return e * v; });
  }

 private:
  static constexpr int64_t kShort = kBatchElements / kBatchRows;

  // Packed together, short rows would share vectors, and each load would wait for the last store.
  alignas(64) T short_rows_[kBatchElements];
  Rows<const S> x_;
  Rows<T> kept_;
};

}  // namespace keyway::cpu::reduction
