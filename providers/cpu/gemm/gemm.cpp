// Chooses a product's route, and cuts it into blocks that fit the caches.
#include "cpu/gemm/gemm.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cpu/gemm/blocking.h"
#include "cpu/gemm/layers.h"

namespace keyway::cpu {
namespace {

enum class Route {
  kPack,     // Each block of b is packed.
  kInPlace,  // The panels of b are read where they lie.
  kStream,   // The same, for a large b in rows: a few of them at a time, from end to end.
  kDots,
};

// Where the three kinds of block lie in scratch, and how many elements each may have.
template <class T>
struct Capacity {
  Capacity(int64_t m, int64_t n, int64_t k) {
    const auto capped = [](int64_t rows, int64_t cols, int64_t cap) {
      return RoundUp(std::min(std::min(rows, cap) * std::min(cols, cap), cap), 16);
    };
    a = capped(m, RoundUp(k, kLanes<T>), kBlockOfA);
    b = capped(std::min(k, kPanelDepth), RoundUp(n, kPanelWidth<T>), BytesInBlockOfB() / sizeof(T));
    c = capped(m, RoundUp(n, kLanes<T>), kBlockOfC);
  }

  int64_t total() const { return a + b + c; }

  int64_t a;
  int64_t b;
  int64_t c;
};

// Bytes never count, since no microkernel reads them.
bool IsDense(const Matrix& matrix, int64_t stride) {
  return stride == KW_BLOCK_BYTES(matrix.dtype) && stride > 1;
}

int64_t BytesOfB(const Product& whole) { return whole.k * whole.n * KW_BLOCK_BYTES(whole.b.dtype); }

// The first strip of a would wait for each block of a cold b, and the others would leave memory
// idle. So blocks are one panel wide, and each is fetched while the one before is in use.
template <class T>
bool FetchesAhead(const Product& whole) {
  return whole.cold_b && whole.b.dtype == kDType<T> && whole.m > kTileRows;
}

template <class T>
Route ChooseRoute(const Product& whole) {
  const Matrix& b = whole.b;
  const bool few_rows = whole.m <= kFewRows;
  if (b.panel_stride != 0) return few_rows || b.dtype == kDType<T> ? Route::kInPlace : Route::kPack;
  // A dot product ends by adding across a vector, which only enough terms make up for.
  if (few_rows && IsDense(b, b.row_stride) && whole.k >= 8 * whole.m) return Route::kDots;
  if (!IsDense(b, b.col_stride)) return Route::kPack;
  const bool small = std::min(whole.k, kPanelDepth) * std::abs(b.row_stride) <= kSmallBytes;
  if (!few_rows) return small && b.dtype == kDType<T> ? Route::kInPlace : Route::kPack;
  const bool cached = small || BytesOfB(whole) <= kCachedBytes;
  return cached || whole.k > kLongestStream ? Route::kInPlace : Route::kStream;
}

// Runs the loops around the macrokernel for one part of a product.
template <class T>
class Blocks {
 public:
  Blocks(const Product& whole, const Region& part, T* scratch, const PanelSource<T>* source)
      : whole_(whole),
        part_(part),
        source_(source),
        route_(source ? Route::kPack : ChooseRoute<T>(whole)) {
    const Capacity<T> capacity(part.rows, part.cols, whole.k);
    block_of_a_ = scratch;
    block_of_b_ = block_of_a_ + capacity.a;
    block_of_c_ = block_of_b_ + capacity.b;
    depth_ = Depth();
  }

  void Run() const {
    const bool staged = whole_.c.dtype != kDType<T> || whole_.c.col_stride != sizeof(T);
    const int64_t width = Width();
    for (int64_t col = 0; col < part_.cols; col += width) {
      const int64_t cols = std::min(width, part_.cols - col);
      const int64_t stride = RoundUp(cols, kLanes<T>);
      const int64_t height = staged ? Share(part_.rows, kBlockOfC / stride, 1) : part_.rows;
      for (int64_t row = 0; row < part_.rows; row += height) {
        const Region block{part_.row + row, part_.col + col, std::min(height, part_.rows - row),
                           cols};
        const Matrix c = whole_.c.From(block.row, block.col);
        if (staged) {
          Compute(block, RowMajor(block_of_c_, stride), whole_.accumulate ? c : Bias(block));
          NarrowMatrix(block.rows, cols, block_of_c_, stride, c);
        } else {
          Compute(block, c, Bias(block));
        }
      }
    }
  }

 private:
  // The size of equal pieces of `total`, a multiple of `unit` and at most `most`, which is one too.
  static int64_t Share(int64_t total, int64_t most, int64_t unit) {
    return total <= most ? total : RoundUp(CeilDiv(total, CeilDiv(total, most)), unit);
  }

