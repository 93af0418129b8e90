// Copies between matrices of any layout and the forms that the macrokernels read.
#include <algorithm>

#include "cpu/gemm/blocking.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/convert.h"

namespace keyway::cpu {
namespace {

template <class T, class S, class Extent>
HWY_INLINE Vec<T> LoadAs(const std::byte* from, Extent part) {
  const auto* elements = reinterpret_cast<const S*>(from);
  if constexpr (std::is_integral_v<S>) {
    const auto bytes = LoadLanes(hn::Rebind<S, Tag<T>>(), elements, part);
    return hn::ConvertTo(Tag<T>(), hn::PromoteTo(Tag<int32_t>(), bytes));
  } else {
    return Load(elements, part);
  }
}

// Stores wait for their cache lines one at a time, in order, but prefetches run ahead together.
template <class T, class Extent>
HWY_INLINE void StoreScattered(Vec<T> v, T* to, Extent part) {
  __builtin_prefetch(to + kLanes<T> - 1, 1);
  Store(v, to, part);
}

// Each round takes the lowest bit of a lane's index to the top of its vector's index.
template <class T>
HWY_INLINE void Transpose(Vec<T> (&square)[kLanes<T>]) {
  constexpr int kHalf = kLanes<T> / 2;
#pragma GCC unroll 4
  for (int round = 1; round < kLanes<T>; round *= 2) {
    Vec<T> next[kLanes<T>];
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      next[i] = hn::ConcatEven(Tag<T>(), square[2 * i + 1], square[2 * i]);
      next[kHalf + i] = hn::ConcatOdd(Tag<T>(), square[2 * i + 1], square[2 * i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) square[i] = next[i];
  }
}

// A strip of dense columns, up to a vector wide.
template <class T, class S, class Width>
void WidenColumns(int64_t rows, Width width, int64_t cols, const Matrix& from, T* to,
                  int64_t to_stride) {
  const std::byte* const first = from.data;
  const int64_t col_stride = from.col_stride;
  Sweep<T>(rows, [=](int64_t row, auto height) KEYWAY_INLINE {
    constexpr bool kWhole = std::is_same_v<decltype(height), Whole>;
    Vec<T> square[kLanes<T>];
    const std::byte* column = first + row * sizeof(S);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      square[i] = LoadAs<T, S>(column, height);
      if (std::is_same_v<Width, Whole> || i + 1 < cols) column += col_stride;
    }
    Transpose<T>(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      if (kWhole || row + i < rows) StoreScattered(square[i], to + (row + i) * to_stride, width);
    }
  });
}

// Fills rows with load(row, i, part). Going down a few rows at a time shares the work of finding a
// tail's mask, which is most of the work when rows are short.
template <class T, class Loader>
HWY_INLINE void FillRows(int64_t rows, int64_t cols, const Matrix& from, T* to, int64_t to_stride,
                         Loader load) {
  constexpr int64_t kBand = 8;
  const int64_t from_stride = from.row_stride;
  for (int64_t first = 0; first < rows; first += kBand) {
    const int64_t count = std::min(kBand, rows - first);
    const std::byte* const source = from.data + first * from_stride;
    T* const target = to + first * to_stride;
    Sweep<T>(cols, [=](int64_t i, auto part) KEYWAY_INLINE {
      for (int64_t row = 0; row < count; ++row) {
        StoreScattered(load(source + row * from_stride, i, part), target + row * to_stride + i,
                       part);
      }
    });
  }
}

template <class T, class S>
void WidenFrom(int64_t rows, int64_t cols, const Matrix& from, T* to, int64_t to_stride) {
  const auto element = [](const std::byte* place) {
    return static_cast<T>(ToCompute(*reinterpret_cast<const S*>(place)));
  };
  if (from.col_stride == sizeof(S)) {
    FillRows(rows, cols, from, to, to_stride,
             [](const std::byte* row, int64_t i, auto part)
                 KEYWAY_INLINE { return LoadAs<T, S>(row + i * sizeof(S), part); });
  } else if (from.col_stride == 0) {
    FillRows(rows, cols, from, to, to_stride,
             [=](const std::byte* row, int64_t, auto)
                 KEYWAY_INLINE { return Splat(element(row)); });
  } else if (from.row_stride == sizeof(S) && rows > 2 && cols > 2) {
    Sweep<T>(cols, [&](int64_t col, auto width) {
      WidenColumns<T, S>(rows, width, cols - col, from.From(0, col), to + col, to_stride);
    });
  } else if (from.col_stride == 2 * sizeof(S) && !std::is_integral_v<S>) {
    // Convolutions of stride two come here. The element after the last may not exist.
    FillRows(
        rows, cols, from, to, to_stride, [=](const std::byte* row, int64_t i, auto) KEYWAY_INLINE {
          const int64_t left = std::min(2 * (cols - i), 2 * kLanes<T>) - 1;
          const int64_t low = std::min(left, kLanes<T>);
          return hn::ConcatEven(Tag<T>(),
                                LoadAs<T, S>(row + (2 * i + low) * sizeof(S), Part{left - low}),
                                LoadAs<T, S>(row + 2 * i * sizeof(S), Part{low}));
        });
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      const Matrix line = from.From(row, 0);
      for (int64_t i = 0; i < cols; ++i)
        to[row * to_stride + i] = element(line.data + i * line.col_stride);
    }
  }
}

}  // namespace

