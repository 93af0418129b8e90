// conv2d_nhwc_winograd by F(2x2, 3x3): 16 products for each tile of 2x2 outputs, in place of 36.
//
// In one dimension, inputs d0..d3 and taps g0..g2 give the outputs m0 + m1 + m2 and m1 - m2 - m3:
//
//   m0 = (d0 - d2) g0                    m2 = (d2 - d1) (g0 - g1 + g2) / 2
//   m1 = (d1 + d2) (g0 + g1 + g2) / 2    m3 = (d1 - d3) g2
//
// A block of tiles goes through one row of the 4x4 products at a time, which keeps its buffers in
// the second-level cache. Larger tiles would save more products, but lose a digit or more, and let
// an input reach outputs whose window it is not in.
#include <algorithm>
#include <array>

#include "common/registry.h"
#include "cpu/conv/nhwc.h"

namespace keyway::cpu {
namespace {

constexpr int64_t kBlockTiles = 54;

// The filters' side of the products, in the order of use: by row of products, panel of filters and
// column of products.
struct WinogradFilters {
  static int64_t Size(kw::Call call) {
    return 16 * PackedSize<float>(call.input(1).dim(2), call.input(1).dim(3));
  }

  // Where one panel of one product starts.
  static int64_t Offset(kw::Tensor w, int row, int64_t panel, int col) {
    const int64_t width = PanelWidth(KW_F32);
    return ((row * CeilDiv(w.dim(3), width) + panel) * 4 + col) * w.dim(2) * width;
  }

  static void Write(kw::Call call, float* to) {
    const kw::Tensor w = call.input(1);
    const int64_t width = PanelWidth(KW_F32), filters = w.dim(3);
    const auto spread = [](int i, const auto& tap) {
      if (i == 0 || i == 3) return tap(i == 0 ? 0 : 2);
      return hn::MulAdd(tap(1), Splat(i == 1 ? 1.0F : -1.0F), tap(0) + tap(2)) * Splat(0.5F);
    };
    call.ForRanges(w.dim(2), 16, [&](int64_t begin, int64_t end, int) {
      for (int64_t c = begin; c < end; ++c) {
        for (int64_t o = 0; o < RoundUp(filters, width); o += kLanes<float>) {
          const Part part{std::clamp<int64_t>(filters - o, 0, kLanes<float>)};
          for (int i = 0; i < 16; ++i) {
            const Vec<float> factor = spread(i / 4, [&](int row) {
              return spread(i % 4, [&](int col) {
                return Load(w.at<float>(row, col, c, std::min(o, filters - 1)), part);
              });
            });
            Store(factor, to + Offset(w, i / 4, o / width, i % 4) + c * width + o % width);
          }
        }
      }
    });
  }
};

// They come from the host's packing if they are constant, and otherwise from the workspace.
class PackedFilters {
 public:
  PackedFilters(kw::Call call, kw::Workspace& workspace)
      : spare_(workspace.Take<float>(call.input(1).packing() == 0 ? WinogradFilters::Size(call)
                                                                  : 0)) {}

  static void Pack(kw::Call call, kw_packed& packed) {
    if (WinogradFilters::Size(call) == 0) return;
    packed.tag = uint64_t{'w'} << 8 | PanelWidth(KW_F32);
    packed.size = WinogradFilters::Size(call) * sizeof(float);
    if (packed.data != nullptr) WinogradFilters::Write(call, static_cast<float*>(packed.data));
  }

  const float* Get(kw::Call call) const {
    if (call.input(1).packing() != 0) return call.input(1).data<const float>();
    WinogradFilters::Write(call, spare_);
    return spare_;
  }

