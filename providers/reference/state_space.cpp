// Mamba's convolution and scans.
#include <cmath>

#include "common/registry.h"
#include "reference/array.h"
#include "reference/recurrence.h"

namespace keyway::reference {
namespace {

void CausalConv1d(kw::Call call) {
  const Array x = call.input(0), w = call.input(1), bias = call.input(2), y = call.output();
  ForEachIndex(y.dims(), [&](const Index& index) {
    const int64_t b = index[0], c = index[1], t = index[2];
    double sum = bias ? double{bias(c)} : 0;
    for (int64_t k = 0; k < w.dim(2); ++k) sum += w(c, 0, k) * x(b, c, t + k);
    y(b, c, t) = call.attr(0).flag() ? sum * Sigmoid(sum) : sum;
  });
}

void SelectiveScan(kw::Call call, State& state) {
  const Array u = call.input(0), delta = call.input(1), a = call.input(2);
  const Array in = call.input(3), out = call.input(4), y = call.output();
  for (int64_t b = 0; b < u.dim(0); ++b) {
    state.Clear();
    for (int64_t t = 0; t < u.dim(1); ++t) {
      for (int64_t d = 0; d < u.dim(2); ++d) {
        const double dt = call.attr(0).flag() ? Softplus(delta(b, t, d)) : delta(b, t, d);
        double sum = 0;
        for (int64_t n = 0; n < a.dim(1); ++n) {
          state(d, n) = std::exp(dt * a(d, n)) * state(d, n) + dt * in(b, t, n) * u(b, t, d);
          sum += state(d, n) * out(b, t, n);
        }
        y(b, t, d) = sum;
      }
    }
    state.Store(call.output(1), b);
  }
}

// Mamba-2's operands. The ops' b and c are `in` and `out`.
struct Mamba2 {
  Array x, a, in, out, y;

  void Step(State& state, int64_t b, int64_t t, int64_t h, double dt) const {
    const int64_t group = h / (x.dim(2) / in.dim(2));
    for (int64_t p = 0; p < x.dim(3); ++p) {
      double sum = 0;
      for (int64_t n = 0; n < in.dim(3); ++n) {
        const double rate = a.rank() == 1 ? a(h) : a.Broadcast({h, n}, 2);
        state(p, n) = std::exp(dt * rate) * state(p, n) + dt * x(b, t, h, p) * in(b, t, group, n);
        sum += state(p, n) * out(b, t, group, n);
      }
      y(b, t, h, p) = sum;
    }
  }
};

void SsdChunkScan(kw::Call call, State& state) {
  const Mamba2 scan{call.input(0), call.input(2), call.input(3), call.input(4), call.output()};
  const Array dt = call.input(1);
  ForEachHead(dt, [&](int64_t b, int64_t h) {
    state.Clear();
    for (int64_t t = 0; t < dt.dim(1); ++t) scan.Step(state, b, t, h, dt(b, t, h));
    state.Store(call.output(1), b, h);
  });
}

kw_status SsmScan(kw::Call call, State& state) {
  const Mamba2 scan{call.input(1), call.input(3), call.input(4), call.input(5), call.output()};
  const Array states = call.input(0), dt = call.input(2), ids = call.input(6);
  if (const kw_status status = CheckRows(call, "ids", ids, states); status != KW_OK) return status;
  ForEachHead(dt, [&](int64_t b, int64_t h) {
    state.Load(states, ids(b).integer(), h);
    for (int64_t t = 0; t < dt.dim(1); ++t) {
      scan.Step(state, b, t, h, Softplus(dt(b, t, h)));
      state.Snapshot(call.output(1), dt.dim(1) - 1 - t, b, h);
    }
  });
  return KW_OK;
}

KEYWAY_KERNELS(kw::Kernel<CausalConv1d>("causal_conv1d"),
               kw::Kernel<SelectiveScan>("selective_scan"),
               kw::Kernel<SsdChunkScan>("ssd_chunk_scan"), kw::Kernel<SsmScan>("ssm_scan"));

}  // namespace
}  // namespace keyway::reference
