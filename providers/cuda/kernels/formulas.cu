// Elementwise ops with operands of their own kind: ranges, embeddings and the steps of optimizers.
#include "cuda/kernels/functions.cuh"
#include "cuda/kernels/map.cuh"

namespace keyway::cuda {
namespace {

void Arange(kw::Call call) {
  float* const y = call.output().data<float>();
  const double start = call.attr(0).real(), step = call.attr(2).real();
  ForEach(call, call.output().numel(), [=] __device__(int64_t i) { y[i] = start + i * step; });
}

void TimestepEmbedding(kw::Call call) {
  const Row t = View(call.input(0)), y = View(call.output());
  const int64_t dim = call.output().dim(1), half = dim / 2, pitch = call.output().stride(0);
  const double decay = -std::log2(call.attr(1).real()) / static_cast<double>(half);
  ForEach(call, call.output().numel(), [=] __device__(int64_t i) {
    const int64_t row = i / dim, j = i % dim;
    float value = 0;
    if (j < 2 * half) {
      const float2 rotation = Rotation(t[row] * exp2(decay * (j % half)));
      value = j < half ? rotation.x : rotation.y;
    }
    (y + row * pitch).Set(j, value);
  });
}

struct SumOfThree {
  __device__ Tile operator()(const Tile& x, const Tile& y, const Tile& z) const {
    return Map([](float a, float b, float c) { return a + b + c; }, x, y, z);
  }
};

void AddRelPos(kw::Call call) {
  const kw::Tensor x = call.input(0), pw = call.input(1), ph = call.input(2);
  const int64_t queries = x.dim(0) * x.dim(1), n = pw.dim(2);
  const auto grids = [&](kw::Tensor tensor, int64_t height, int64_t width) {
    return View(tensor.data(), x.dtype(), {queries, height, width});
  };
  MapOver(call, SumOfThree{}, grids(call.output(), n, n), grids(x, n, n), grids(ph, n, 1),
          grids(pw, 1, n));
}

void AdamwStep(kw::Call call) {
  float *const w = call.output(0).data<float>(), *const m = call.output(1).data<float>();
  float* const v = call.output(2).data<float>();
  const float *const grad = call.input(1).data<float>(), *const p = call.input(4).data<float>();
  ForEach(call, call.output().numel(), [=] __device__(int64_t i) {
    const float lr = p[0], beta1 = p[1], beta2 = p[2], eps = p[3], wd = p[4], c1 = p[5], c2 = p[6];
    const float g = grad[i], mean = beta1 * m[i] + (1 - beta1) * g;
    const float variance = beta2 * v[i] + (1 - beta2) * g * g;
    w[i] = w[i] * (1 - lr * wd) - lr * c1 * mean / (sqrtf(c2 * variance) + eps);
    m[i] = mean;
    v[i] = variance;
  });
}

void SgdStep(kw::Call call) {
  float* const w = call.output().data<float>();
  const float *const grad = call.input(1).data<float>(), *const p = call.input(2).data<float>();
  ForEach(call, call.output().numel(), [=] __device__(int64_t i) {
    const float lr = p[0], wd = p[1];
    w[i] = w[i] * (1 - lr * wd) - lr * grad[i];
  });
}

KEYWAY_KERNELS(Kernel<Arange>("arange"), Kernel<TimestepEmbedding>("timestep_embedding"),
               Kernel<AddRelPos>("add_rel_pos"), Kernel<AdamwStep>("adamw_step"),
               Kernel<SgdStep>("sgd_step"));

}  // namespace
}  // namespace keyway::cuda