 private:
  float* spare_;
};

struct WinogradScratch {
  WinogradScratch(kw::Call call, kw::Workspace& workspace)
      : channels(call.input(0).dim(3)),
        // Rows a power of two apart would share their sets of the cache.
        stride(RoundUp(channels, 16) + 16),
        filters(call, workspace),
        zeros(workspace.Take<float>(channels)),
        inputs(workspace.TakePerWorker<float>(4 * kBlockTiles * stride)),
        products(workspace.TakePerWorker<float>(4 * kBlockTiles * kWidestPanel)),
        gemm(workspace.TakePerWorker<float>(
            GemmScratch<float>(kBlockTiles, kWidestPanel, channels))) {}

  int64_t channels;
  int64_t stride;
  PackedFilters filters;
  float* zeros;
  kw::PerWorker<float> inputs;
  kw::PerWorker<float> products;
  kw::PerWorker<float> gemm;
};

// Some consecutive tiles, on one thread.
class TileBlock {
 public:
  TileBlock(kw::Call call, const WinogradScratch& scratch, int worker, int64_t first, int64_t count)
      : call_(call), scratch_(scratch), worker_(worker), count_(count) {
    const int64_t down = CeilDiv(call.output().dim(1), 2),
                  across = CeilDiv(call.output().dim(2), 2);
    Pixel tile = Pixel::At(first, down, across);
    for (int64_t i = 0; i < count; ++i, tile.Advance(down, across))
      corners_[i] = {tile.image, 2 * tile.row, 2 * tile.col};
  }

  template <int kRow>
  void RunRow(const float* filters, int64_t first_panel, int64_t end_panel) const {
    const int64_t width = PanelWidth(KW_F32), channels = scratch_.channels;
    TransformInputs(std::array{0, 1, 2, 1}[kRow], std::array{2, 2, 1, 3}[kRow], kRow == 1 ? 1 : -1);
    for (int64_t panel = first_panel; panel < end_panel; ++panel) {
      const int64_t count = std::min(width, call_.output().dim(3) - panel * width);
      for (int col = 0; col < 4; ++col) {
        const int64_t offset = WinogradFilters::Offset(call_.input(1), kRow, panel, col);
        Gemm({.m = count_,
              .n = count,
              .k = channels,
              .a = RowMajor(inputs() + col * kBlockTiles * scratch_.stride, scratch_.stride),
              .b = PackedMatrix(filters + offset, KW_F32, channels),
              .c = RowMajor(products() + col * kWidestPanel, 4 * kWidestPanel),
              .cold_b = true},
             scratch_.gemm[worker_]);
      }
      Collect<kRow>(panel * width, count);
    }
  }

 private:
  float* inputs() const { return scratch_.inputs[worker_]; }
  float* products() const { return scratch_.products[worker_]; }

  // The inputs' side of the products that use one row of each tile plus `sign` times another.
  void TransformInputs(int one, int other, float sign) const {
    const kw::Tensor x = call_.input(0);
    const auto padding = call_.attr(0).ints();
    const int64_t height = x.dim(1), width = x.dim(2), plane = kBlockTiles * scratch_.stride;
    for (int64_t tile = 0; tile < count_; ++tile) {
      const Pixel corner = corners_[tile];
      const auto pixels = [&](int offset) KEYWAY_INLINE {
        std::array<const float*, 4> line;
        const int64_t row = corner.row + offset - padding[0];
        for (int j = 0; j < 4; ++j) {
          const int64_t col = corner.col + j - padding[1];
          const bool inside = row >= 0 && row < height && col >= 0 && col < width;
          line[j] = inside ? x.at<float>(corner.image, row, col) : scratch_.zeros;
        }
        return line;
      };
      const auto upper = pixels(one), lower = pixels(other);
      float* const to = inputs() + tile * scratch_.stride;
      Sweep<float>(scratch_.channels, [=](int64_t c, auto part) KEYWAY_INLINE {
        const auto column = [&](int j) KEYWAY_INLINE {
          return hn::MulAdd(Load(lower[j] + c, part), Splat(sign), Load(upper[j] + c, part));
        };
        const Vec<float> d0 = column(0), d1 = column(1), d2 = column(2), d3 = column(3);
        Store(d0 - d2, to + c);
        Store(d1 + d2, to + plane + c);
        Store(d2 - d1, to + 2 * plane + c);
        Store(d1 - d3, to + 3 * plane + c);
      });
    }
  }

