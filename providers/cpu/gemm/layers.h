// The layers under Gemm(), for kernels that cut up or feed products in their own way.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/gemm/gemm.h"
#include "cpu/gemm/lookahead.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/types.h"

namespace keyway::cpu {

constexpr int64_t RoundUp(int64_t count, int64_t unit) { return CeilDiv(count, unit) * unit; }

// A rectangle of a matrix.
struct Region {
  // Cuts it into rectangles of at most this size.
  template <class Visit>
  void ForEachTile(int64_t height, int64_t width, Visit visit) const {
    for (int64_t j = 0; j < cols; j += width) {
      for (int64_t i = 0; i < rows; i += height) {
        visit(Region{row + i, col + j, std::min(height, rows - i), std::min(width, cols - j)});
      }
    }
  }

  // One rectangle of a grid of `down` by `across`, in row-major order. The cuts lie as evenly as
  // multiples of the units allow.
  Region Cell(int64_t index, int64_t down, int64_t across, int64_t row_unit,
              int64_t col_unit) const {
    const auto cut = [](int64_t length, int64_t unit, int64_t parts, int64_t part) {
      return std::min(length, CeilDiv(length, unit) * part / parts * unit);
    };
    const int64_t i = index / across, j = index % across;
    const int64_t top = cut(rows, row_unit, down, i), left = cut(cols, col_unit, across, j);
    return {row + top, col + left, cut(rows, row_unit, down, i + 1) - top,
            cut(cols, col_unit, across, j + 1) - left};
  }

  int64_t row = 0;
  int64_t col = 0;
  int64_t rows = 0;
  int64_t cols = 0;
};

// Rows of `stride` elements of a contiguous tensor, from element `first` on.
inline Matrix Dense(kw::Tensor tensor, int64_t first, int64_t stride) {
  const int64_t size = KW_BLOCK_BYTES(tensor.dtype());
  return {tensor.data() + first * size, tensor.dtype(), stride * size, size};
}

// Bytes never count, since no microkernel reads them.
inline bool IsDense(const Matrix& matrix, int64_t stride) {
  return stride == KW_BLOCK_BYTES(matrix.dtype) && stride > 1;
}

template <class T>
Matrix Zeros() {
  static constexpr T kZero = 0;
  return {RowMajor(&kZero, 0).data, kDType<T>};
}

// Scratch for each worker, in the type in which products of a dtype are computed.
class ComputeBuffers {
 public:
  ComputeBuffers() = default;
  ComputeBuffers(kw::Workspace& workspace, kw_dtype dtype, int64_t count)
      : bytes_(workspace.TakePerWorker<std::byte>(count * ComputeBytes(dtype))) {}

  template <class T>
  T* of(int worker) const {
    return reinterpret_cast<T*>(bytes_[worker]);
  }

 private:
  kw::PerWorker<std::byte> bytes_;
};

inline int64_t GemmScratch(kw_dtype dtype, int64_t m, int64_t n, int64_t k) {
  return dtype == KW_F64 ? GemmScratch<double>(m, n, k) : GemmScratch<float>(m, n, k);
}

// Copies a matrix of any dtype that a product takes, or of i8 or u8, into rows of T.
template <class T>
void WidenMatrix(int64_t rows, int64_t cols, const Matrix& from, T* to, int64_t to_stride);

// Rounds rows of T into a matrix of any dtype that a product takes.
template <class T>
void NarrowMatrix(int64_t rows, int64_t cols, const T* from, int64_t from_stride, const Matrix& to);

// The columns in a panel: a power of two.
int64_t PanelWidth(kw_dtype dtype);
constexpr int64_t kWidestPanel = 64;

// The packed matrix of `k` rows at `storage`.
Matrix PackedMatrix(const void* storage, kw_dtype dtype, int64_t k);

// The product that computes one part of another's c. `part.col` is a multiple of the panel width.
inline Product PartOf(const Product& whole, const Region& part) {
  return {part.rows,
          part.cols,
          whole.k,
          whole.a.From(part.row, 0),
          whole.b.From(0, part.col),
          whole.c.From(part.row, part.col),
          whole.alpha,
          whole.accumulate,
          whole.bias.data ? whole.bias.From(part.row, part.col) : whole.bias};
}

// Products that differ only in where their matrices are, by these many bytes from one to the next.
struct Repeats {
  void Advance(Product& product) const {
    product.a.data += a;
    product.b.data += b;
    product.c.data += c;
  }

  int64_t count = 1;
  int64_t a = 0;
  int64_t b = 0;
  int64_t c = 0;
};

// Gemm() on each, which costs small ones less than a call apiece.
template <class T>
void RepeatGemm(const Product& first, const Repeats& repeats, T* scratch);

// What a macrokernel prefetches. That only slows one whose operands are in the first-level cache.
struct Fetching {
  // How far ahead of each row of b, in bytes. With zero, nothing at all is fetched.
  int64_t b_ahead = 0;
  // Whether each tile fetches the next one's c.
  bool c = false;
  Runs later;
  // With more than one, tiles read this many stretches of their terms side by side, since memory
  // serves several streams faster than one. That changes the order of the sums.
  int64_t strands = 1;
};

// The macrokernels. In all, `a` is of T, `c` is rows of T, and `k` is not zero.
//
// Here `b` is packed, or has dense rows. Unless it is of T, it has whole panels. Where the CPU has
// no masked loads, a last panel narrower than a vector can be read to that vector's end.
template <class T>
void MultiplyPanels(const Product& block, const Fetching& fetching);
// The same with `b` of T, and no prefetching.
template <class T>
void MultiplyCached(const Product& first, const Repeats& repeats);
// Here the rows of `a` and the columns of `b` are dense.
template <class T>
void MultiplyDots(const Product& block, bool prefetch);

// A factor b that is made as it is needed, and never exists as a whole.
template <class T>
class PanelSource {
 public:
  // Writes that part of b to `storage`, as Pack() would.
  virtual void Pack(const Region& part, T* storage) const = 0;

 protected:
  ~PanelSource() = default;
};

// Computes one part of c, with the bits that it has in the whole. `part.col` is a multiple of the
// panel width. A `source` stands in for product.b.
template <class T>
void GemmPart(const Product& product, const Region& part, T* scratch,
              const PanelSource<T>* source = nullptr);

// Shares out a batch of products of one size among the host's threads.
class Partition {
 public:
  Partition(kw::Call call, int64_t batch, int64_t m, int64_t n, int64_t k);

  // Whether no product is cut up.
  bool whole() const { return parts_ == 1; }
  // If so, how many make a task.
  int64_t grain() const { return grain_; }

  // Runs task(item, part, worker) for each part of each item's c.
  template <class Task>
  void ForEach(const Task& task) const {
    call_.ForRanges(batch_ * parts_, grain_, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t i = begin; i < end; ++i) {
        parts_ == 1 ? task(i, Region{0, 0, m_, n_}, worker)
                    : task(i / parts_, Part(i % parts_), worker);
      }
    });
  }

 private:
  Region Part(int64_t index) const;

  kw::Call call_;
  int64_t batch_;
  int64_t m_;
  int64_t n_;
  int64_t row_parts_ = 1;
  int64_t col_parts_ = 1;
  int64_t parts_ = 1;
  int64_t grain_ = 1;
};

}  // namespace keyway::cpu
