// Recurrences whose state is a matrix for each head.
#include <algorithm>
#include <cinttypes>
#include <cmath>

#include "common/registry.h"
#include "reference/array.h"
#include "reference/recurrence.h"

namespace keyway::reference {
namespace {

// Runs step(b, t, h) over each head's tokens, from the state in `initial` to the second output.
template <class Step>
void Scan(kw::Call call, Array initial, State& s, Step step) {
  ForEachHead(call.output(), [&](int64_t b, int64_t h) {
    s.Load(initial, b, h);
    for (int64_t t = 0; t < call.output().dim(1); ++t) step(b, t, h);
    s.Store(call.output(1), b, h);
  });
}

void RwkvWkv6(kw::Call call, State& s) {
  const Array k = call.input(0), v = call.input(1), r = call.input(2), w = call.input(3);
  const Array u = call.input(4), y = call.output();
  Scan(call, call.input(5), s, [&](int64_t b, int64_t t, int64_t h) {
    for (int64_t j = 0; j < y.dim(3); ++j) {
      double sum = 0;
      for (int64_t i = 0; i < y.dim(3); ++i) {
        const double kv = k(b, t, h, i) * v(b, t, h, j);
        sum += r(b, t, h, i) * (u(h, i) * kv + s(i, j));
        s(i, j) = w(b, t, h, i) * s(i, j) + kv;
      }
      y(b, t, h, j) = sum;
    }
  });
}

void GatedLinearAttn(kw::Call call, State& s) {
  const Array q = call.input(0), k = call.input(1), v = call.input(2), g = call.input(3);
  const Array y = call.output();
  Scan(call, call.input(4), s, [&](int64_t b, int64_t t, int64_t h) {
    for (int64_t j = 0; j < y.dim(3); ++j) {
      double sum = 0;
      for (int64_t i = 0; i < y.dim(3); ++i) {
        s(i, j) = g(b, t, h, i) * s(i, j) + k(b, t, h, i) * v(b, t, h, j);
        sum += q(b, t, h, i) * s(i, j);
      }
      y(b, t, h, j) = call.attr(0).real() * sum;
    }
  });
}

void RwkvWkv7(kw::Call call, State& s) {
  const Array r = call.input(0), w = call.input(1), k = call.input(2), v = call.input(3);
  const Array recall = call.input(4), rewrite = call.input(5), y = call.output();
  Scan(call, call.input(6), s, [&](int64_t b, int64_t t, int64_t h) {
    for (int64_t i = 0; i < y.dim(3); ++i) {
      double recalled = 0, sum = 0;
      for (int64_t j = 0; j < y.dim(3); ++j) recalled += recall(b, t, h, j) * s(i, j);
      for (int64_t j = 0; j < y.dim(3); ++j) {
        s(i, j) = s(i, j) * w(b, t, h, j) + v(b, t, h, i) * k(b, t, h, j) +
                  recalled * rewrite(b, t, h, j);
        sum += s(i, j) * r(b, t, h, j);
      }
      y(b, t, h, i) = sum;
    }
  });
}

// The gated delta rule, with the last step's decay and delta.
struct DeltaNet {
  DeltaNet(kw::Call call, kw::Workspace& workspace)
      : q(call.input(0)),
        k(call.input(1)),
        v(call.input(2)),
        g(call.input(3)),
        beta(call.input(4)),
        y(call.output()),
        size(v.dim(3)),
        s(call, workspace),
        decay(workspace.Take<double>(size)),
        delta(workspace.Take<double>(size)) {}

