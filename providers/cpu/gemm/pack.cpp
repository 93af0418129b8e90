// Copies between matrices of any layout and the forms that the macrokernels read.
#include <algorithm>

#include "cpu/gemm/blocking.h"
#include "cpu/gemm/layers.h"
#include "cpu/gemm/tile.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/transpose.h"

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
  } else if (from.row_stride == sizeof(S) && cols == 3 && to_stride == 3 && rows >= kLanes<T>) {
    // Colour images come here. The last vector moves back to overlap the one before.
    for (int64_t next = 0; next < rows; next += kLanes<T>) {
      const int64_t row = std::min(next, rows - kLanes<T>);
      const auto plane = [&](int col) { return LoadAs<T, S>(from.From(row, col).data, Whole()); };
      hn::StoreInterleaved3(plane(0), plane(1), plane(2), Tag<T>(), to + 3 * row);
    }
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

// Fills whole panels from dense rows, which are read from end to end, as prefetchers like.
template <class S>
void PackRows(int64_t k, int64_t cols, const Matrix& from, Compute<S>* panels) {
  using T = Compute<S>;
  constexpr int64_t kWidth = kPanelWidth<T>;
  const int64_t stride = from.row_stride;
  const int64_t ahead = CeilDiv(kPrefetchBytes, cols * sizeof(S)) * stride;
  const std::byte* row = from.data;
  for (int64_t i = 0; i < k; ++i, row += stride) {
    for (int64_t col = 0; col < cols; col += kWidth) {
      T* const to = panels + col * k + i * kWidth;
      Prefetch<kWidth * sizeof(S)>(row + col * sizeof(S) + ahead);
      Prefetch<kWidth * sizeof(T)>(reinterpret_cast<const std::byte*>(to + 2 * kWidth));
#pragma GCC unroll 4
      for (int64_t j = 0; j < kWidth; j += kLanes<T>) {
        Store(Load(reinterpret_cast<const S*>(row) + col + j), to + j);
      }
    }
  }
}

// Rounds `from`, whose columns are dense, into rows. Halves go through a buffer.
template <class T>
void NarrowColumns(int64_t rows, int64_t cols, const Matrix& from, const Matrix& to) {
  if (to.dtype == kDType<T>) {
    return WidenMatrix(rows, cols, from, to.as<T>(), to.row_stride / int64_t{sizeof(T)});
  }
  constexpr int64_t kRows = 16, kCols = 128;
  alignas(64) T turned[kRows * kCols];
  Region{0, 0, rows, cols}.ForEachTile(kRows, kCols, [&](const Region& tile) {
    WidenMatrix(tile.rows, tile.cols, from.From(tile.row, tile.col), turned, kCols);
    NarrowMatrix(tile.rows, tile.cols, turned, kCols, to.From(tile.row, tile.col));
  });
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
  if (const int64_t size = KW_BLOCK_BYTES(to.dtype);
      to.col_stride != size && to.row_stride == size) {
    return NarrowColumns<T>(cols, rows, RowMajor(from, from_stride).Transposed(), to.Transposed());
  }
  DispatchComputedIn<T>(to.dtype, [=]<class S>() {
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
  const auto pack_rows = [k](const Matrix& from, int64_t cols, T* to) {
    DispatchComputedIn<T>(from.dtype, [&]<class S>() { PackRows<S>(k, cols, from, to); });
  };
  int64_t col = b.panel_stride == 0 && IsDense(b, b.col_stride) ? n / kWidth * kWidth : 0;
  if (col > 0) pack_rows(b, col, storage);
  for (; col < n; col += kWidth) {
    const int64_t cols = std::min(kWidth, n - col);
    T* const panel = storage + col * k;
    if (const int64_t ragged = cols % kLanes<T>) {
      // What these lanes yield is dropped, but a stray subnormal would be slow.
      for (int64_t i = 0; i < k; ++i) Store(Splat(T{0}), panel + i * kWidth + cols - ragged);
    }
    Matrix part = b.From(0, col);
    part.panel_stride = 0;
    if (cols == kWidth && IsDense(part, part.col_stride)) {
      pack_rows(part, cols, panel);
    } else {
      WidenMatrix(k, cols, part, panel, kWidth);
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
