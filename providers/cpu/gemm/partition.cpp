// Cuts products into parts for the threads. Parts share nothing, so no thread waits for another.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/gemm/layers.h"

namespace keyway::cpu {
namespace {

// The fewest multiply-adds that are worth a task.
constexpr int64_t kTaskWork = 1 << 18;
// Whole register tiles on every instruction set.
constexpr int64_t kRowUnit = 6;

// In multiply-adds. A part also reads its own share of each factor, of which b costs more since it
// is packed, and writes c, which is slower in short rows.
double CostOfPart(double rows, double cols, double k) {
  return (rows + 16) * (cols + 8) * k + 16 * rows * (cols + 64);
}

}  // namespace

Partition::Partition(kw::Call call, int64_t batch, int64_t m, int64_t n, int64_t k)
    : call_(call), batch_(m == 0 || n == 0 ? 0 : batch), m_(m), n_(n), grain_(batch) {
  const int threads = call.threads();
  const double work = CostOfPart(m, n, k);
  if (threads == 1 || batch * work < 2 * kTaskWork) return;
  grain_ = work < kTaskWork ? static_cast<int64_t>(kTaskWork / work) : 1;
  if (batch >= 4 * threads) return;

  // Finds the cut that finishes first. Some thread is always late, by a share of one part.
  constexpr double kLateness = 0.1;
  const double row_units = CeilDiv(m, kRowUnit), col_units = CeilDiv(n, kWidestPanel);
  const int most = std::min(work / kTaskWork, 4.0 * threads);
  double best = std::numeric_limits<double>::infinity();
  for (int across = 1; across <= most && across <= col_units; ++across) {
    const double cols = std::min<double>(n, std::ceil(col_units / across) * kWidestPanel);
    // Only the most parts that fit each number of rounds can be best.
    for (int rounds = CeilDiv(batch * across, threads); rounds <= 4; ++rounds) {
      const double down = std::min<double>(
          std::min(rounds * threads / static_cast<int>(batch * across), most / across), row_units);
      const double rows = std::min<double>(m, std::ceil(row_units / down) * kRowUnit);
      const double time = (rounds + kLateness) * CostOfPart(rows, cols, k);
      if (time >= best) continue;
      best = time;
      row_parts_ = static_cast<int64_t>(down);
      col_parts_ = across;
    }
  }
  parts_ = row_parts_ * col_parts_;
}

Region Partition::Part(int64_t index) const {
  return Region{0, 0, m_, n_}.Cell(index, row_parts_, col_parts_, kRowUnit, kWidestPanel);
}

}  // namespace keyway::cpu
