// Cuts products into parts for the threads. Parts share nothing, so no thread waits for another.
#include <algorithm>

#include "cpu/gemm/layers.h"

namespace keyway::cpu {
namespace {

// The fewest multiply-adds that are worth a task.
constexpr int64_t kTaskWork = 1 << 19;
// Whole register tiles on every instruction set.
constexpr int64_t kRowUnit = 6;

}  // namespace

Partition::Partition(kw::Call call, int64_t batch, int64_t m, int64_t n, int64_t k)
    : call_(call), batch_(m == 0 || n == 0 ? 0 : batch), m_(m), n_(n) {
  // A skinny product takes as long as reading its large factor does.
  const double work = static_cast<double>(m + 8) * static_cast<double>(n + 8) * (k + 8);
  const double tasks = std::min(batch * work / kTaskWork, 2.0 * call.threads());
  if (call.threads() == 1 || tasks < 2) {
    grain_ = batch;
    return;
  }
  if (work < kTaskWork) grain_ = static_cast<int64_t>(kTaskWork / work);
  // Whole rounds of the threads, where there is work enough for one.
  const auto wanted = static_cast<int64_t>(
      tasks < 2 * call.threads() ? std::min<double>(tasks, call.threads()) : tasks);
  while (batch * parts_ < wanted) {
    const int64_t rows = m / row_parts_;
    const int64_t cols = n / col_parts_;
    const bool more_rows = rows > 4 * kRowUnit;
    const bool more_cols = col_parts_ < CeilDiv(n, kWidestPanel);
    if (!more_rows && !more_cols) break;
    // Cutting across rows costs more, because both sides then pack the same b.
    ++(more_cols && (!more_rows || 2 * cols >= rows) ? col_parts_ : row_parts_);
    parts_ = row_parts_ * col_parts_;
  }
}

Region Partition::Part(int64_t index) const {
  const auto cut = [](int64_t length, int64_t unit, int64_t parts, int64_t part) {
    return std::min(length, CeilDiv(length, unit) * part / parts * unit);
  };
  const int64_t i = index / col_parts_;
  const int64_t j = index % col_parts_;
  const int64_t row = cut(m_, kRowUnit, row_parts_, i);
  const int64_t col = cut(n_, kWidestPanel, col_parts_, j);
  return {row, col, cut(m_, kRowUnit, row_parts_, i + 1) - row,
          cut(n_, kWidestPanel, col_parts_, j + 1) - col};
}

}  // namespace keyway::cpu
