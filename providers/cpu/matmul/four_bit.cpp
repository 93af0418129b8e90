// nf4_matmul and int4_matmul. In both, a group of weights has just sixteen values, which are put in
// registers and looked up by nibble. A few rows of x meet the weights there; more meet them in
// tiles, in the GEMM.
//
// A vector of bytes yields its low nibbles and then its high ones. Rather than put those in order,
// x is put in their order, once.
#include <algorithm>
#include <array>
#include <bit>

#include "common/nf4.h"
#include "common/product_batch.h"
#include "common/registry.h"
#include "cpu/gemm/decoded.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/prefetch.h"

namespace keyway::cpu {
namespace {

// The weights in one step: a byte for each lane.
constexpr int64_t kStep = 2 * kLanes<float>;
// The register tile. Narrow vectors take more registers for each column's table.
constexpr int kMostRows = 4;
constexpr int kColumns = kLanes<float> / 4;
// Past these many rows, decoding twice costs more than storing a tile.
constexpr int64_t kDirectRows = 2 * kMostRows;
// Past these many terms, a lane's sum is too long to be made in one piece.
constexpr int64_t kDirectDepth = 32768;
// The columns that are computed directly before they are written.
constexpr int64_t kDirectCols = 64;

// A table saves converting a zero point and then spreading it over a vector.
constexpr auto kWholeNumbers = [] {
  std::array<float, 256> numbers{};
  for (int i = 0; i < 256; ++i) numbers[i] = static_cast<float>(i);
  return numbers;
}();

// w[n, k] = (values[nibble] - zero) * scale.
struct Weights {
  Weights(kw::Call call, const float* nibble_values, bool starts_high, uint8_t zero)
      : packed(call.input(1)),
        scales(call.input(2)),
        zeros(call.input_count() > 3 ? call.input(3).data<uint8_t>() : nullptr),
        values(nibble_values),
        high_first(starts_high),
        usual_zero(zero),
        group(call.attr(0).integer()),
        groups(scales.dim(1)) {}

  // Whether no step lies across two groups.
  bool vectorized() const { return group % kStep == 0; }
  // Of a group, counted through all rows.
  float Zero(int64_t index) const { return kWholeNumbers[zeros ? zeros[index] : usual_zero]; }

  kw::Tensor packed, scales;
  const uint8_t* zeros;
  const float* values;
  bool high_first;
  uint8_t usual_zero;
  int64_t group, groups;
};

// The sixteen weights that one group can have.
class Table {
 public:
  template <class S>
  HWY_INLINE void Fill(const Weights& w, int64_t index) {
    const S stored = w.scales.data<S>()[index];
    Vec<float> scale;
    if constexpr (kIsHalf<S>) {
      scale = FromHalves<S>(hn::Set(HalfTag(), stored.bits));
    } else {
      scale = Splat(stored);
    }
#pragma GCC unroll 4
    for (int i = 0; i < kParts; ++i) {
      parts_[i] = (Load(w.values + i * kLanes<float>) - Splat(w.Zero(index))) * scale;
    }
  }

  // The weights of one step.
  HWY_INLINE void Decode(const uint8_t* bytes, Vec<float>& low, Vec<float>& high) const {
    const auto wide =
        hn::PromoteTo(Tag<int32_t>(), hn::LoadU(hn::Rebind<uint8_t, Tag<float>>(), bytes));
    low = Find<0, kParts>(wide);
    high = Find<0, kParts>(hn::ShiftRight<4>(wide));
  }

 private:
  static constexpr int kParts = 16 / kLanes<float>;

