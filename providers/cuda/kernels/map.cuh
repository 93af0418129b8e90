// The loop of every elementwise op on f32, f16 and bf16.
#pragma once

#include "cuda/kernels/tile.cuh"

namespace keyway::cuda {

// The output and the inputs as rows along their innermost axis, each cut into stretches.
template <int kOperands>
struct MapLayout {
  // Calls body(stretch, offset of each operand's row), if the thread has any work.
  template <class Body>
  __device__ void Locate(Body body) const {
    if (plain) {
      return body(Stretch(length, blockIdx.x, threadIdx.x, kBlockThreads, true), Offsets{});
    }
    uint64_t number = blockIdx.x * uint64_t{blockDim.y} + threadIdx.y;
    // Working this out again for the store is cheaper than keeping it in registers.
    asm volatile("" : "+l"(number));
    const uint64_t row = number / stretches;
    if (row >= walk.count()) return;
    body(Stretch(length, number - row * stretches, threadIdx.x, blockDim.x), walk[row]);
  }

  using Offsets = typename Walk<kOperands>::Offsets;

  Walk<kOperands> walk;
  Row rows[kOperands];
  int64_t length, stretches;
  // There is one row, which takes whole blocks and lies in runs.
  bool plain;
};

// Which operand is of bool, counting from the output.
constexpr int kNoFlags = -1;

// It bounds the registers. Light functions need many threads to keep memory busy, and one that
// keeps more than its operands says how many tiles that comes to.
template <int kOperands, class Function>
constexpr int LeastBlocks() {
  if constexpr (requires { Function::kTiles; }) return 8 - Function::kTiles;
  return 8 - kOperands;
}

template <int kFlags, int kOperands, class Function>
__global__ void __launch_bounds__(kBlockThreads, LeastBlocks<kOperands, Function>())
    MapKernel(const __grid_constant__ MapLayout<kOperands> layout, const Function function) {
  Tile x[kOperands] = {};
  layout.Locate([&](const Stretch& stretch, const auto& at) {
    Unrolled<kOperands - 1>([&](int input) {
      const int i = input + 1;
      const Row row = layout.rows[i] + at[i];
      x[i] = i == kFlags ? row.LoadFlags(stretch) : row.Load(stretch);
    });
  });
  if constexpr (kOperands == 2) x[0] = function(x[1]);
  if constexpr (kOperands == 3) x[0] = function(x[1], x[2]);
  if constexpr (kOperands == 4) x[0] = function(x[1], x[2], x[3]);
  layout.Locate([&](const Stretch& stretch, const auto& at) {
    const Row row = layout.rows[0] + at[0];
    kFlags == 0 ? row.StoreFlags(stretch, x[0]) : row.Store(stretch, x[0]);
  });
}

constexpr bool IsTiled(kw_dtype dtype) {
  return dtype == KW_F32 || dtype == KW_F16 || dtype == KW_BF16;
}

// y = function(inputs...), where the function takes and gives tiles.
template <int kFlags = kNoFlags, class Function, class... Inputs>
void MapOver(kw::Call call, const Function& function, const View& y, const Inputs&... inputs) {
  MapLayout<1 + sizeof...(Inputs)> layout{WalkOver(y, inputs...)};
  if (layout.walk.count() == 0) return;
  const auto inner = layout.walk.Pop();
  const int lanes = LanesFor(inner.length, kBlockThreads), teams = kBlockThreads / lanes;
  layout.length = inner.length;
  layout.stretches = CeilDiv(inner.length, lanes * kPerLane);
  layout.plain = layout.walk.rank() == 0 && lanes == kBlockThreads;
  int i = 0;
  for (const View* operand : {&y, &inputs...}) {
    View row(operand->data, operand->dtype, {inner.length});
    row.strides[0] = inner.strides[i];
    layout.rows[i++] = row;
    layout.plain &= InRuns(row);
  }
  MapKernel<kFlags><<<Blocks(CeilDiv(layout.walk.count() * layout.stretches, teams)),
                      dim3(lanes, teams), 0, StreamOf(call)>>>(layout, function);
}

}  // namespace keyway::cuda