  int64_t Depth() const {
    if (route_ == Route::kStream) return kStreamDepth;
    if (route_ != Route::kDots) return Share(whole_.k, kPanelDepth, kLanes<T>);
    return Share(whole_.k, std::min(kDotDepth, kBlockOfA / whole_.m / 16 * 16), kLanes<T>);
  }

  // After the last block comes whatever was packed behind b.
  const std::byte* NextB(const Region& block, int64_t done) const {
    if (!FetchesAhead<T>(whole_)) return nullptr;
    const bool deeper = done + depth_ < whole_.k;
    const int64_t next_col = block.col + kPanelWidth<T>;
    return (deeper ? whole_.b.From(done + depth_, block.col) : whole_.b.From(0, next_col)).data;
  }

  int64_t Width() const {
    constexpr int64_t kWidest = 4096;
    if (part_.cols <= kPanelWidth<T> || route_ == Route::kDots)
      return std::min(part_.cols, kWidest);
    // A streamed b is revisited less than c is, which then has the first-level cache.
    const int64_t most = route_ == Route::kStream
                             ? kSmallBytes / 2 / sizeof(T) / std::min<int64_t>(part_.rows, 4)
                         : part_.rows <= kFewRows || FetchesAhead<T>(whole_)
                             ? kPanelWidth<T>
                             : BytesInBlockOfB() / sizeof(T) / std::max<int64_t>(depth_, 1);
    return Share(part_.cols, std::min(most, kWidest) / kPanelWidth<T> * kPanelWidth<T>,
                 kPanelWidth<T>);
  }

  Matrix Bias(const Region& block) const {
    return whole_.bias.data ? whole_.bias.From(block.row, block.col) : Matrix();
  }

  // Computes a block into `c`, which is rows of T.
  void Compute(const Region& block, const Matrix& c, const Matrix& bias) const {
    Product step{.m = block.rows,
                 .n = block.cols,
                 .c = c,
                 .alpha = whole_.alpha,
                 .accumulate = whole_.accumulate,
                 .bias = bias};
    if (whole_.k == 0 && (bias.data || !step.accumulate)) {
      WidenMatrix(step.m, step.n, bias.data ? bias : Zeros<T>(), c.as<T>(),
                  c.row_stride / int64_t{sizeof(T)});
    }
    for (int64_t done = 0; done < whole_.k; done += depth_) {
      step.k = std::min(depth_, whole_.k - done);
      step.a = whole_.a.From(block.row, done);
      if (source_) {
        source_->Pack({done, block.col, step.k, step.n}, block_of_b_);
        step.b = PackedMatrix(block_of_b_, kDType<T>, step.k);
      } else {
        step.b = whole_.b.From(done, block.col);
        if (route_ == Route::kPack) step.b = Pack(step.k, step.n, step.b, block_of_b_);
      }
      WithRowsOfA(step, NextB(block, done));
      step.accumulate = true;
      step.bias = {};
    }
  }

  // The microkernels read a where it lies, unless it has another type or would thrash the cache.
  void WithRowsOfA(const Product& step, const std::byte* next_b) const {
    const Matrix& a = step.a;
    if (a.dtype == kDType<T> &&
        (a.col_stride == sizeof(T) ||
         (route_ != Route::kDots && step.k * std::abs(a.col_stride) <= kSmallBytes))) {
      return Multiply(step, next_b);
    }
    const int64_t stride = RoundUp(step.k, kLanes<T>);
    const int64_t height = route_ == Route::kDots ? step.m : kBlockOfA / kPanelDepth;
    Product strip = step;
    strip.a = RowMajor(block_of_a_, stride);
    for (int64_t row = 0; row < step.m; row += height) {
      strip.m = std::min(height, step.m - row);
      strip.c = step.c.From(row, 0);
      if (step.bias.data) strip.bias = step.bias.From(row, 0);
      WidenMatrix(strip.m, step.k, a.From(row, 0), block_of_a_, stride);
      Multiply(strip, nullptr);
    }
  }

  void Multiply(const Product& step, const std::byte* next_b) const {
    const bool prefetch =
        next_b || BytesOfB(whole_) > (whole_.m <= kFewRows ? kCachedBytes : kSmallBytes);
    if (route_ == Route::kDots) return MultiplyDots<T>(step, prefetch);
    const bool packed = step.b.panel_stride != 0, narrow = step.b.dtype != kDType<T>;
    if (packed && !narrow) return MultiplyPanels<T>(step, prefetch, next_b);
    // Dense rows are panels side by side. Only a ragged edge has to be packed.
    Product part = step;
    part.n -= narrow ? step.n % kPanelWidth<T> : step.n % kLanes<T>;
    if (!packed) part.b.panel_stride = kPanelWidth<T> * step.b.col_stride;
    if (part.n > 0) MultiplyPanels<T>(part, prefetch);
    if (part.n == step.n) return;
    part.b = Pack(step.k, step.n - part.n, step.b.From(0, part.n), block_of_b_);
    part.c = step.c.From(0, part.n);
    if (step.bias.data) part.bias = step.bias.From(0, part.n);
    part.n = step.n - part.n;
    MultiplyPanels<T>(part, prefetch);
  }

