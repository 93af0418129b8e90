// Normalisation, and its gradients.
#include "cuda/kernels/team.cuh"

namespace keyway::cuda {
namespace {

__device__ float SumOfSquares(Team& team, HeldRow& x) {
  float squares = 0;
  team.Sweep([&](const Stretch& stretch) {
    const Tile& tile = x(stretch);
    squares += tile.Dot(tile);
  });
  return team.Sum(squares);
}

// Maps a row to one of unit mean square, after taking away its mean if `centered`.
struct Normalizer {
  Normalizer() = default;
  __device__ Normalizer(Team& team, HeldRow& x, bool centered, float eps) {
    const float share = 1.0F / team.length();
    if (!centered) {
      r = rsqrtf(SumOfSquares(team, x) * share + eps);
      return;
    }
    // The mean and the mean square of deviation(tile, stretch).
    const auto moments = [&](auto deviation) {
      float2 sums{};
      team.Sweep([&](const Stretch& stretch) {
        const Tile d = deviation(x(stretch), stretch);
        sums = {sums.x + d.Sum(), sums.y + d.Dot(d)};
      });
      sums = team.Sum(sums);
      return float2{sums.x * share, sums.y * share};
    };
    float2 m = moments([](const Tile& tile, const Stretch&) { return tile; });
    // A large mean would cancel the variance's digits, so the row is measured again from there.
    if (4 * m.x * m.x > m.y) {
      origin = m.x;
      m = moments([&](const Tile& tile, const Stretch& stretch) {
        return Map([&](float v) { return v - origin; }, tile).Padded(stretch, 0);
      });
    }
    const float variance = m.y - m.x * m.x;
    r = rsqrtf((variance < 0 ? 0 : variance) + eps);
    shift = -m.x * r;
  }

  __device__ float operator()(float x) const { return (x - origin) * r + shift; }

  float origin = 0, r, shift = 0;
};

void NormOf(kw::Call call, bool centered) {
  const RowSet rows(call.output(), call.input(0));
  const Row weight = View(call.input(1)), bias = View(call.input(2));
  const float eps = call.attr(0).real();
  const auto views = {View(call.output()), View(call.input(0)), View(call.input(1)),
                      View(call.input(2))};
  ForEachRowOf<RowBounds{1024}>(call, views, [=] __device__(Team & team) {
    const auto operands = rows[team.row()];
    HeldRow x(operands[1]);
    const Normalizer normalize(team, x, centered, eps);
    team.Sweep([&](const Stretch& stretch) {
      Tile y = Map(normalize, x(stretch));
      if (weight) y = Map([](float v, float w) { return v * w; }, y, weight.Load(stretch));
      if (bias) y = Map([](float v, float b) { return v + b; }, y, bias.Load(stretch));
      operands[0].Store(stretch, y);
    });
  });
}

template <bool kCentered>
void Norm(kw::Call call) {
  NormOf(call, kCentered);
}

void GroupNorm(kw::Call call) {
  const View images = call.input(0);
  const int64_t channels = images.dims[1], area = images.dims[2] * images.dims[3];
  const int64_t size = images.item_size(), group = (channels - 1) / call.attr(0).integer() + 1;
  const int64_t groups = CeilDiv(channels, group);
  const Type type = TypeOf(images.dtype);
  const Row from(images.data, size, type), to(call.output().data(), size, type);
  const float eps = call.attr(1).real();
  ForEachRow(call, images.dims[0] * groups, group * area, [=] __device__(Team & team) {
    const int64_t channel = team.row() % groups * group;
    const int64_t offset = (team.row() / groups * channels + channel) * area * size;
    if (channel + group > channels) team.Shorten((channels - channel) * area);
    HeldRow x(from + offset);
    const Normalizer normalize(team, x, true, eps);
    team.Sweep(
        [&](const Stretch& stretch) { (to + offset).Store(stretch, Map(normalize, x(stretch))); });
  });
}

void L2Norm(kw::Call call) {
  const RowSet rows(call.output(), call.input(0));
  const float eps = call.attr(0).real();
  ForEachRow(call, rows.count(), call.output().dim(-1), [=] __device__(Team & team) {
    const auto operands = rows[team.row()];
    HeldRow x(operands[1]);
    const float length = sqrtf(SumOfSquares(team, x)), factor = 1 / (length < eps ? eps : length);
    team.Sweep([&](const Stretch& stretch) {
      operands[0].Store(stretch, Map([&](float v) { return v * factor; }, x(stretch)));
    });
  });
}

// dweight and dbias are sums down the columns, which `bands` of rows each take a part of.
struct ColumnSums {
  ColumnSums(kw::Call call, kw::Workspace& workspace)
      : rows(View(call.input(0)).Rows().numel()), columns(call.input(0).dim(-1)) {
    if (!call.input(2)) return;
    bands = std::min({CeilDiv(rows, 8), CeilDiv(1 << 18, columns + 1), int64_t{512}});
    normalizers = workspace.Take<Normalizer>(rows);
    parts = workspace.Take<double2>(bands * columns);
  }

