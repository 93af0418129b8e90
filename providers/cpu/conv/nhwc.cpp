// conv2d_nhwc: a strip of patches at a time, times the packed filters.
#include "cpu/conv/nhwc.h"

#include <algorithm>

#include "common/convolution.h"
#include "common/registry.h"

namespace keyway::cpu {
namespace {

constexpr int64_t kStripPixels = 96;
constexpr int64_t kStripDepth = 512;

struct NhwcGeometry {
  explicit NhwcGeometry(kw::Call call)
      : groups(call.attr(4).integer()),
        channels(call.input(1).dim(2)),
        filters(call.input(1).dim(3) / groups),
        down(Axis(call, 0)),
        across(Axis(call, 1)),
        run_taps(groups == 1 && across.dilation == 1 ? across.taps : 1) {}

  static ConvAxis Axis(kw::Call call, int i) {
    return {call.input(0).dim(1 + i), call.output().dim(1 + i), call.input(1).dim(i),
            call.attr(2).ints()[i],   call.attr(1).ints()[i],   call.attr(3).ints()[i]};
  }

  bool depthwise() const { return channels == 1 && filters == 1; }
  int64_t depth() const { return down.taps * across.taps * channels; }
  int64_t run() const { return run_taps * channels; }
  // The elements of a patch that are gathered at once: whole runs.
  int64_t chunk() const { return std::min(depth(), std::max(kStripDepth, run()) / run() * run()); }

  int64_t groups;
  // In each group.
  int64_t channels;
  int64_t filters;
  ConvAxis down;
  ConvAxis across;
  // How many taps read one unbroken run of x.
  int64_t run_taps;
};

// Each group's filters are the columns of a packed matrix.
struct FilterPanels {
  static uint64_t Tag(kw::Call call) { return call.attr(4).integer() << 8 | 'd'; }

  static int64_t Size(kw::Call call) {
    const NhwcGeometry conv(call);
    return conv.depthwise() ? 0 : conv.groups * PackedSize<float>(conv.depth(), conv.filters);
  }

  static void Write(kw::Call call, float* to) {
    const NhwcGeometry conv(call);
    const int64_t size = Size(call) / conv.groups;
    call.ForEach(conv.groups, [&](int64_t group, int) {
      std::fill_n(to + group * size, size, 0.0F);
      Pack(conv.depth(), conv.filters,
           Dense(call.input(1), group * conv.filters, conv.groups * conv.filters),
           to + group * size);
    });
  }
};

struct NhwcScratch {
  NhwcScratch(kw::Call call, kw::Workspace& workspace)
      : conv(call),
        filters(call, workspace),
        patches(workspace.TakePerWorker<float>(kStripPixels * conv.chunk())),
        gemm(workspace.TakePerWorker<float>(
            GemmScratch<float>(kStripPixels, conv.filters, conv.chunk()))) {}