template <class T>
void WidenMatrix(int64_t rows, int64_t cols, const Matrix& from, T* to, int64_t to_stride) {
  if (cols == 0) return;
  const auto widen = [&]<class S>() { WidenFrom<T, S>(rows, cols, from, to, to_stride); };
  if constexpr (std::is_same_v<T, double>) {
    Dispatch<double>(from.dtype, widen);
  } else {
    Dispatch<float, BF16, F16, int8_t, uint8_t>(from.dtype, widen);
  }
}

template <class T>
void NarrowMatrix(int64_t rows, int64_t cols, const T* from, int64_t from_stride,
                  const Matrix& to) {
  DispatchFactor<T>(to.dtype, [=]<class S>() {
    for (int64_t row = 0; row < rows; ++row) {
      const T* const values = from + row * from_stride;
      S* const place = reinterpret_cast<S*>(to.data + row * to.row_stride);
      if (to.col_stride == sizeof(S)) {
        Sweep<T>(cols, [=](int64_t i, auto part)
                           KEYWAY_INLINE { Store(Load(values + i, part), place + i, part); });
      } else {
        Narrow(values, to.dtype, place, to.col_stride, cols);
      }
    }
  });
}

int64_t PanelWidth(kw_dtype dtype) {
  static_assert(kWidestPanel % kPanelWidth<float> == 0);
  return dtype == KW_F64 ? kPanelWidth<double> : kPanelWidth<float>;
}

Matrix PackedMatrix(const void* storage, kw_dtype dtype, int64_t k) {
  const int64_t size = KW_BLOCK_BYTES(dtype);
  const int64_t row = PanelWidth(dtype) * size;
  return {static_cast<std::byte*>(const_cast<void*>(storage)), dtype, row, size,
          std::max<int64_t>(k, 1) * row};
}

int64_t Matrix::PanelOf(int64_t col) const {
  return dtype == KW_F64 ? col / kPanelWidth<double> : col / kPanelWidth<float>;
}

template <class T>
int64_t PackedSize(int64_t k, int64_t n) {
  return k * RoundUp(n, kPanelWidth<T>);
}

template <class T>
Matrix Pack(int64_t k, int64_t n, const Matrix& b, T* storage) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  // Long rows are read a few at a time from end to end, which is what prefetchers can follow.
  const bool long_rows =
      b.panel_stride == 0 && b.col_stride == KW_BLOCK_BYTES(b.dtype) && n > kWidth;
  const int64_t band = long_rows ? 8 : k;
  for (int64_t row = 0; row < k; row += band) {
    const int64_t rows = std::min(band, k - row);
    for (int64_t col = 0; col < n; col += kWidth) {
      const int64_t cols = std::min(kWidth, n - col);
      T* const panel = storage + col * k + row * kWidth;
      if (const int64_t ragged = cols % kLanes<T>) {
        // What these lanes yield is dropped, but a stray subnormal would be slow.
        for (int64_t i = 0; i < rows; ++i) Store(Splat(T{0}), panel + i * kWidth + cols - ragged);
      }
      Matrix part = b.From(row, col);
      part.panel_stride = 0;
      WidenMatrix(rows, cols, part, panel, kWidth);
    }
  }
  return PackedMatrix(storage, kDType<T>, k);
}

template void WidenMatrix(int64_t, int64_t, const Matrix&, float*, int64_t);
template void WidenMatrix(int64_t, int64_t, const Matrix&, double*, int64_t);
template void NarrowMatrix(int64_t, int64_t, const float*, int64_t, const Matrix&);
template void NarrowMatrix(int64_t, int64_t, const double*, int64_t, const Matrix&);
template int64_t PackedSize<float>(int64_t, int64_t);
template int64_t PackedSize<double>(int64_t, int64_t);
template Matrix Pack(int64_t, int64_t, const Matrix&, float*);
template Matrix Pack(int64_t, int64_t, const Matrix&, double*);

}  // namespace keyway::cpu
