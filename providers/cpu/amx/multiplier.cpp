// The loops around a block. A band of a is packed once and stays in the second-level cache, while b
// passes it a group of panels at a time. A unit outruns memory, so the next group is fetched
// meanwhile.
#include "cpu/amx/multiplier.h"

#include <algorithm>

namespace keyway::cpu::amx {
namespace {

// How many terms are summed in the unit. These decide how results are rounded, so they are the same
// on every machine. A few rows go as fast as b can be read, and if b lies in rows, that takes long
// runs of a few of them.
constexpr int64_t kMostDepth = 1024, kStreamDepth = 256, kMostStreamRows = 64;
// A band and two groups fill half the second-level cache of a CPU with AMX, which may have to share
// it with another thread. Rows of b take twice the width, to make longer runs.
constexpr int64_t kBandBytes = 768 << 10, kGroupBytes = 128 << 10;
constexpr int64_t kMostBandRows = 1024, kMostGroupPanels = 16;
// The blocks of sums that a deeper product may keep from one pass to the next.
constexpr int64_t kMostKept = 512;

// The size of equal pieces of `total`, in whole blocks and at most `most`.
int64_t PieceOf(int64_t total, int64_t most) {
  const int64_t blocks = CeilDiv(total, kSide);
  return CeilDiv(blocks, CeilDiv(blocks, std::max<int64_t>(most / kSide, 1))) * kSide;
}

}  // namespace

// Some terms of the product for one band of c.
class Multiplier::Pass {
 public:
  Pass(const Multiplier& owner, const Problem& problem, const Region& band, int64_t first,
       int64_t depth, int worker)
      : owner_(owner),
        problem_(problem),
        band_(band),
        first_(first),
        depth_(depth),
        worker_(worker),
        left_(owner.left_[worker], depth),
        kept_(owner.kept_[worker]) {}

  // `after` is the part of b that the next pass starts with.
  void Run(int64_t width, const Region& after) {
    const int64_t strips = CeilDiv(band_.rows, kSide), steps = CeilDiv(depth_, kSide);
    const auto group_at = [&](int64_t col) {
      return Region{first_, band_.col + col, depth_, std::min(width, band_.cols - col)};
    };

    for (int64_t col = 0; col < band_.cols; col += width) {
      const Region group = group_at(col);
      const Region next = col + width < band_.cols ? group_at(col + width) : after;
      const Panels right = problem_.b.Get(group, owner_.right_[worker_]);
      const int64_t panels = CeilDiv(group.cols, kSide);
      ahead_.Clear();
      const int64_t bytes = next.cols > 0 ? problem_.b.Expect(next, ahead_) : 0;
      const int64_t lines =
          bytes / Prefetcher::kLine / strips + (col == 0 ? steps * kLinesInStep : 0);
      chores_.lines_each_step = std::min(CeilDiv(lines, panels * steps), kLinesInStep);
      for (int64_t strip = 0; strip < strips; ++strip) {
        if (col == 0) PackStrip(strip);
        for (int64_t panel = 0; panel < panels; ++panel) {
          MultiplyBlock(strip, right.From(panel), group.col + panel * kSide);
        }
      }
    }
    chores_.End();
  }

 private:
  int64_t RowsIn(int64_t strip) const { return std::min(kSide, band_.rows - strip * kSide); }

  void PackStrip(int64_t strip) {
    const Matrix a = problem_.a.From(band_.row + strip * kSide, first_);
    Pack(Side::kLeft, RowsIn(strip), depth_, a, left_.From(strip));
    if (RowsIn(strip + 1) > 0) ExpectMatrix(RowsIn(strip + 1), depth_, a.From(kSide, 0), ahead_);
  }

  void MultiplyBlock(int64_t strip, Panels right, int64_t col) {
    const int64_t row = band_.row + strip * kSide, steps = CeilDiv(depth_, kSide);
    const int64_t padded = RoundUp(problem_.sheet_cols, kSide),
                  sheet = col < padded ? 0 : col / padded;
    col -= sheet * padded;
    Ending ending{&sums_, RowsIn(strip), std::min(kSide, problem_.sheet_cols - col)};
    if (first_ > 0) {
      ending.addend = kept_->values[0];
      ending.addend_stride = kSide;
    } else if (problem_.bias.data != nullptr) {
      // The block before has yet to use its own.
      float* const bias = biases_[turn_ ^= 1].values[0];
      const bool one_row = problem_.bias.row_stride == 0;
      WidenMatrix(one_row ? 1 : ending.rows, ending.cols, problem_.bias.From(row, col), bias,
                  kSide);
      ending.addend = bias;
      ending.addend_stride = one_row ? 0 : kSide;
    }
    if (first_ + depth_ < problem_.k) {
      ending.kept = kept_;
    } else {
      ending.rounded =
          reinterpret_cast<BF16*>(problem_.c.From(row, col).data + sheet * problem_.sheet_stride);
      ending.stride = problem_.c.row_stride / int64_t{sizeof(BF16)};
    }
    // Every pass visits the blocks in the same order.
    if (depth_ < problem_.k) ++kept_;

    chores_.Begin(ending, steps);
    const bool safe = NeverSubnormal(left_.least_field(strip), right.least_field(0));
    (safe ? owner_.unit_.multiply : MultiplyExactly)({.left = left_.steps(strip),
                                                      .right = right.steps(0),
                                                      .steps = steps,
                                                      .sums = &sums_,
                                                      .rows = ending.rows},
                                                     chores_);
  }