  // Adds a row of products to y. Rows 0 to 2 make a tile's upper outputs, and 1 to 3 its lower.
  template <int kRow>
  void Collect(int64_t first_filter, int64_t count) const {
    const kw::Tensor output = call_.output();
    const int64_t height = output.dim(1), width = output.dim(2), filters = output.dim(3);
    float* const y = output.data<float>();
    const float* const bias = call_.input(2).data<const float>();
    const Epilogue epilogue(call_, call_.attr(1).flag());
    for (int64_t tile = 0; tile < count_; ++tile) {
      const Pixel corner = corners_[tile];
      const bool has_right = corner.col + 1 < width, has_lower = corner.row + 1 < height;
      const int64_t first = ((corner.image * height + corner.row) * width + corner.col) * filters;
      const float* const m = products() + tile * 4 * kWidestPanel;
      Sweep<float>(count, [=](int64_t i, auto part) KEYWAY_INLINE {
        // `turn` says which of an output's three terms this is.
        const auto add = [&](int turn, Vec<float> term, int64_t at) KEYWAY_INLINE {
          if (turn > 0) term += Load(y + at, part);
          if (turn == 2) return epilogue.Finish(term, at, part);
          if (turn == 0 && bias != nullptr) term += Load(bias + first_filter + i, part);
          Store(term, y + at, part);
        };
        const auto add_to_column = [&](Vec<float> term, int64_t at) KEYWAY_INLINE {
          if (kRow < 3) add(kRow, term, at);
          if (kRow > 0 && has_lower)
            add(kRow - 1, kRow == 1 ? term : hn::Neg(term), at + width * filters);
        };
        const auto product = [&](int j)
                                 KEYWAY_INLINE { return Load(m + j * kWidestPanel + i, part); };
        const Vec<float> m1 = product(1), m2 = product(2);
        add_to_column(product(0) + m1 + m2, first + first_filter + i);
        if (has_right) add_to_column(m1 - m2 - product(3), first + first_filter + i + filters);
      });
    }
  }

  kw::Call call_;
  const WinogradScratch& scratch_;
  int worker_;
  int64_t count_;
  // In y.
  std::array<Pixel, kBlockTiles> corners_;
};

void ConvolveWinograd(kw::Call call, const WinogradScratch& scratch) {
  const kw::Tensor y = call.output();
  const float* const filters = scratch.filters.Get(call);
  std::fill_n(scratch.zeros, scratch.channels, 0.0F);

  // Threads share out the filters only if tiles are few, since each then transforms all inputs.
  const int64_t tiles = y.dim(0) * CeilDiv(y.dim(1), 2) * CeilDiv(y.dim(2), 2);
  const int64_t panels = CeilDiv(y.dim(3), PanelWidth(KW_F32));
  int64_t blocks = CeilDiv(tiles, kBlockTiles);
  if (blocks > call.threads()) blocks = std::min(RoundUp(blocks, call.threads()), tiles);
  const int64_t shares = std::clamp<int64_t>(call.threads() / blocks, 1, panels);
  call.ForEach(blocks * shares, [&](int64_t task, int worker) {
    const int64_t index = task / shares, share = task % shares;
    const int64_t first = tiles * index / blocks;
    const TileBlock block(call, scratch, worker, first, tiles * (index + 1) / blocks - first);
    const int64_t first_panel = panels * share / shares, end_panel = panels * (share + 1) / shares;
    block.RunRow<0>(filters, first_panel, end_panel);
    block.RunRow<1>(filters, first_panel, end_panel);
    block.RunRow<2>(filters, first_panel, end_panel);
    block.RunRow<3>(filters, first_panel, end_panel);
  });
}

KEYWAY_KERNELS(kw::Kernel<ConvolveWinograd, PackedFilters::Pack>("conv2d_nhwc_winograd"));

}  // namespace
}  // namespace keyway::cpu