  NhwcGeometry conv;
  PackedFilters<FilterPanels> filters;
  kw::PerWorker<float> patches;
  kw::PerWorker<float> gemm;
};

// Copies `count` runs. Going down them a vector at a time finds a tail's mask just once.
void CopyRuns(int64_t count, int64_t length, const float* from, int64_t from_stride, float* to,
              int64_t to_stride) {
  Sweep<float>(length, [=](int64_t c, auto part) KEYWAY_INLINE {
    for (int64_t i = 0; i < count; ++i)
      Store(Load(from + i * from_stride + c, part), to + i * to_stride + c, part);
  });
}

// Writes a part of the matrix of patches, which has a row for each pixel, densely.
void GatherPatches(const NhwcGeometry& conv, const float* x, const Region& part, float* patches) {
  const ConvAxis down = conv.down, across = conv.across;
  const int64_t run = conv.run(), taps = conv.run_taps, channels = conv.channels;
  const int64_t pixel_stride = conv.groups * channels;
  for (int64_t done = 0; done < part.cols; done += run) {
    const int64_t tap = (part.col + done) / channels;
    const int64_t row_offset = down.Offset(tap / across.taps);
    const int64_t col_offset = across.Offset(tap % across.taps);
    // Up to here, a run that starts inside the image ends inside it.
    const int64_t whole_end = across.Inside(col_offset + taps - 1, across.outputs).end;
    Pixel out = Pixel::At(part.row, down.outputs, across.outputs);
    for (int64_t i = 0, count = 0; i < part.rows; i += count) {
      const int64_t row = out.row * down.stride + row_offset;
      const int64_t col = out.col * across.stride + col_offset;
      const int64_t begin = std::max<int64_t>(-col, 0);
      const int64_t end = row < 0 || row >= down.inputs ? 0 : std::min(across.inputs - col, taps);
      float* const patch = patches + i * part.cols + done;
      const bool whole = end - begin == taps;
      count = whole ? std::min(whole_end - out.col, part.rows - i) : 1;
      if (!whole) std::fill_n(patch, run, 0.0F);
      if (begin < end) {
        const int64_t pixel = (out.image * down.inputs + row) * across.inputs + col + begin;
        CopyRuns(count, (end - begin) * channels, x + pixel * pixel_stride,
                 across.stride * pixel_stride, patch + begin * channels, part.cols);
      }
      out.col += count - 1;
      out.Advance(down.outputs, across.outputs);
    }
  }
}

void ConvolveDepthwiseNhwc(kw::Call call, const NhwcGeometry& conv) {
  const kw::Tensor x = call.input(0), w = call.input(1), y = call.output();
  const float* const bias = call.input(2).data<const float>();
  const ConvAxis down = conv.down, across = conv.across;
  const int64_t channels = conv.groups, row_length = across.outputs * channels;
  const Epilogue epilogue(call);
  const auto taps_inside = [](const ConvAxis& axis, int64_t out) {
    const ConvAxis by_tap{.inputs = axis.inputs, .stride = axis.dilation};
    return by_tap.Inside(out * axis.stride - axis.padding, axis.taps);
  };
  const auto convolve_row = [&](int64_t line) {
    const int64_t image = line / down.outputs, row = line % down.outputs;
    const ConvAxis::Range rows = taps_inside(down, row);
    for (int64_t col = 0; col < across.outputs; ++col) {
      const ConvAxis::Range cols = taps_inside(across, col);
      const int64_t left = col * across.stride - across.padding;
      Sweep<float>(channels, [&](int64_t c, auto part) KEYWAY_INLINE {
        Vec<float> sums = bias != nullptr ? Load(bias + c, part) : Splat(0.0F);
        for (int64_t i = rows.begin; i < rows.end; ++i) {
          const float* const inputs = x.at<float>(image, row * down.stride + down.Offset(i)) + c;
          const float* const taps = w.at<float>(i) + c;
          for (int64_t j = cols.begin; j < cols.end; ++j) {
            sums = hn::MulAdd(Load(inputs + (left + j * across.dilation) * channels, part),
                              Load(taps + j * channels, part), sums);
          }
        }
        epilogue.Finish(sums, line * row_length + col * channels + c, part);
      });
    }
  };
  call.ForRanges(y.dim(0) * down.outputs, CeilDiv(kWindowTaskElements, row_length),
                 [&](int64_t begin, int64_t end, int) {
                   for (int64_t line = begin; line < end; ++line) convolve_row(line);
                 });
}

void ConvolveNhwc(kw::Call call, const NhwcScratch& scratch) {
  const NhwcGeometry& conv = scratch.conv;
  if (conv.depthwise()) return ConvolveDepthwiseNhwc(call, conv);
  const float* const x = call.input(0).data<const float>();
  const float* const bias = call.input(2).data<const float>();
  const float* const filters = scratch.filters.Get(call);
  float* const y = call.output().data<float>();
  const int64_t depth = conv.depth(), chunk = conv.chunk(), stride = call.output().dim(3);
  const Epilogue epilogue(call);

  const auto convolve_strip = [&](int64_t group, const Region& strip, int worker) {
    const int64_t filter = group * conv.filters + strip.col, corner = strip.row * stride + filter;
    const Matrix panels =
        PackedMatrix(filters + group * PackedSize<float>(depth, conv.filters), KW_F32, depth);
    for (int64_t done = 0; done < depth; done += chunk) {
      const int64_t k = std::min(chunk, depth - done);
      GatherPatches(conv, x + group * conv.channels, {strip.row, done, strip.rows, k},
                    scratch.patches[worker]);
      Gemm({.m = strip.rows,
            .n = strip.cols,
            .k = k,
            .a = RowMajor(scratch.patches[worker], k),
            .b = panels.From(done, strip.col),
            .c = RowMajor(y + corner, stride),
            .accumulate = done > 0,
            .bias = done == 0 && bias != nullptr ? RowMajor(bias + filter, 0) : Matrix(),
            .cold_b = true},
           scratch.gemm[worker]);
    }
    for (int64_t at = corner; at < corner + strip.rows * stride; at += stride) {
      Sweep<float>(strip.cols, [&](int64_t i, auto part) KEYWAY_INLINE {
        epilogue.Finish(Load(y + at + i, part), at + i, part);
      });
    }
  };
  Partition(call, conv.groups, call.output().numel() / stride, conv.filters, depth)
      .ForEach([&](int64_t group, const Region& part, int worker) {
        if (part.rows == 0 || part.cols == 0) return;
        const int64_t height = RoundUp(CeilDiv(part.rows, CeilDiv(part.rows, kStripPixels)), 6);
        part.ForEachTile(height, part.cols,
                         [&](const Region& strip) { convolve_strip(group, strip, worker); });
      });
}

KEYWAY_KERNELS(kw::Kernel<ConvolveNhwc, PackedFilters<FilterPanels>::Pack>("conv2d_nhwc"));

}  // namespace
}  // namespace keyway::cpu
