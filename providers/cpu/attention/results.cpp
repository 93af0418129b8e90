// Merges the shares of a group's keys, and writes finished rows.
#include "cpu/attention/results.h"

#include <algorithm>

#include "cpu/attention/wide.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/run.h"

namespace keyway::cpu::attention {

template <class T>
void Results<T>::CopyFrom(const Results& other, int64_t rows) const {
  std::copy_n(other.sums, rows * RowStride(problem->value_size), sums);
  std::copy_n(other.largest, rows, largest);
  std::copy_n(other.total, rows, total);
}

template <class T>
bool Results<T>::Write(const Block& block, kw::Tensor y) const {
  const int64_t channels = problem->value_size;
  return DispatchComputedIn<T>(y.dtype(), [&]<class S>() {
    Vec<T> nan_unless_finite = Splat<T>(0);
    problem->ForEachRow(block, [&](int64_t r, int64_t head, int64_t query) KEYWAY_INLINE {
      const Vec<T> factor =
          Splat(Normalizer(*problem, block.group, head, query, largest[r], total[r]));
      const T* const from = sums + r * RowStride(channels);
      S* const to = y.at<S>(block.group.batch, head, query);
      Sweep<T>(channels, [&](int64_t i, auto part) KEYWAY_INLINE {
        const Vec<T> value = Load(from + i, part) * factor;
        nan_unless_finite = hn::MulAdd(value, Splat<T>(0), nan_unless_finite);
        Store(value, to + i, part);
      });
    });
    return !AnyNan(nan_unless_finite);
  });
}

template <class T>
Shares<T>::Shares(const Problem& p, int64_t block_rows, kw::Workspace& workspace) : problem_(p) {
  const int64_t few_rows = std::clamp<int64_t>(p.group_size, 16, block_rows);
  const int64_t count = CountFor(p.capacity);
  most_ = p.rows <= few_rows ? count : 1;
  rows_ = std::min(p.rows, few_rows);
  // Taken for any number of queries, since a plan for many may be run with one.
  const int64_t rows = count > 1 ? p.groups * count * rows_ : 0;
  sums_ = workspace.Take<T>(rows * RowStride(p.value_size));
  scalars_ = workspace.Take<T>(2 * rows);
}

template <class T>
int64_t Shares<T>::CountFor(int64_t keys) const {
  constexpr int64_t kLeastKeys = 2 * kTileKeys, kSharesInSequence = 32;
  return std::clamp<int64_t>(keys / kLeastKeys, 1, CeilDiv(kSharesInSequence, problem_.kv_heads));
}

template <class T>
Span Shares<T>::KeysOf(const Block& block, int64_t share) const {
  const Span keys = problem_.KeysSeenBy(block);
  const int64_t count = CountFor(keys.size());
  if (keys.empty() || share >= count) return {};
  const Span whole = keys.Aligned(kTileKeys);
  const auto start = [&](int64_t i) {
    return whole.begin + whole.size() / kTileKeys * i / count * kTileKeys;
  };
  return keys.Within({start(share), start(share + 1)});
}

template <class T>
Results<T> Shares<T>::At(int64_t index, int64_t row) const {
  T* const largest = scalars_ + 2 * index * rows_ + row;
  return {&problem_, sums_ + (index * rows_ + row) * RowStride(problem_.value_size), largest,
          largest + rows_};
}

template <class T>
Results<T> Shares<T>::Merge(int64_t group, const Block& block) const {
  const Exponential<T> exponential(problem_.unit);
  const int64_t channels = problem_.value_size, stride = RowStride(channels);
  const int64_t count = CountFor(problem_.KeysSeenBy(block).size());
  const Results<T> all = At(group * most_);
  for (int64_t r = 0; r < rows_; ++r) {
    T peak = all.largest[r], total = 0;
    for (int64_t i = 1; i < count; ++i) peak = std::max(peak, At(group * most_ + i).largest[r]);
    T* const to = all.sums + r * stride;
    for (int64_t i = 0; i < count; ++i) {
      const Results<T> share = At(group * most_ + i);
      const Vec<T> factor = exponential(Splat(share.largest[r] - peak));
      total += share.total[r] * hn::GetLane(factor);
      Sweep<T>(channels, [=](int64_t d, auto part) KEYWAY_INLINE {
        const Vec<T> before = i == 0 ? Splat<T>(0) : Load(to + d, part);
        Store(hn::MulAdd(Load(share.sums + r * stride + d, part), factor, before), to + d, part);
      });
    }
    all.largest[r] = peak;
    all.total[r] = total;
  }
  return all;
}

template struct Results<float>;
template struct Results<double>;
template class Shares<float>;
template class Shares<double>;

}  // namespace keyway::cpu::attention
