// Steps of optimizers, which change their weights in place.
#include "common/registry.h"
#include "cpu/elementwise/map.h"

namespace keyway::cpu {
namespace {

struct AdamW {
  void operator()(float* w, float* m, float* v, const float* grad) const {
    const auto g = Load(grad);
    const auto mean = hn::MulAdd(Splat(beta1), Load(m), Splat(1 - beta1) * g);
    const auto variance = hn::MulAdd(Splat(beta2), Load(v), Splat(1 - beta2) * g * g);
    const auto step = Splat(lr * c1) * mean / (hn::Sqrt(Splat(c2) * variance) + Splat(eps));
    Store(hn::MulSub(Load(w), Splat(1 - lr * wd), step), w);
    Store(mean, m);
    Store(variance, v);
  }

  float lr, beta1, beta2, eps, wd, c1, c2;
};

void AdamwStep(kw::Call call) {
  const auto param = [&](int i) { return *call.input(4).at<float>(i); };
  const AdamW step = {param(0), param(1), param(2), param(3), param(4), param(5), param(6)};
  StepLoop loop = LoopOf<AdamW, kLanes<float>, float, float, float, const float>(0.8);
  loop.updated = 3;
  RunSteps(call, loop, &step, {call.output(0), call.output(1), call.output(2), call.input(1)});
}

void SgdStep(kw::Call call) {
  const float lr = *call.input(2).at<float>(0), wd = *call.input(2).at<float>(1);
  const auto step = [=](auto w, auto grad) {
    return hn::MulSub(w, Splat(1 - lr * wd), Splat(lr) * grad);
  };
  MapAs<float>(call, step, call.output(), call.output(), call.input(1));
}

KEYWAY_KERNELS(kw::Kernel<AdamwStep>("adamw_step"), kw::Kernel<SgdStep>("sgd_step"));

}  // namespace
}  // namespace keyway::cpu
