// Elementwise ops with operands of their own kind: ranges, embeddings and the steps of optimizers.
#include "cuda/kernels/functions.cuh"
#include "cuda/kernels/tile.cuh"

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

void AddRelPos(kw::Call call) {
  const View x = call.input(0), y = call.output();
  const int64_t n = call.input(1).dim(2), size = x.item_size();
  const Type type = TypeOf(x.dtype);
  std::byte *const from = x.data, *const to = y.data;
  std::byte *const pw = call.input(1).data(), *const ph = call.input(2).data();
  ForEach(call, y.numel(), [=] __device__(int64_t i) {
    const int64_t line = i / n;
    const float sum = LoadFloat(type, from + i * size) + LoadFloat(type, ph + line * size) +
                      LoadFloat(type, pw + (line / n * n + i % n) * size);
    StoreFloat(type, to + i * size, sum);
  });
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
