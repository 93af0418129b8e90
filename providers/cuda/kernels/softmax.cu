// Softmax along the last axis, its relatives and their gradients.
#include "cuda/kernels/team.cuh"

namespace keyway::cuda {
namespace {

void SoftmaxOf(kw::Call call, bool log) {
  const RowSet rows(call.output(), call.input(0));
  ForEachRowOf<RowBounds{512, 3}>(
      call, {call.output(), call.input(0)}, [=] __device__(Team & team) {
        const auto operands = rows[team.row()];
        HeldRow x(operands[1]);
        const Distribution softmax(team, x);
        team.Sweep([&](const Stretch& stretch) {
          const Tile& logits = x(stretch);
          operands[0].Store(stretch,
                            log ? Map([&](float v) { return softmax.LogProbability(v); }, logits)
                                : Map([&](float v) { return softmax.Probability(v); }, logits));
        });
      });
}

void SoftmaxBackwardOf(kw::Call call, bool log) {
  const RowSet rows(call.output(), call.input(0), call.input(1));
  ForEachRow(call, rows.count(), call.output().dim(-1), [=] __device__(Team & team) {
    const auto operands = rows[team.row()];
    HeldRow y(operands[1]), dy(operands[2]);
    float total = 0;
    team.Sweep([&](const Stretch& stretch) {
      const Tile &outputs = y(stretch), &gradients = dy(stretch);
      total += log ? gradients.Sum() : gradients.Dot(outputs);
    });
    total = team.Sum(total);
    team.Sweep([&](const Stretch& stretch) {
      const auto gradient = [&](float p, float g) {
        return log ? g - expf(p) * total : p * (g - total);
      };
      operands[0].Store(stretch, Map(gradient, y(stretch), dy(stretch)));
    });
  });
}

template <bool kLog>
void Softmax(kw::Call call) {
  SoftmaxOf(call, kLog);
}

template <bool kLog>
void SoftmaxBackward(kw::Call call) {
  SoftmaxBackwardOf(call, kLog);
}

void MaskedSoftmax(kw::Call call) {
  const View x = call.input(0), mask = call.input(1), y = call.output();
  const Strides mask_strides = mask.Broadcast(4);
  // The batch and the heads each split into the repeats of the mask, and the mask's own.
  Walk<4> walk;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t own = axis + mask.rank >= 4 ? mask.dims[axis + mask.rank - 4] : 1;
    const int64_t head = axis == 1;
    walk.Push({x.dims[axis] / own, {own * y.strides[axis], own * x.strides[axis], 0, own * head}});
    walk.Push({own, {y.strides[axis], x.strides[axis], mask_strides[axis], head}});
  }
  const Row results = y, scores = x, biases = mask, sinks = View(call.input(2));
  const float scale = call.attr(0).real();
  const double max_bias = call.attr(1).real(), p = std::bit_floor<uint64_t>(x.dims[1]);

  ForEachRow(call, walk.count(), x.dims[3], [=] __device__(Team & team) {
    const auto at = walk[team.row()];
    const int64_t head = at[3];
    const float slope =
        max_bias == 0 ? 1 : exp2(-max_bias * (head < p ? head + 1 : head - p + 0.5) / p);
    HeldTile logits([&](const Stretch& stretch) {
      const Tile bias = biases ? (biases + at[2]).Load(stretch) : Tile{};
      return Map([&](float v, float b) { return scale * v + slope * b; },
                 (scores + at[1]).Load(stretch), bias);
    });
    const Distribution softmax(team, logits, sinks ? sinks[head] : -INFINITY);
    team.Sweep([&](const Stretch& stretch) {
      const auto weight = [&](float v) {
        return softmax.all_masked() ? 0 : softmax.Probability(v);
      };
      (results + at[0]).Store(stretch, Map(weight, logits(stretch)));
    });
  });
}

KEYWAY_KERNELS(Kernel<Softmax<false>>("softmax"), Kernel<Softmax<true>>("log_softmax"),
               Kernel<SoftmaxBackward<false>>("softmax_backward"),
               Kernel<SoftmaxBackward<true>>("log_softmax_backward"),
               Kernel<MaskedSoftmax>("masked_softmax"));

}  // namespace
}  // namespace keyway::cuda