  // Among `kCount` parts, by the low bits of each lane.
  template <int kFirst, int kCount>
  HWY_INLINE Vec<float> Find(Vec<int32_t> nibbles) const {
    const Tag<float> d;
    if constexpr (kCount > 1) {
      constexpr int kHalf = kCount / 2;
      constexpr int kToSign = std::countl_zero<uint32_t>(kHalf * kLanes<float>);
      const Vec<float> upper = Find<kFirst + kHalf, kHalf>(nibbles);
      return hn::IfNegativeThenElse(hn::BitCast(d, hn::ShiftLeft<kToSign>(nibbles)), upper,
                                    Find<kFirst, kHalf>(nibbles));
    } else {
#if HWY_TARGET <= HWY_AVX3
      // These ignore the higher bits by themselves.
      return Vec<float>{_mm512_maskz_permutexvar_ps(0xFFFF, nibbles.raw, parts_[kFirst].raw)};
#elif HWY_TARGET == HWY_AVX2
      return Vec<float>{_mm256_permutevar8x32_ps(parts_[kFirst].raw, nibbles.raw)};
#else
      const auto lanes = nibbles & Splat<int32_t>(kLanes<float> - 1);
      return hn::TableLookupLanes(parts_[kFirst], hn::IndicesFromVec(d, lanes));
#endif
    }
  }

  Vec<float> parts_[kParts];
};

// Weights from `first` on, of row `n`: in the order of steps if it has them, or else in their own.
template <class S>
void DecodeRun(const Weights& shared, int64_t n, int64_t first, int64_t count, float* to) {
  const Weights w = shared;  // Which no store can then change.
  const uint8_t* const row = w.packed.at<uint8_t>(n);
  Prefetch(w.packed.at(n + DecodedGemm::kColumnsAtOnce) + first / 2, count / 2);
  for (int64_t k = first, group = first / w.group; k < first + count; ++group) {
    const int64_t index = n * w.groups + group,
                  end = std::min(first + count, (group + 1) * w.group);
    if (w.vectorized()) {
      Table table;
      table.Fill<S>(w, index);
      for (; k < end; k += kStep, to += kStep) {
        Vec<float> low, high;
        table.Decode(row + k / 2, low, high);
        Store(low, to);
        Store(high, to + kLanes<float>);
      }
    } else {
      const float zero = w.Zero(index), scale = ToCompute(w.scales.data<S>()[index]);
      for (; k < end; ++k) {
        const int shift = (k % 2 == 0) == w.high_first ? 4 : 0;
        *to++ = (w.values[row[k / 2] >> shift & 15] - zero) * scale;
      }
    }
  }
}

// Computes kRows rows of columns [col, col + cols), into `c`.
template <class S, int kRows>
void MultiplyDirectly(const Weights& w, const float* x, int64_t col, int64_t cols, float* c) {
  const int64_t row_bytes = w.packed.dim(1), depth = 2 * row_bytes;
  for (int64_t done = 0; done < cols; done += kColumns) {
    int64_t first_groups[kColumns];
    const uint8_t* rows[kColumns];
    Vec<float> sums[kRows][kColumns];
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const int64_t n = col + std::min(done + j, cols - 1);
      first_groups[j] = n * w.groups;
      rows[j] = w.packed.at<uint8_t>(n);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) sums[i][j] = Splat(0.0F);
    }
    for (int64_t group = 0, byte = 0; group < w.groups; ++group) {
      Table tables[kColumns];
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) tables[j].Fill<S>(w, first_groups[j] + group);
      for (const int64_t end = byte + w.group / 2; byte < end; byte += kStep / 2) {
        // The next rows follow these, and are fetched at the pace that these are used.
        __builtin_prefetch(rows[0] + kColumns * (row_bytes + byte), 0, 2);
#pragma GCC unroll 4
        for (int j = 0; j < kColumns; ++j) {
          Vec<float> low, high;
          tables[j].Decode(rows[j] + byte, low, high);
#pragma GCC unroll 4
          for (int i = 0; i < kRows; ++i) {
            const float* const terms = x + i * depth + 2 * byte;
            sums[i][j] = hn::MulAdd(Load(terms), low, sums[i][j]);
            sums[i][j] = hn::MulAdd(Load(terms + kLanes<float>), high, sums[i][j]);
          }
        }
      }
    }
    // Spare columns land in the rest of the row of `c`.
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) c[i * kDirectCols + done + j] = SumOf(sums[i][j]);
    }
  }
}

