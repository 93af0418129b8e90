// The order of each row.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/registry.h"
#include "reference/row.h"

namespace keyway::reference {
namespace {

struct Positions {
  Positions(kw::Call call, kw::Workspace& workspace)
      : data(workspace.Take<int64_t>(call.input(0).dim(-1))) {}

  int64_t* data;
};

bool Below(double a, double b) { return std::isnan(b) ? !std::isnan(a) : a < b; }

// Writes as much of each row's order as the output has room for.
void WriteOrder(kw::Call call, int64_t* positions, bool descending) {
  for (int64_t row = 0; row < Array(call.input(0)).rows(); ++row) {
    const Row x(call.input(0), row), order(call.output(), row);
    std::iota(positions, positions + x.size(), int64_t{0});
    // Ties are broken here because std::stable_sort allocates.
    std::partial_sort(positions, positions + order.size(), positions + x.size(),
                      [&](int64_t i, int64_t j) {
                        const double a = x[i], b = x[j];
                        if (Below(a, b)) return !descending;
                        if (Below(b, a)) return descending;
                        return i < j;
                      });
    for (int64_t i = 0; i < order.size(); ++i) order[i].SetInteger(positions[i]);
  }
}

void Argsort(kw::Call call, Positions positions) {
  WriteOrder(call, positions.data, call.attr(0).flag());
}

void TopK(kw::Call call, Positions positions) { WriteOrder(call, positions.data, true); }

KEYWAY_KERNELS(kw::Kernel<Argsort>("argsort"), kw::Kernel<TopK>("top_k"));

}  // namespace
}  // namespace keyway::reference