  const Product& whole_;
  Region part_;
  const PanelSource<T>* source_;
  Route route_;
  int64_t depth_;
  T* block_of_a_;
  T* block_of_b_;
  T* block_of_c_;
};

// Whether the macrokernel can take a product as it is. For a small one, even deciding on blocks
// would show in its time.
template <class T>
bool IsOneBlock(const Product& product) {
  const auto is_rows = [](const Matrix& matrix) {
    return matrix.dtype == kDType<T> && matrix.col_stride == sizeof(T);
  };
  return is_rows(product.a) && is_rows(product.b) && is_rows(product.c) && product.k > 0 &&
         product.k <= kPanelDepth && product.k * std::abs(product.b.row_stride) <= kSmallBytes &&
         product.n % kLanes<T> == 0 && BytesOfB(product) <= kSmallBytes;
}

template <class T>
void MultiplyOneBlock(const Product& whole, const Region& part) {
  Product block{part.rows,
                part.cols,
                whole.k,
                whole.a.From(part.row, 0),
                whole.b.From(0, part.col),
                whole.c.From(part.row, part.col),
                whole.alpha,
                whole.accumulate,
                whole.bias.data ? whole.bias.From(part.row, part.col) : whole.bias};
  if (block.b.panel_stride == 0) block.b.panel_stride = kPanelWidth<T> * sizeof(T);
  MultiplyPanels<T>(block, false);
}

// Whether c has so few columns that vectors had better run down them.
template <class T>
bool IsNarrow(int64_t m, int64_t n) {
  return n <= kLanes<T> / 2 && m > n;
}

Product Transposed(const Product& product) {
  return {product.n,
          product.m,
          product.k,
          product.b.Transposed(),
          product.a.Transposed(),
          product.c.Transposed(),
          product.alpha,
          product.accumulate,
          product.bias.Transposed()};
}

}  // namespace

int64_t BytesInBlockOfB() {
  static const int64_t kBytes = [] {
    int64_t cache = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<int64_t>(cache / 2, 128 << 10, 1 << 20);
  }();
  return kBytes;
}

template <class T>
int64_t GemmScratch(int64_t m, int64_t n, int64_t k) {
  return std::max(Capacity<T>(m, n, k).total(),
                  Capacity<T>(std::min(n, kLanes<T> / 2), m, k).total());
}

template <class T>
void GemmPart(const Product& product, const Region& part, T* scratch,
              const PanelSource<T>* source) {
  if (part.rows == 0 || part.cols == 0) return;
  if (!source && !product.cold_b && IsOneBlock<T>(product)) {
    MultiplyOneBlock<T>(product, part);
  } else if (!source && product.b.panel_stride == 0 && IsNarrow<T>(product.m, product.n)) {
    Blocks<T>(Transposed(product), {part.col, part.row, part.cols, part.rows}, scratch, nullptr)
        .Run();
  } else if (FetchesAhead<T>(product)) {
    const int64_t height = RoundUp(CeilDiv(part.rows, CeilDiv(part.rows, kBandRows)), kTileRows);
    part.ForEachTile(height, part.cols,
                     [&](const Region& band) { Blocks<T>(product, band, scratch, nullptr).Run(); });
  } else {
    Blocks<T>(product, part, scratch, source).Run();
  }
}

template <class T>
void Gemm(const Product& product, T* scratch) {
  GemmPart(product, {0, 0, product.m, product.n}, scratch);
}

template <class T>
void ParallelGemm(kw::Call call, const Product& product, kw::PerWorker<T> scratch) {
  Partition(call, 1, product.m, product.n, product.k)
      .ForEach([&](int64_t, const Region& part, int worker) {
        GemmPart(product, part, scratch[worker]);
      });
}

template int64_t GemmScratch<float>(int64_t, int64_t, int64_t);
template int64_t GemmScratch<double>(int64_t, int64_t, int64_t);
template void GemmPart(const Product&, const Region&, float*, const PanelSource<float>*);
template void GemmPart(const Product&, const Region&, double*, const PanelSource<double>*);
template void Gemm(const Product&, float*);
template void Gemm(const Product&, double*);
template void ParallelGemm(kw::Call, const Product&, kw::PerWorker<float>);
template void ParallelGemm(kw::Call, const Product&, kw::PerWorker<double>);

}  // namespace keyway::cpu
