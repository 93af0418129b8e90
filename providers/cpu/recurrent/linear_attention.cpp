// RWKV, gated linear attention and the gated delta rule, each as a formula on a slab.
#include <algorithm>
#include <cinttypes>
#include <cmath>

#include "common/registry.h"
#include "cpu/recurrent/slab.h"
#include "cpu/simd/math.h"
#include "cpu/simd/run.h"

namespace keyway::cpu::recurrent {
namespace {

using Row = Lanes<float>;

struct StateScratch {
  StateScratch(kw::Call call, kw::Workspace& workspace)
      : y(call.output()),
        shape{y.dim(0), y.dim(1), y.dim(2), y.dim(3), y.dim(3)},
        buffers(shape.keys, workspace) {}

  kw::Tensor y;
  Shape shape;
  SlabBuffers<float> buffers;
};

enum class StateOrder { kKeyValue, kValueKey };

// From the state in `initial` to the second output, with y = step(slab, t) for each token.
template <class Step>
void Scan(kw::Call call, const StateScratch& scratch, kw::Tensor initial, StateOrder order,
          Step step) {
  ForEachSlab(call, scratch.shape, scratch.buffers, [&](const Slab<float>& slab) {
    const auto state_in = [&](kw::Tensor states) {
      const Matrix state = MatrixOf(states, slab.batch, slab.head);
      return order == StateOrder::kKeyValue ? state : state.Transposed();
    };
    slab.LoadState(state_in(initial));
    for (int64_t t = 0; t < scratch.shape.tokens; ++t)
      slab.StoreValues(step(slab, t), scratch.y, t);
    slab.StoreState(state_in(call.output(1)));
  });
}

void RwkvWkv6(kw::Call call, const StateScratch& scratch) {
  const auto step = [=](const Slab<float>& slab, int64_t t) KEYWAY_INLINE {
    const float* k = slab.Keys(0, call.input(0), t);
    const float* r = slab.Keys(1, call.input(2), t);
    const float* w = slab.Keys(2, call.input(3), t);
    const float* u = slab.Keys(3, call.input(4).dtype(), call.input(4).at(slab.head));
    Vec<float> bonus = Splat(0.0F);
    Sweep<float>(slab.keys, [&](int64_t i, auto part) KEYWAY_INLINE {
      bonus = hn::MulAdd(Load(r + i, part) * Load(u + i, part), Load(k + i, part), bonus);
    });
    const Row v = slab.Values(call.input(1), t);
    Row y = v * SumOf(bonus);
    slab.ForKeys([&](int64_t i, Row& s) KEYWAY_INLINE {
      y = MulAdd(s, r[i], y);
      s = MulAdd(s, w[i], v * k[i]);
    });
    return y;
  };
  Scan(call, scratch, call.input(5), StateOrder::kKeyValue, step);
}

void GatedLinearAttn(kw::Call call, const StateScratch& scratch) {
  const auto step = [=](const Slab<float>& slab, int64_t t) KEYWAY_INLINE {
    const float* q = slab.Keys(0, call.input(0), t);
    const float* k = slab.Keys(1, call.input(1), t);
    const float* g = slab.Keys(2, call.input(3), t);
    const Row v = slab.Values(call.input(2), t);
    Row y = 0.0F;
    slab.ForKeys([&](int64_t i, Row& s) KEYWAY_INLINE {
      s = MulAdd(s, g[i], v * k[i]);
      y = MulAdd(s, q[i], y);
    });
    return y * static_cast<float>(call.attr(0).real());
  };
  Scan(call, scratch, call.input(4), StateOrder::kKeyValue, step);
}

void RwkvWkv7(kw::Call call, const StateScratch& scratch) {
  const auto step = [=](const Slab<float>& slab, int64_t t) KEYWAY_INLINE {
    const float* r = slab.Keys(0, call.input(0), t);
    const float* w = slab.Keys(1, call.input(1), t);
    const float* k = slab.Keys(2, call.input(2), t);
    const float* a = slab.Keys(3, call.input(4), t);
    const float* b = slab.Keys(4, call.input(5), t);
    const Row v = slab.Values(call.input(3), t);
    Row recalled = 0.0F, y = 0.0F;
    slab.ForKeys([&](int64_t j, const Row& s)
                     KEYWAY_INLINE { recalled = MulAdd(s, a[j], recalled); });
    slab.ForKeys([&](int64_t j, Row& s) KEYWAY_INLINE {
      s = MulAdd(s, w[j], MulAdd(recalled, b[j], v * k[j]));
      y = MulAdd(s, r[j], y);
    });
    return y;
  };
  Scan(call, scratch, call.input(6), StateOrder::kValueKey, step);
}

// One token of the gated delta rule. Its two ops begin with the same operands.
class DeltaRule {
 public:
  // What a step did to the state: S = decay * S + outer(delta, k).
  struct Change {
    Row delta;
    const float* k;
    const float* decay;
  };

