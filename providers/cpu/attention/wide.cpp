// Elements of k and v are broadcast against vectors of a strip's rows.
#include "cpu/attention/wide.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/gemm/layers.h"
#include "cpu/simd/run.h"

namespace keyway::cpu::attention {
namespace {

// With three vectors each, the sums of this many rows take three quarters of the registers.
constexpr int kRowsAtOnce = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;

// kVectors of the product's columns, from `col` on.
template <class T, int kVectors>
void MultiplyColumns(const StripProduct<T>& product, int64_t col, Prefetcher& ahead) {
  constexpr int64_t kStepsBetweenFetches = 128 / kRowsAtOnce, kLinesInFetch = 8;
  const int64_t a_step = product.a_col_stride, b_step = product.b_stride;
  for (int64_t row = 0; row < product.m; row += kRowsAtOnce) {
    const int64_t rows = std::min<int64_t>(kRowsAtOnce, product.m - row);
    const T* starts[kRowsAtOnce];
    Vec<T> sums[kRowsAtOnce][kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kRowsAtOnce; ++i) {
      starts[i] = product.a + (row + (i < rows ? i : 0)) * product.a_row_stride;
#pragma GCC unroll 3
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(Tag<T>());
    }

    const T* b = product.b + col;
    for (int64_t at = 0, left = product.depth; left > 0; left -= kStepsBetweenFetches) {
      ahead.Fetch(kLinesInFetch);
      const T* const end = b + std::min(left, kStepsBetweenFetches) * b_step;
      do {
        Vec<T> lanes[kVectors];
#pragma GCC unroll 3
        for (int j = 0; j < kVectors; ++j) lanes[j] = Load(b + j * kLanes<T>);
#pragma GCC unroll 8
        for (int i = 0; i < kRowsAtOnce; ++i) {
          const Vec<T> factor = Splat(starts[i][at]);
#pragma GCC unroll 3
          for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(factor, lanes[j], sums[i][j]);
        }
        at += a_step;
      } while ((b += b_step) != end);
    }

    const int64_t c_stride = product.c_stride;
    T* c = product.c + row * c_stride + col;
    const T* const keep = product.keep;
#pragma GCC unroll 8
    for (int i = 0; i < kRowsAtOnce; ++i, c += c_stride) {
      if (i == rows) break;
#pragma GCC unroll 3
      for (int j = 0; j < kVectors; ++j) {
        T* const to = c + j * kLanes<T>;
        Store(
            keep ? hn::MulAdd(Load(to), Load(keep + col + j * kLanes<T>), sums[i][j]) : sums[i][j],
            to);
      }
    }
  }
}

template <class T>
void WidenPlaces(kw::Tensor tensor, const std::byte* const* places, int64_t count, T* to) {
  const int64_t channels = tensor.dim(3), stride = RowStride(channels);
  DispatchComputedIn<T>(tensor.dtype(), [=]<class S>() {
    for (int64_t r = 0; r < count; ++r) {
      Sweep<T>(channels,
               [from = reinterpret_cast<const S*>(places[r]), row = to + r * stride](
                   int64_t i, auto part) KEYWAY_INLINE { Store(Load(from + i, part), row + i); });
    }
  });
}

}  // namespace

template <class T>
void Multiply(const StripProduct<T>& product, Prefetcher& ahead) {
  for (int64_t col = 0; col < product.n;) {
    // One vector alone has too few sums to keep the FMA units busy.
    const int64_t left = (product.n - col) / kLanes<T>;
    const int64_t vectors = left == 4 ? 2 : std::min<int64_t>(left, 3);
    switch (vectors) {
      case 1: MultiplyColumns<T, 1>(product, col, ahead); break;
      case 2: MultiplyColumns<T, 2>(product, col, ahead); break;
      default: MultiplyColumns<T, 3>(product, col, ahead);
    }
    col += vectors * kLanes<T>;
  }
}

template <class T>
void WidenRows(const Problem& problem, kw::Tensor tensor, const Block& block, T* to) {
  const std::byte* places[kWidestStrip<T>];
  problem.ForEachRow(block, [&](int64_t r, int64_t head, int64_t query) {
    places[r] = tensor.at(block.group.batch, head, query);
  });
  WidenPlaces(tensor, places, block.rows.size(), to);
}

template <class T>
void WidenKeys(const Problem& problem, kw::Tensor cache, const Group& group, Span keys, T* to) {
  const std::byte* places[kTileKeys];
  for (int64_t key = keys.begin; key < keys.end; key += kTileKeys) {
    const Span some = keys.Piece(key, kTileKeys);
    problem.Locate(cache, group, some, places);
    WidenPlaces(cache, places, some.size(), to + (key - keys.begin) * RowStride(cache.dim(3)));
  }
}

template <class T>
void ToRows(int64_t count, int64_t width, int64_t channels, const T* lanes, T* rows) {
  WidenMatrix(count, channels, RowMajor(lanes, width).Transposed(), rows, RowStride(channels));
}

template <class T>
WideDots<T>::WideDots(const Problem& p, kw::Tensor tensor, kw::Tensor cache, int64_t strips,
                      int64_t keys, kw::Workspace& workspace)
    : p_(p),
      tensor_(tensor),
      cache_(cache),
      channels_(cache.dim(3)),
      // Rows that lie a page apart would evict one another.
      in_place_(cache.dtype() == kDType<T> && !p.block_table && std::abs(cache.stride(2)) < 4096),
      rows_(workspace.TakePerWorker<T>(std::min(p.rows, kStripRows) * RowStride(channels_))),
      lanes_(workspace.TakePerWorker<T>(strips * kStripRows * channels_)),
      keys_(workspace.TakePerWorker<T>(keys * RowStride(channels_))) {}

template <class T>
void WideDots<T>::LoadStrip(int64_t s, const Strip<T>& strip, int worker) const {
  const Block& block = strip.block();
  Matrix rows =
      MatrixOf(tensor_, block.group.batch, block.group.kv_head, block.rows.begin / p_.group_size);
  if (p_.group_size > 1) {
    WidenRows(p_, tensor_, block, rows_[worker]);
    rows = RowMajor(rows_[worker], RowStride(channels_));
  }
  T* const lanes = lanes_[worker] + s * kStripRows * channels_;
  if (strip.rows() < strip.width()) SetAll(lanes, channels_ * strip.width(), T{0});
  WidenMatrix(channels_, strip.rows(), rows.Transposed(), lanes, strip.width());
}

template <class T>
void WideDots<T>::LoadKeys(const Group& group, int64_t origin, Span keys, int worker) const {
  if (in_place_) return;
  WidenKeys(p_, cache_, group, keys, keys_[worker] + (keys.begin - origin) * RowStride(channels_));
}

template <class T>
void WideDots<T>::Multiply(int64_t s, const Strip<T>& strip, int64_t origin, Span keys, T* dots,
                           Prefetcher& ahead, int worker) const {
  const Group& group = strip.block().group;
  const int64_t width = strip.width(), first = keys.begin - origin;
  const int64_t stride = in_place_ ? cache_.stride(2) / int64_t{sizeof(T)} : RowStride(channels_);
  const T* const rows = in_place_ ? cache_.at<T>(group.batch, group.kv_head, keys.begin)
                                  : keys_[worker] + first * stride;
  attention::Multiply<T>(
      {keys.size(), width, channels_, rows, stride, 1, lanes_[worker] + s * kStripRows * channels_,
       width, dots + first * width, width},
      ahead);
}

template <class T>
WideProducts<T>::WideProducts(const Problem& p, int64_t strips, kw::Workspace& workspace)
    : p_(p), dots_(p, p.q, p.k, strips, std::min(p.capacity, kTileKeys), workspace) {
  const int64_t tile = std::min(p.capacity, kTileKeys);
  values_ = workspace.TakePerWorker<T>(tile * RowStride(p.value_size));
  scores_ = workspace.TakePerWorker<T>(tile * kStripRows);
  sums_ = workspace.TakePerWorker<T>(strips * kStripRows * p.value_size);
  rows_ = workspace.TakePerWorker<T>(std::min(p.rows, kStripRows) * RowStride(p.value_size));
}

template <class T>
void WideProducts<T>::LoadStrip(int64_t s, const Strip<T>& strip, int worker) const {
  dots_.LoadStrip(s, strip, worker);
  SetAll(Sums(s, worker), p_.value_size * strip.width(), T{0});
}

template <class T>
void WideProducts<T>::LoadTile(const Stretch& tile, const Stretch& next, Prefetcher& ahead,
                               int worker) const {
  const auto& [group, keys] = tile;
  dots_.LoadKeys(group, TileOrigin(keys), keys, worker);
  WidenKeys(p_, p_.v, group, keys,
            values_[worker] + keys.begin % kTileKeys * RowStride(p_.value_size));
  p_.ExpectKeys(next, ahead);
}

template <class T>
T* WideProducts<T>::Score(int64_t s, const Strip<T>& strip, Span keys, Prefetcher& ahead,
                          int worker) const {
  dots_.Multiply(s, strip, TileOrigin(keys), keys, scores_[worker], ahead, worker);
  return scores_[worker] + keys.begin % kTileKeys * strip.width();
}

template <class T>
void WideProducts<T>::Gather(int64_t s, Strip<T>& strip, Span keys, Prefetcher& ahead,
                             int worker) const {
  const int64_t width = strip.width(), stride = RowStride(p_.value_size);
  const int64_t first = keys.begin % kTileKeys;
  T* const weights = scores_[worker] + first * width;
  strip.Weigh(weights, keys.size());
  Multiply<T>({p_.value_size, width, keys.size(), values_[worker] + first * stride, 1, stride,
               weights, width, Sums(s, worker), width, strip.shrink},
              ahead);
}

template <class T>
T* WideProducts<T>::Unload(int64_t s, const Strip<T>& strip, int worker) const {
  ToRows(strip.rows(), strip.width(), p_.value_size, Sums(s, worker), rows_[worker]);
  return rows_[worker];
}

template class WideDots<float>;
template class WideDots<double>;
template class WideProducts<float>;
template class WideProducts<double>;
template void Multiply(const StripProduct<float>&, Prefetcher&);
template void Multiply(const StripProduct<double>&, Prefetcher&);
template void WidenRows(const Problem&, kw::Tensor, const Block&, float*);
template void WidenRows(const Problem&, kw::Tensor, const Block&, double*);
template void WidenKeys(const Problem&, kw::Tensor, const Group&, Span, float*);
template void WidenKeys(const Problem&, kw::Tensor, const Group&, Span, double*);
template void ToRows(int64_t, int64_t, int64_t, const float*, float*);
template void ToRows(int64_t, int64_t, int64_t, const double*, double*);

}  // namespace keyway::cpu::attention
