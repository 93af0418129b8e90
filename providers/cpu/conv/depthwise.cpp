// A band of a channel is copied with its padding, and dealt into one plane for each phase of the
// stride. Every tap is then a fixed distance away, so whole vectors run on across the ends of rows.
#include "cpu/conv/depthwise.h"

#include <algorithm>

#include "cpu/gemm/layers.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

constexpr int64_t kMostTaps = 1024;
constexpr int64_t kMostStride = 4;
// Enough sums in flight to fill two FMA units.
constexpr int kVectors = 8;
// Leaves the planes and the sums in the first-level cache.
constexpr int64_t kBandBytes = 24 << 10;

template <class T>
class Bands {
 public:
  // What the last group of vectors may reach past the end of a buffer.
  static constexpr int64_t kSlack = kVectors * kLanes<T>;

  explicit Bands(const Convolution& conv)
      : down_(conv.axes[1]),
        across_(conv.axes[2]),
        taps_(conv.taps()),
        phases_(down_.stride * across_.stride),
        halo_((down_.taps - 1) * down_.dilation / down_.stride),
        pitch_(across_.outputs + (across_.taps - 1) * across_.dilation / across_.stride) {
    const int64_t fit = kBandBytes / sizeof(T) / pitch_ / (phases_ + 1);
    rows_ = CeilDiv(down_.outputs, CeilDiv(down_.outputs, std::max({fit, halo_, int64_t{1}})));
  }

  int64_t rows() const { return rows_; }

  // In doubles, since a huge dilation could overflow.
  bool Fit() const {
    const double plane = static_cast<double>(rows_ + halo_) * static_cast<double>(pitch_) + kSlack;
    return (phases_ + 1) * (plane + kSlack) + kMostTaps <= kDepthwiseScratch;
  }

  void FindTaps(int32_t* distances) const {
    for (int64_t i = 0; i < down_.taps * down_.dilation; i += down_.dilation) {
      for (int64_t j = 0; j < across_.taps * across_.dilation; j += across_.dilation) {
        const int64_t phase = i % down_.stride * across_.stride + j % across_.stride;
        *distances++ = phase * plane() + i / down_.stride * pitch_ + j / across_.stride;
      }
    }
  }

  // The padding of a band is the same for every channel, so it is cleared only once.
  void Clear(T* scratch) const { std::fill_n(scratch, phases_ * plane(), T{0}); }

  // Computes the band of `y` that starts at row `first`.
  void Convolve(const Matrix& x, const T* filter, T bias, const int32_t* distances, int64_t first,
                const Matrix& y, T* scratch) const {
    const int64_t rows = std::min(rows_, down_.outputs - first);
    Deal(x, first, rows + halo_, scratch);
    T* const sums = scratch + phases_ * plane();
    const int64_t count = (rows - 1) * pitch_ + across_.outputs;
    int64_t at = 0;
    for (; count - at > kSlack / 2; at += kSlack) {
      Sum<kVectors>(scratch + at, filter, bias, distances, sums + at);
    }
    if (at < count) Sum<kVectors / 2>(scratch + at, filter, bias, distances, sums + at);
    NarrowMatrix(rows, across_.outputs, sums, pitch_, y.From(first, 0));
  }

 private:
  int64_t plane() const { return RoundUp((rows_ + halo_) * pitch_ + kSlack, kLanes<T>); }

  void Deal(const Matrix& x, int64_t first, int64_t rows, T* planes) const {
    for (int64_t i = 0; i < down_.stride; ++i) {
      const int64_t top = first * down_.stride + i - down_.padding;
      const ConvAxis::Range down = down_.Inside(top, rows);
      for (int64_t j = 0; j < across_.stride; ++j, planes += plane()) {
        const int64_t left = j - across_.padding;
        const ConvAxis::Range across = across_.Inside(left, pitch_);
        Matrix from = x.From(top + down.begin * down_.stride, left + across.begin * across_.stride);
        from.row_stride *= down_.stride;
        from.col_stride *= across_.stride;
        WidenMatrix(down.end - down.begin, across.end - across.begin, from,
                    planes + down.begin * pitch_ + across.begin, pitch_);
      }
    }
  }

  template <int kCount>
  void Sum(const T* planes, const T* filter, T bias, const int32_t* distances, T* to) const {
    Vec<T> sums[kCount];
#pragma GCC unroll 8
    for (int v = 0; v < kCount; ++v) sums[v] = Splat(bias);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const T* const from = planes + distances[tap];
#pragma GCC unroll 8
      for (int v = 0; v < kCount; ++v) {
        sums[v] = hn::MulAdd(Splat(filter[tap]), Load(from + v * kLanes<T>), sums[v]);
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kCount; ++v) Store(sums[v], to + v * kLanes<T>);
  }

  ConvAxis down_;
  ConvAxis across_;
  int64_t taps_;
  int64_t phases_;
  // The rows that a plane has beyond those of the band.
  int64_t halo_;
  int64_t pitch_;
  int64_t rows_;
};

}  // namespace

template <class T>
bool TryDepthwise(kw::Call call, const Convolution& conv, const ComputeBuffers& scratch) {
  const kw::Tensor x = call.input(0), w = call.input(1), y = call.output();
  const ConvAxis &down = conv.axes[1], &across = conv.axes[2];
  // More filters on one channel make rows enough for a product.
  if (x.rank() != 4 || conv.channels != 1 || conv.filters > 4 || conv.taps() > kMostTaps ||
      std::max(down.stride, across.stride) > kMostStride) {
    return false;
  }
  const Bands<T> bands(conv);
  if (!bands.Fit()) return false;
  int32_t distances[kMostTaps];
  bands.FindTaps(distances);

  const kw_dtype dtype = y.dtype();
  const int64_t size = KW_BLOCK_BYTES(dtype), taps = conv.taps(), filters = y.dim(1);
  const int64_t planes = conv.images * filters;
  const int64_t grain = Grain(0.03 * bands.rows() * across.outputs * (taps + 8) + 50);
  const int64_t runs = CeilDiv(planes, grain), band_count = CeilDiv(down.outputs, bands.rows());
  call.ForEach(runs * band_count, [&](int64_t task, int worker) {
    T* const filter = scratch.of<T>(worker);
    T* const buffers = filter + kMostTaps;
    bands.Clear(buffers);
    const int64_t begin = task / band_count * grain, first = task % band_count * bands.rows();
    for (int64_t plane = begin; plane < std::min(planes, begin + grain); ++plane) {
      const int64_t index = plane % filters;
      T bias = 0;
      if (conv.bias) Widen(dtype, conv.bias.data() + index * size, &bias, 1);
      Widen(dtype, w.data() + index * taps * size, filter, taps);
      bands.Convolve(Dense(x, plane / conv.filters * conv.inputs(), across.inputs), filter, bias,
                     distances, first, Dense(y, plane * conv.outputs(), across.outputs), buffers);
    }
  });
  return true;
}

template bool TryDepthwise<float>(kw::Call, const Convolution&, const ComputeBuffers&);
template bool TryDepthwise<double>(kw::Call, const Convolution&, const ComputeBuffers&);

}  // namespace keyway::cpu