  static constexpr int64_t kLinesInStep = sizeof(Step) / Prefetcher::kLine;

  const Multiplier& owner_;
  const Problem& problem_;
  Region band_;
  int64_t first_, depth_;
  int worker_;
  Panels left_;
  Sums* kept_;

  Prefetcher ahead_;
  Chores chores_{ahead_};
  Sums sums_, biases_[2];
  int turn_ = 0;
};

Multiplier::Multiplier(const Unit& unit, kw::Workspace& workspace, int64_t m, int64_t n, int64_t k)
    : unit_(unit) {
  const int64_t depth = std::min(k, kMostDepth), headers = Panels::Bytes(kMostBandRows, 0);
  left_ = workspace.TakePerWorker<std::byte>(
      std::min(Panels::Bytes(std::min(m, kMostBandRows), depth), kBandBytes + headers));
  right_ = workspace.TakePerWorker<std::byte>(std::min(
      Panels::Bytes(std::min(n, kMostGroupPanels * kSide), depth), 2 * kGroupBytes + headers));
  const int64_t blocks = CeilDiv(std::min(m, kMostBandRows), kSide) * CeilDiv(n, kSide);
  kept_ = workspace.TakePerWorker<Sums>(k > kStreamDepth ? std::min(blocks, kMostKept) : 0);
}

void Multiplier::Multiply(const Problem& problem, const Region& part, int worker) const {
  const bool in_rows = problem.b.in_rows(), streams = in_rows && problem.m <= kMostStreamRows;
  const int64_t depth = PieceOf(problem.k, streams ? kStreamDepth : kMostDepth),
                line_bytes = depth * sizeof(BF16);
  const int64_t height = PieceOf(part.rows, std::min(kBandBytes / line_bytes, kMostBandRows));
  const int64_t reach =
      depth < problem.k ? PieceOf(part.cols, kMostKept / (height / kSide) * kSide) : part.cols;
  const int64_t width = PieceOf(
      reach, std::min((in_rows ? 2 : 1) * kGroupBytes / line_bytes, kMostGroupPanels * kSide));
  part.ForEachTile(height, reach, [&](const Region& band) {
    const bool last_band = band.row + band.rows == part.row + part.rows;
    for (int64_t first = 0; first < problem.k; first += depth) {
      const int64_t next = first + depth < problem.k ? first + depth : 0;
      const Region after{next, band.col, std::min(depth, problem.k - next),
                         next == 0 && last_band ? 0 : std::min(width, band.cols)};
      Pass(*this, problem, band, first, std::min(depth, problem.k - first), worker)
          .Run(width, after);
    }
  });
}

Multiplier::Grid::Grid(int threads, int64_t items, int64_t m, int64_t n, int64_t k) : m(m), n(n) {
  // A skinny product takes as long as reading its large factor does.
  const double nanoseconds = 200 + (m + 32.0) * (n + 32.0) * (k + 32.0) / 600;
  grain = Grain(nanoseconds);
  const int64_t most = std::max<int64_t>(threads / Grain(nanoseconds / threads), 1);
  const int64_t tall = CeilDiv(m, kSide), wide = CeilDiv(n, kSide);
  double best = 0;
  for (int64_t rows = 1; rows <= std::min<int64_t>({tall, threads, most}); ++rows) {
    for (int64_t cols = 1; cols <= std::min({wide, threads / rows, most / rows}); ++cols) {
      // In blocks' worth of time. Fetching and packing a panel takes about that of four.
      const int64_t height = CeilDiv(tall, rows), width = CeilDiv(wide, cols);
      const double time = static_cast<double>(CeilDiv(items * rows * cols, threads)) *
                          (height * width + 4.0 * (height + width));
      if (best == 0 || time < best) best = time, down = rows, across = cols;
    }
  }
}

}  // namespace keyway::cpu::amx