// The loops for one type of scale.
struct Loops {
  decltype(&DecodeRun<float>) decode;
  std::array<decltype(&MultiplyDirectly<float, 1>), kMostRows> direct;  // By rows - 1.
};
template <class S>
constexpr Loops kLoops = {DecodeRun<S>,
                          {MultiplyDirectly<S, 1>, MultiplyDirectly<S, 2>, MultiplyDirectly<S, 3>,
                           MultiplyDirectly<S, 4>}};

struct FourBitScratch {
  FourBitScratch(kw::Call call, kw::Workspace& workspace)
      : m(ProductBatch::MostRows(call)),
        n(call.output().dim(-1)),
        k(call.input(0).dim(-1)),
        x(workspace.Take<float>(m * k)),
        gemm(workspace, m, n, k) {}

  int64_t m, n, k;
  float* x;
  DecodedGemm gemm;
};

// Widens x, and puts it in the order that the weights are decoded in.
void ArrangeRows(kw::Call call, const Weights& w, const FourBitScratch& scratch) {
  const kw::Tensor x = call.input(0);
  const int64_t k = scratch.k;
  call.ForRanges(scratch.m, Grain(0.3 * k + 30), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      float* const terms = scratch.x + row * k;
      Widen(x.dtype(), Dense(x, row * k, k).data, terms, k);
      for (int64_t i = 0; w.vectorized() && i < k; i += kStep) {
        const Vec<float> a = Load(terms + i), b = Load(terms + i + kLanes<float>);
        const Vec<float> even = hn::ConcatEven(Tag<float>(), b, a);
        const Vec<float> odd = hn::ConcatOdd(Tag<float>(), b, a);
        Store(w.high_first ? odd : even, terms + i);
        Store(w.high_first ? even : odd, terms + i + kLanes<float>);
      }
    }
  });
}

void Multiply(kw::Call call, const Weights& w, const FourBitScratch& scratch) {
  const int64_t m = scratch.m, n = scratch.n, k = scratch.k;
  const Loops& loops = DispatchComputedIn<float>(
      w.scales.dtype(), []<class S>() -> const Loops& { return kLoops<S>; });
  const bool direct = w.vectorized() && m <= kDirectRows && k <= kDirectDepth;
  const Matrix y = Dense(call.output(), 0, n);
  ArrangeRows(call, w, scratch);

  if (direct) {
    const int64_t grain = kDirectCols * Grain(0.02 * (m + 2) * kDirectCols * k + 200);
    return call.ForRanges(n, grain, [&](int64_t begin, int64_t end, int) {
      Region{0, begin, m, end - begin}.ForEachTile(kMostRows, kDirectCols, [&](const Region& tile) {
        float sums[kMostRows * kDirectCols];
        loops.direct[tile.rows - 1](w, scratch.x + tile.row * k, tile.col, tile.cols, sums);
        NarrowMatrix(tile.rows, tile.cols, sums, kDirectCols, y.From(tile.row, tile.col));
      });
    });
  }
  scratch.gemm.Multiply(call, {m, n, k, RowMajor(scratch.x, k), {}, y},
                        [&](int64_t col, int64_t first, int64_t count, float* to) {
                          loops.decode(w, col, first, count, to);
                        });
}

void Nf4Matmul(kw::Call call, const FourBitScratch& scratch) {
  Multiply(call, Weights(call, kNf4Values.data(), /*starts_high=*/true, /*zero=*/0), scratch);
}

void Int4Matmul(kw::Call call, const FourBitScratch& scratch) {
  Multiply(call, Weights(call, kWholeNumbers.data(), /*starts_high=*/false, /*zero=*/8), scratch);
}

KEYWAY_KERNELS(kw::Kernel<Nf4Matmul>("nf4_matmul"), kw::Kernel<Int4Matmul>("int4_matmul"));

}  // namespace
}  // namespace keyway::cpu
