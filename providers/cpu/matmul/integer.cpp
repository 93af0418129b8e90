// matmul on i8 and u8. A float holds any sum of 256 such products exactly, and without dot-product
// instructions an FMA unit is as quick as 16-bit arithmetic, so the float kernels do the work.
#include <algorithm>
#include <limits>

#include "common/product_batch.h"
#include "common/registry.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

constexpr int64_t kExactTerms = 256;
static_assert(kExactTerms * 255 * 255 <= 1 << std::numeric_limits<float>::digits);

constexpr int64_t kIntegerRows = 192;
constexpr int64_t kIntegerCols = 192;

// A tile of y: the sums of one stretch of terms, and of all so far.
struct IntegerScratch {
  IntegerScratch(kw::Call call, kw::Workspace& workspace) {
    const int64_t rows = std::min(kIntegerRows, ProductBatch::MostRows(call));
    const int64_t cols = std::min(kIntegerCols, call.output().dim(-1));
    gemm = workspace.TakePerWorker<float>(GemmScratch<float>(rows, cols, kExactTerms));
    sums = workspace.TakePerWorker<float>(rows * cols);
    totals = workspace.TakePerWorker<double>(rows * cols);
  }

  kw::PerWorker<float> gemm;
  kw::PerWorker<float> sums;
  kw::PerWorker<double> totals;
};

void AddTo(const float* sums, double* totals, int64_t count) {
  Sweep<double>(count, [=](int64_t i, auto part) KEYWAY_INLINE {
    const auto floats = LoadLanes(hn::Rebind<float, Tag<double>>(), sums + i, part);
    Store(Load(totals + i, part) + hn::PromoteTo(Tag<double>(), floats), totals + i, part);
  });
}

template <class Out>
void Saturate(const double* totals, Out* y, int64_t count) {
  const auto lowest = Splat<double>(std::numeric_limits<Out>::min());
  const auto highest = Splat<double>(std::numeric_limits<Out>::max());
  Sweep<double>(count, [=](int64_t i, auto part) KEYWAY_INLINE {
    const auto clamped = hn::Min(hn::Max(Load(totals + i, part), lowest), highest);
    const auto words = hn::DemoteTo(hn::Rebind<int32_t, Tag<double>>(), clamped);
    const hn::Rebind<Out, Tag<double>> d;
    if constexpr (sizeof(Out) == 1) {
      StoreLanes(hn::DemoteTo(d, words), d, y + i, part);
    } else {
      StoreLanes(words, d, y + i, part);
    }
  });
}

void MultiplyTile(const Product& whole, const Region& tile, const IntegerScratch& scratch,
                  int worker) {
  float* const sums = scratch.sums[worker];
  double* const totals = scratch.totals[worker];
  std::fill_n(totals, tile.rows * tile.cols, 0.0);
  for (int64_t done = 0; done < whole.k; done += kExactTerms) {
    Gemm({tile.rows, tile.cols, std::min(kExactTerms, whole.k - done), whole.a.From(tile.row, done),
          whole.b.From(done, tile.col), RowMajor(sums, tile.cols)},
         scratch.gemm[worker]);
    AddTo(sums, totals, tile.rows * tile.cols);
  }
  Dispatch<int32_t, int8_t, uint8_t>(whole.c.dtype, [&]<class Out>() {
    for (int64_t i = 0; i < tile.rows; ++i) {
      Saturate(totals + i * tile.cols, whole.c.From(tile.row + i, tile.col).as<Out>(), tile.cols);
    }
  });
}

void MatmulInteger(kw::Call call, const IntegerScratch& scratch) {
  const kw::Tensor a = call.input(0), b = call.input(1), y = call.output();
  const ProductBatch batch(call);
  const int64_t n = y.dim(-1), k = a.dim(-1), size = KW_BLOCK_BYTES(y.dtype());
  Partition(call, batch.size(), batch.rows(), n, k)
      .ForEach([&](int64_t index, const Region& part, int worker) {
        const ProductBatch::Item item = batch[index];
        const Product whole{.k = k,
                            .a = {item.a, a.dtype(), batch.row_stride(), a.stride(-1)},
                            .b = {item.b, b.dtype(), b.stride(-2), b.stride(-1)},
                            .c = {item.c, y.dtype(), n * size, size}};
        part.ForEachTile(kIntegerRows, kIntegerCols,
                         [&](const Region& tile) { MultiplyTile(whole, tile, scratch, worker); });
      });
}

KEYWAY_KERNELS(kw::Kernel<MatmulInteger>("matmul_integer"));

}  // namespace
}  // namespace keyway::cpu