  explicit DeltaRule(kw::Call call, kw::Tensor gate_bias = {}, kw::Tensor gate_scale = {})
      : call_(call), gate_bias_(gate_bias), gate_scale_(gate_scale) {}

  Change Step(const Slab<float>& slab, int64_t t) const {
    const kw::Tensor queries = call_.input(0), keys = call_.input(1);
    const int64_t key_head = slab.head % keys.dim(2);
    const float* q = slab.Keys(0, queries.dtype(), queries.at(slab.batch, t, key_head));
    const float* k = slab.Keys(1, keys.dtype(), keys.at(slab.batch, t, key_head));
    const float* decay = Decay(slab, t);
    float beta = ElementAt<float>(call_.input(4), slab.batch, t, slab.head);
    if (gated()) beta = hn::GetLane(Sigmoid(Splat(beta)));
    const Row v = slab.Values(call_.input(2), t);

    Row recalled = 0.0F, y = 0.0F;
    slab.ForKeys([&](int64_t j, const Row& s)
                     KEYWAY_INLINE { recalled = MulAdd(s * decay[j], k[j], recalled); });
    const Row delta = (v - recalled) * beta;
    slab.ForKeys([&](int64_t j, Row& s) KEYWAY_INLINE {
      s = MulAdd(delta, k[j], s * decay[j]);
      y = MulAdd(s, q[j], y);
    });
    slab.StoreValues(y * (1 / std::sqrt(static_cast<float>(slab.keys))), call_.output(), t);
    return {delta, k, decay};
  }

 private:
  bool gated() const { return gate_bias_ || gate_scale_; }

  const float* Decay(const Slab<float>& slab, int64_t t) const {
    const kw::Tensor g = call_.input(3);
    float* const decay = slab.KeyRow(2);
    Widen(g.dtype(), g.at(slab.batch, t, slab.head), decay, g.dim(3));
    const float bias = gate_bias_ ? ElementAt<float>(gate_bias_, slab.head) : 0;
    const float scale = gate_scale_ ? ElementAt<float>(gate_scale_, slab.head) : -1;
    Sweep<float>(g.dim(3), [&](int64_t j, auto part) {
      const Vec<float> gate = Load(decay + j, part);
      Store(Exp(gated() ? Splat(scale) * Softplus(gate + Splat(bias)) : gate), decay + j, part);
    });
    if (g.dim(3) == 1) SetAll(decay, slab.keys, decay[0]);
    return decay;
  }