  int64_t rows, columns, bands = 0;
  Normalizer* normalizers = nullptr;
  double2* parts = nullptr;
};

void SumColumns(kw::Call call, const ColumnSums& sums) {
  const int64_t size = KW_BLOCK_BYTES(call.input(0).dtype());
  const Type type = TypeOf(call.input(0).dtype());
  const Row x(call.input(0).data(), size, type), dy(call.input(1).data(), size, type);
  const Row dweight = View(call.output(1)), dbias = View(call.output(2));
  ForEach(call, sums.bands * sums.columns, [=] __device__(int64_t i) {
    double2 part{};
#pragma unroll 4
    for (int64_t row = i / sums.columns; row < sums.rows; row += sums.bands) {
      const int64_t at = row * sums.columns + i % sums.columns;
      const float gradient = dy[at];
      part = {part.x + gradient * sums.normalizers[row](x[at]), part.y + gradient};
    }
    sums.parts[i] = part;
  });
  ForEach(call, sums.columns, [=] __device__(int64_t column) {
    double2 total{};
#pragma unroll 8
    for (int64_t band = 0; band < sums.bands; ++band) {
      const double2 part = sums.parts[band * sums.columns + column];
      total = {total.x + part.x, total.y + part.y};
    }
    dweight.Set(column, total.x);
    dbias.Set(column, total.y);
  });
}

void NormBackwardOf(kw::Call call, const ColumnSums& sums, bool centered) {
  const RowSet rows(call.output(), call.input(0), call.input(1));
  const Row weight = View(call.input(2));
  const float eps = call.attr(0).real();
  Normalizer* const normalizers = sums.normalizers;
  ForEachRow(call, sums.rows, sums.columns, [=] __device__(Team & team) {
    const auto operands = rows[team.row()];
    HeldRow x(operands[1]);
    const Normalizer normalize(team, x, centered, eps);
    if (weight && team.leads()) normalizers[team.row()] = normalize;

    HeldTile g([&](const Stretch& stretch) {
      const Tile dy = operands[2].Load(stretch);
      return weight ? Map([](float d, float w) { return d * w; }, dy, weight.Load(stretch)) : dy;
    });
    float2 totals{};
    team.Sweep([&](const Stretch& stretch) {
      const Tile& scaled = g(stretch);
      const Tile n = Map(normalize, x(stretch)).Padded(stretch, 0);
      totals = {totals.x + scaled.Sum(), totals.y + scaled.Dot(n)};
    });
    totals = team.Sum(totals);
    const float mean = centered ? totals.x / team.length() : 0, along = totals.y / team.length();
    team.Sweep([&](const Stretch& stretch) {
      const auto dx = [&](float v, float d) {
        return normalize.r * (d - mean - normalize(v) * along);
      };
      operands[0].Store(stretch, Map(dx, x(stretch), g(stretch)));
    });
  });
  if (call.input(2)) SumColumns(call, sums);
}

template <bool kCentered>
void NormBackward(kw::Call call, const ColumnSums& sums) {
  NormBackwardOf(call, sums, kCentered);
}

KEYWAY_KERNELS(Kernel<Norm<false>>("rms_norm"), Kernel<Norm<true>>("layer_norm"),
               Kernel<NormBackward<false>>("rms_norm_backward"),
               Kernel<NormBackward<true>>("layer_norm_backward"), Kernel<GroupNorm>("group_norm"),
               Kernel<L2Norm>("l2_norm"));

}  // namespace
}  // namespace keyway::cuda
