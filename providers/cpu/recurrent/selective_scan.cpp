// selective_scan and ssm_scan. The first is the second with heads of one channel, in one group.
//
// A slab's "head" is a group here, and its values are the channels of all the heads in that group,
// since they share b and c. So small heads fill the lanes as well as large ones.
#include <algorithm>

#include "common/registry.h"
#include "cpu/recurrent/slab.h"
#include "cpu/simd/math.h"
#include "cpu/simd/run.h"

namespace keyway::cpu::recurrent {
namespace {

template <class T>
struct SelectiveScratch {
  SelectiveScratch(kw::Call call, kw::Workspace& workspace)
      : keys(call.output(1).dim(-1)),
        buffers(keys, workspace),
        rates(workspace.TakePerWorker<T>(keys * Slab<T>::kWidth)) {}

  int64_t keys;
  SlabBuffers<T> buffers;
  kw::PerWorker<T> rates;
};

template <class T>
struct Mamba {
  // Token t. `rates` holds the slab's part of a, from the first token on.
  void Step(const Slab<T>& slab, T* rates, int64_t t) const {
    const int64_t channel = slab.head * shape.values;
    const auto channels_of = [&](kw::Tensor tensor) {
      return tensor.at(slab.batch, t) + channel * KW_BLOCK_BYTES(tensor.dtype());
    };
    const int64_t rate_count = std::min(a.dim(1), shape.keys);
    for (int64_t n = 0; t == 0 && n < rate_count; ++n) {
      Spread(slab, a.dtype(), a.at(0, n), a.stride(0)).CopyTo(rates + n * Slab<T>::kWidth);
    }
    const int64_t group = b.rank() == 4 ? slab.head : 0;
    const T* const in = slab.Keys(0, b.dtype(), b.at(slab.batch, t, group));
    const T* const out = slab.Keys(1, c.dtype(), c.at(slab.batch, t, group));
    Lanes<T> step = Spread(slab, dt.dtype(), dt.at(slab.batch, t), dt.stride(2));
    if (softplus) step = step.Map([](Vec<T> v) { return Softplus(v); });
    const Lanes<T> input = step * slab.Values(x.dtype(), channels_of(x));

    const auto decay_of = [&](int64_t n) KEYWAY_INLINE {
      const Lanes<T> exponent = step * Lanes<T>(rates + n * Slab<T>::kWidth);
      return exponent.Map([](Vec<T> v) KEYWAY_INLINE { return Exp(v); });
    };
    Lanes<T> sum = T{0};
    const auto update = [&](int64_t n, Lanes<T>& s, const Lanes<T>& decay) KEYWAY_INLINE {
      s = MulAdd(s, decay, input * in[n]);
      sum = MulAdd(s, out[n], sum);
    };
    if (rate_count == 1) {
      const Lanes<T> decay = decay_of(0);
      slab.ForKeys([&](int64_t n, Lanes<T>& s) KEYWAY_INLINE { update(n, s, decay); });
    } else {
      slab.ForKeys([&](int64_t n, Lanes<T>& s) KEYWAY_INLINE { update(n, s, decay_of(n)); });
    }
    slab.StoreValues(sum, y.dtype(), channels_of(y));
  }

  // From a run with a number for each head, the number for each of the slab's channels.
  Lanes<T> Spread(const Slab<T>& slab, kw_dtype dtype, const std::byte* heads,
                  int64_t stride) const {
    const int64_t channel = slab.head * shape.values + slab.first;
    T lanes[Slab<T>::kWidth];
    Lanes<T>(T{0}).CopyTo(lanes);
    if (head_size == 1) {
      Widen(dtype, heads + channel * stride, stride, lanes, slab.width);
      return Lanes<T>(lanes);
    }
    for (int64_t head = channel / head_size, lane = 0; lane < slab.width; ++head) {
      const int64_t end = std::min((head + 1) * head_size - channel, slab.width);
      SetAll(lanes + lane, end - lane, static_cast<T>(kw::Load(dtype, heads + head * stride)));
      lane = end;
    }
    return Lanes<T>(lanes);
  }

  // A group's state, as [N, channels], in a dense tensor that ends in N.
  template <class... Index>
  Matrix StateOf(const Slab<T>& slab, kw::Tensor states, Index... index) const {
    const int64_t size = KW_BLOCK_BYTES(states.dtype());
    const Matrix all{states.at(index...), states.dtype(), size, shape.keys * size};
    return all.From(0, slab.head * shape.values);
  }

  kw::Tensor x, dt, a, b, c, y;
  Shape shape;
  int64_t head_size;
  bool softplus;
};

template <class T>
void SelectiveScan(kw::Call call, const SelectiveScratch<T>& scratch) {
  const kw::Tensor u = call.input(0);
  const Mamba<T> mamba{.x = u,
                       .dt = call.input(1),
                       .a = call.input(2),
                       .b = call.input(3),
                       .c = call.input(4),
                       .y = call.output(),
                       .shape = {u.dim(0), u.dim(1), 1, scratch.keys, u.dim(2)},
                       .head_size = 1,
                       .softplus = call.attr(0).flag()};
  ForEachSlab(call, mamba.shape, scratch.buffers, [&](const Slab<T>& slab) {
    slab.ClearState();
    for (int64_t t = 0; t < u.dim(1); ++t) mamba.Step(slab, scratch.rates[slab.worker], t);
    slab.StoreState(mamba.StateOf(slab, call.output(1), slab.batch));
  });
}

kw_status SsmScan(kw::Call call, const SelectiveScratch<float>& scratch) {
  const kw::Tensor states = call.input(0), x = call.input(1), ids = call.input(6);
  const kw::Tensor snapshots = call.output(1);
  if (const kw_status status = CheckRows(call, "ids", ids, states); status != KW_OK) return status;
  const int64_t groups = call.input(4).dim(2);
  const Mamba<float> mamba{
      .x = x,
      .dt = call.input(2),
      .a = call.input(3),
      .b = call.input(4),
      .c = call.input(5),
      .y = call.output(),
      .shape = {x.dim(0), x.dim(1), groups, scratch.keys, x.dim(2) / groups * x.dim(3)},
      .head_size = x.dim(3),
      .softplus = true};
  ForEachSlab(call, mamba.shape, scratch.buffers, [&](const Slab<float>& slab) {
    slab.LoadState(mamba.StateOf(slab, states, StateRow(ids, slab.batch)));
    for (int64_t t = 0, left = x.dim(1) - 1; left >= 0; ++t, --left) {
      mamba.Step(slab, scratch.rates[slab.worker], t);
      if (left < snapshots.dim(0))
        slab.StoreState(mamba.StateOf(slab, snapshots, left, slab.batch));
    }
  });
  return KW_OK;
}

KEYWAY_KERNELS(kw::Kernel<SelectiveScan<float>>("selective_scan"),
               kw::Kernel<SelectiveScan<double>>("selective_scan_f64"),
               kw::Kernel<SsmScan>("ssm_scan"));

}  // namespace
}  // namespace keyway::cpu::recurrent