  void Step(int64_t b, int64_t t, int64_t h, Array gate_bias, Array gate_scale) {
    const int64_t key_head = h % k.dim(2);
    const bool gated = gate_bias || gate_scale;
    const double bias = gate_bias ? double{gate_bias(h)} : 0;
    const double scale = gate_scale ? double{gate_scale(h)} : -1;
    const double rate = gated ? Sigmoid(beta(b, t, h)) : beta(b, t, h);
    for (int64_t j = 0; j < size; ++j) {
      const double gate = g.Broadcast({b, t, h, j}, 4);
      decay[j] = std::exp(gated ? scale * Softplus(gate + bias) : gate);
    }
    for (int64_t i = 0; i < size; ++i) {
      double recalled = 0, sum = 0;
      for (int64_t j = 0; j < size; ++j) {
        s(i, j) *= decay[j];
        recalled += s(i, j) * k(b, t, key_head, j);
      }
      delta[i] = rate * (v(b, t, h, i) - recalled);
      for (int64_t j = 0; j < size; ++j) {
        s(i, j) += delta[i] * k(b, t, key_head, j);
        sum += s(i, j) * q(b, t, key_head, j);
      }
      y(b, t, h, i) = sum / std::sqrt(size);
    }
  }

  Array q, k, v, g, beta, y;
  int64_t size;
  State s;
  double* decay;
  double* delta;
};

kw_status GatedDeltaNet(kw::Call call, DeltaNet& net) {
  const Array states = call.input(5), rows = call.input(6);
  if (const kw_status status = CheckRows(call, "rows", rows, states); status != KW_OK)
    return status;
  const int64_t tokens = net.v.dim(1);
  ForEachHead(net.v, [&](int64_t b, int64_t h) {
    net.s.Load(states, rows ? rows(b).integer() : b, h);
    for (int64_t t = 0; t < tokens; ++t) {
      net.Step(b, t, h, call.input(7), call.input(8));
      net.s.Snapshot(call.output(1), tokens - 1 - t, b, h);
    }
  });
  return KW_OK;
}

kw_status GatedDeltaNetReplay(kw::Call call, DeltaNet& net) {
  const Array records = call.input(6), control = call.input(7), new_records = call.output(2);
  const int64_t snapshots = call.attr(0).integer(), tokens = net.v.dim(1), heads = net.v.dim(2);
  for (int64_t b = 0; b < control.dim(0); ++b) {
    const int64_t count = control(b, 0).integer(), bank = control(b, 1).integer();
    if (count >= 0 && count < snapshots && (bank == 0 || bank == 1)) continue;
    return call.Fail(KW_OUT_OF_RANGE,
                     "control[%" PRId64 "] is (%" PRId64 ", %" PRId64
                     "), but must be a count from 0 to %" PRId64 " and a bank, 0 or 1",
                     b, count, bank, snapshots - 1);
  }
  const int64_t base_token = tokens - std::min(tokens, snapshots);
  ForEachHead(net.v, [&](int64_t b, int64_t h) {
    // Where this head's parts lie in a record.
    const int64_t delta = h * net.size, key = (heads + h) * net.size;
    const int64_t decay = 2 * heads * net.size + h;
    net.s.Load(call.input(5), b, h);
    for (int64_t n = 0; n < control(b, 0).integer(); ++n) {
      const auto record = [&](int64_t at) { return records(b, control(b, 1).integer(), n, at); };
      for (int64_t i = 0; i < net.size; ++i) {
        for (int64_t j = 0; j < net.size; ++j) {
          net.s(i, j) = record(decay) * net.s(i, j) + record(delta + i) * record(key + j);
        }
      }
    }
    for (int64_t t = 0; t < tokens; ++t) {
      net.Step(b, t, h, kw::Tensor(), kw::Tensor());
      if (t == base_token) net.s.Store(call.output(1), b, h);
      if (t <= base_token) continue;
      const int64_t n = t - base_token - 1;
      new_records(b, n, decay) = std::exp(net.g(b, t, h, 0));
      for (int64_t i = 0; i < net.size; ++i) {
        new_records(b, n, delta + i) = net.delta[i];
        new_records(b, n, key + i).CopyBits(net.k(b, t, h % net.k.dim(2), i));
      }
    }
  });
  return KW_OK;
}

KEYWAY_KERNELS(kw::Kernel<RwkvWkv6>("rwkv_wkv6"), kw::Kernel<GatedLinearAttn>("gated_linear_attn"),
               kw::Kernel<RwkvWkv7>("rwkv_wkv7"), kw::Kernel<GatedDeltaNet>("gated_delta_net"),
               kw::Kernel<GatedDeltaNetReplay>("gated_delta_net_replay"));

}  // namespace
}  // namespace keyway::reference
