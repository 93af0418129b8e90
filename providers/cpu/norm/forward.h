// rms_norm, layer_norm, group_norm and l2_norm, which differ only in how they measure a row.
#pragma once

#include <algorithm>

#include "cpu/norm/standardizer.h"
#include "cpu/reduce/fold.h"

namespace keyway::cpu::reduction {

constexpr double kNormNanoseconds = 0.25;

// `weight` and `bias` may be null.
template <class S>
HWY_NOINLINE void NormalizeRows(Rows<const S> x, Rows<S> y, Norm norm, double eps, const S* weight,
                                const S* bias) {
  Standardizer<Compute<S>> standardizers[kBatchRows];
  Measure(x, norm, eps, standardizers);
  for (int64_t r = 0; r < x.count; ++r) {
    Sweep<S>(x.length, [=, standardize = standardizers[r]](int64_t i, auto part) KEYWAY_INLINE {
      x.PrefetchNext(r, i);
      Vec<S> v = standardize(Load(x[r] + i, part));
      if (weight) v *= Load(weight + i, part);
      if (bias) v += Load(bias + i, part);
      Store(v, y[r] + i, part);
    });
  }
}

template <Norm kNorm>
void RowNorm(kw::Call call) {
  const kw::Tensor x = call.input(0);
  const kw::Tensor weight = kNorm == Norm::kL2 ? kw::Tensor() : call.input(1);
  const kw::Tensor bias = kNorm == Norm::kL2 ? kw::Tensor() : call.input(2);
  const double eps = call.attr(0).real();
  ForAllBatches(call, Loop::OverRows({call.output(), x}), x.dim(-1), kNormNanoseconds,
                [&](const Batch& batch, int) {
                  DispatchFloat(x.dtype(), [&]<class S>() {
                    NormalizeRows(batch.rows<const S>(1), batch.rows<S>(0), kNorm, eps,
                                  weight.data<S>(), bias.data<S>());
                  });
                });
}

inline void GroupNorm(kw::Call call) {
  const kw::Tensor x = call.input(0), y = call.output();
  const int64_t area = x.dim(2) * x.dim(3), image = x.dim(1) * area;
  const int64_t group = CeilDiv(x.dim(1), std::min(x.dim(1), call.attr(0).integer())) * area,
                groups = CeilDiv(image, group);
  call.ForRanges(
      x.dim(0) * groups, RowGrain(group, kNormNanoseconds), [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t within = i % groups * group, first = i / groups * image + within;
          const int64_t n = std::min(group, image - within);
          DispatchFloat(x.dtype(), [&]<class S>() {
            NormalizeRows<S>({x.data<S>() + first, n, 1, n}, {y.data<S>() + first, n, 1, n},
                             Norm::kLayer, call.attr(1).real(), nullptr, nullptr);
          });
        }
      });
}

}  // namespace keyway::cpu::reduction
