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

// Each warp takes a stretch of one query's n by n grid. Position is wide enough for a grid.
template <class Position>
__global__ void __launch_bounds__(kBlockThreads, 6)
    AddRelPosKernel(Type type, std::byte* y, std::byte* x, const std::byte* pw, const std::byte* ph,
                    Position n, Position stretches, Position warps, bool in_runs) {
  const Position warp = blockIdx.x * Position{kBlockThreads / kWarp} + threadIdx.x / kWarp;
  if (warp >= warps) return;
  const int64_t query = warp / stretches, area = n * n;
  const auto add = [&](Type known, int size, bool plain) {
    const Stretch stretch(area, warp % stretches, threadIdx.x % kWarp, kWarp, plain);
    const Row from(x + query * area * size, size, known), to(y + query * area * size, size, known);
    const std::byte *const columns = pw + query * n * size, *const lines = ph + query * n * size;
    Tile tile = from.Load(stretch);
    Position i = 0;
    size_t j = 0;
    Unrolled<kPerLane>([&](int k) {
      if (k % 4 == 0) {
        const Position at = stretch.Has(k) ? stretch.first + stretch.Offset(k) : 0;
        i = at / n, j = at - i * n;
      } else if (++j == n && !plain) {
        j = 0, i = min(i + 1, n - 1);
      }
      tile.values[k] = tile[k] + LoadFloat(known, lines + size_t{i} * size) +
                       LoadFloat(known, columns + j * size);
    });
    to.Store(stretch, tile);
  };
  if (!in_runs) return add(type, type == Type::kF32 ? 4 : 2, false);
  if (type == Type::kF32) return add(Type::kF32, 4, true);
  type == Type::kF16 ? add(Type::kF16, 2, true) : add(Type::kBf16, 2, true);
}

void AddRelPos(kw::Call call) {
  const View x = call.input(0), y = call.output();
  if (y.numel() == 0) return;
  const int64_t n = call.input(1).dim(2), stretches = CeilDiv(n * n, kWarp * kPerLane);
  const int64_t warps = x.dims[0] * x.dims[1] * stretches;
  const auto launch = [&](auto kernel) {
    kernel<<<Blocks(CeilDiv(warps, kBlockThreads / kWarp)), kBlockThreads, 0, StreamOf(call)>>>(
        TypeOf(x.dtype), y.data, x.data, call.input(1).data(), call.input(2).data(), n, stretches,
        warps, n % 4 == 0 && InRuns(x) && InRuns(y));
  };
  std::max(n * n, warps) <= INT32_MAX ? launch(AddRelPosKernel<uint32_t>)
                                      : launch(AddRelPosKernel<uint64_t>);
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