  kw::Call call_;
  kw::Tensor gate_bias_, gate_scale_;
};

kw_status GatedDeltaNet(kw::Call call, const StateScratch& scratch) {
  const kw::Tensor states = call.input(5), rows = call.input(6), snapshots = call.output(1);
  if (const kw_status status = CheckRows(call, "rows", rows, states); status != KW_OK)
    return status;
  const DeltaRule rule(call, call.input(7), call.input(8));
  ForEachSlab(call, scratch.shape, scratch.buffers, [&](const Slab<float>& slab) {
    slab.LoadState(MatrixOf(states, StateRow(rows, slab.batch), slab.head).Transposed());
    for (int64_t t = 0, left = scratch.shape.tokens - 1; left >= 0; ++t, --left) {
      rule.Step(slab, t);
      if (left >= snapshots.dim(0)) continue;
      slab.StoreState(MatrixOf(snapshots, left, slab.batch, slab.head).Transposed());
    }
  });
  return KW_OK;
}

kw_status GatedDeltaNetReplay(kw::Call call, const StateScratch& scratch) {
  const kw::Tensor records = call.input(6), control = call.input(7), new_records = call.output(2);
  const Shape& shape = scratch.shape;
  const int64_t snapshots = call.attr(0).integer();
  const auto count_of = [&](int64_t b) {
    return kw::LoadInteger(control.dtype(), control.at(b, 0));
  };
  const auto bank_of = [&](int64_t b) {
    return kw::LoadInteger(control.dtype(), control.at(b, 1));
  };
  for (int64_t b = 0; b < shape.batch; ++b) {
    if (count_of(b) >= 0 && count_of(b) < snapshots && (bank_of(b) == 0 || bank_of(b) == 1))
      continue;
    return call.Fail(KW_OUT_OF_RANGE,
                     "control[%" PRId64 "] is (%" PRId64 ", %" PRId64
                     "), but must be a count from 0 to %" PRId64 " and a bank, 0 or 1",
                     b, count_of(b), bank_of(b), snapshots - 1);
  }

  const DeltaRule rule(call);
  const kw_dtype dtype = records.dtype();
  const int64_t base_token = shape.tokens - std::min(shape.tokens, snapshots);
  ForEachSlab(call, shape, scratch.buffers, [&](const Slab<float>& slab) {
    const int64_t b = slab.batch, h = slab.head;
    // Where this head's parts lie in a record.
    const int64_t delta_at = h * shape.keys, key_at = (shape.heads + h) * shape.keys;
    const int64_t decay_at = 2 * shape.heads * shape.keys + h;
    slab.LoadState(MatrixOf(call.input(5), b, h).Transposed());
    for (int64_t n = 0; n < count_of(b); ++n) {
      const float* k = slab.Keys(0, dtype, records.at(b, bank_of(b), n, key_at));
      const float decay = ElementAt<float>(records, b, bank_of(b), n, decay_at);
      const Row delta = slab.Values(dtype, records.at(b, bank_of(b), n, delta_at));
      slab.ForKeys([&](int64_t j, Row& s) KEYWAY_INLINE { s = MulAdd(delta, k[j], s * decay); });
    }
    for (int64_t t = 0; t < shape.tokens; ++t) {
      const DeltaRule::Change change = rule.Step(slab, t);
      if (t == base_token) slab.StoreState(MatrixOf(call.output(1), b, h).Transposed());
      if (t <= base_token) continue;
      const int64_t n = t - base_token - 1;
      slab.StoreValues(change.delta, dtype, new_records.at(b, n, delta_at));
      if (slab.first > 0) continue;
      Narrow(change.k, dtype, new_records.at(b, n, key_at), shape.keys);
      Narrow(change.decay, dtype, new_records.at(b, n, decay_at), 1);
    }
  });
  return KW_OK;
}

KEYWAY_KERNELS(kw::Kernel<RwkvWkv6>("rwkv_wkv6"), kw::Kernel<GatedLinearAttn>("gated_linear_attn"),
               kw::Kernel<RwkvWkv7>("rwkv_wkv7"), kw::Kernel<GatedDeltaNet>("gated_delta_net"),
               kw::Kernel<GatedDeltaNetReplay>("gated_delta_net_replay"));

}  // namespace
}  // namespace keyway::cpu::recurrent
