// Cross-entropy, straight from the logits, and its gradients. No probability is ever stored.
#include "cuda/kernels/team.cuh"

namespace keyway::cuda {
namespace {

// With this many lanes, a vocabulary's second pass still finds the row in the L1 cache.
constexpr RowBounds kLongRows{1024};

enum class LossReduction { kMean, kSum, kNone };

// Soft cross-entropy has none, and ignores no row.
struct Targets {
  Targets() = default;
  explicit Targets(kw::Call call)
      : data(call.input(1).data()),
        type(TypeOf(call.input(1).dtype())),
        size(KW_BLOCK_BYTES(call.input(1).dtype())),
        ignore_index(call.attr(1).integer()) {}

  __device__ int64_t operator[](int64_t row) const { return LoadIndex(type, data + row * size); }
  __device__ bool Ignores(int64_t row) const { return size > 0 && (*this)[row] == ignore_index; }

  const std::byte* data = nullptr;
  Type type{};
  int64_t size = 0, ignore_index = 0;
};

// Writes the sum of the losses, their mean over the rows that count, or with no losses the
// reciprocal of that count.
void Summarize(kw::Call call, float* result, const float* losses, int64_t rows,
               const Targets& targets, bool mean) {
  ForEachRow<kLongRows>(call, 1, rows * kPerLane, [=] __device__(Team & team) {
    double2 sums{};
#pragma unroll 4
    for (int64_t row = threadIdx.x; row < rows; row += blockDim.x) {
      sums = {sums.x + (losses != nullptr ? losses[row] : 0), sums.y + !targets.Ignores(row)};
    }
    sums = team.Reduce(sums, double2{}, [](double2 a, double2 b) {
      return double2{a.x + b.x, a.y + b.y};
    });
    if (team.leads()) *result = (losses != nullptr ? sums.x : 1) / (mean ? sums.y : 1);
  });
}

struct RowLosses {
  RowLosses(kw::Call call, kw::Workspace& workspace)
      : rows(View(call.input(0)).Rows().numel()), values(workspace.Take<float>(rows + 1)) {}

  int64_t rows;
  float* values;
};

// The rows of a contiguous tensor.
struct Lines {
  explicit Lines(kw::Tensor x)
      : data(x.data()),
        type(TypeOf(x.dtype())),
        size(KW_BLOCK_BYTES(x.dtype())),
        pitch(x.dim(-1) * size) {}

  __device__ Row operator[](int64_t row) const { return {data + row * pitch, size, type}; }

  std::byte* data;
  Type type;
  int64_t size, pitch;
};

void CrossEntropy(kw::Call call, const RowLosses& scratch) {
  const Lines logits(call.input(0));
  const Targets targets(call);
  const auto reduction = call.attr(0).choice<LossReduction>();
  float* const result = call.output().data<float>();
  float* const losses = reduction == LossReduction::kNone ? result : scratch.values;
  kw_status* const error = ErrorWord(call);
  if (error == nullptr) return;
  ForEachRow<kLongRows>(call, scratch.rows, call.input(0).dim(-1), [=] __device__(Team & team) {
    const int64_t row = team.row(), target = targets[row];
    float loss = 0;
    if (!targets.Ignores(row) && InRange(target, team.length() - 1, error)) {
      const float chosen = logits[row][target];
      loss = -Distribution(team, logits[row]).LogProbability(chosen);
    }
    if (team.leads()) losses[row] = loss;
  });
  if (losses == result) return;
  Summarize(call, result, losses, scratch.rows, targets, reduction == LossReduction::kMean);
}

struct RowShare {
  RowShare(kw::Call, kw::Workspace& workspace) : value(workspace.Take<float>(1)) {}

  float* value;
};

void CrossEntropyBackward(kw::Call call, const RowShare& scratch) {
  const Lines logits(call.input(0)), gradients(call.output());
  const Targets targets(call);
  const auto reduction = call.attr(0).choice<LossReduction>();
  const int64_t rows = call.input(1).numel();
  const float* const dloss = call.input(2).data<float>();
  float* const share = reduction == LossReduction::kMean ? scratch.value : nullptr;
  kw_status* const error = ErrorWord(call);
  if (error == nullptr) return;
  if (share != nullptr) Summarize(call, share, nullptr, rows, targets, true);
  ForEachRow<kLongRows>(call, rows, call.input(0).dim(-1), [=] __device__(Team & team) {
    const int64_t row = team.row(), target = targets[row];
    const bool counts = !targets.Ignores(row) && InRange(target, team.length() - 1, error);
    const float factor =
        dloss[reduction == LossReduction::kNone ? row : 0] * (share != nullptr ? *share : 1);
    HeldRow x(logits[row]);
    const Distribution softmax(team, x);
    team.Sweep([&](const Stretch& stretch) {
      const Tile& tile = x(stretch);
      const int hot = static_cast<int>(std::clamp<int64_t>(target - stretch.first, -1, INT32_MAX));
      gradients[row].Store(
          stretch, Tile::Of([&](int k) {
            return counts ? (softmax.Probability(tile[k]) - (stretch.Offset(k) == hot)) * factor
                          : 0;
          }));
    });
  });
}

void SoftCrossEntropy(kw::Call call, const RowLosses& scratch) {
  const Lines logits(call.input(0)), p(call.input(1));
  float* const losses = scratch.values;
  ForEachRow(call, scratch.rows, call.input(0).dim(-1), [=] __device__(Team & team) {
    HeldRow x(logits[team.row()]);
    const Distribution softmax(team, x);
    float loss = 0;
    team.Sweep([&](const Stretch& stretch) {
      const Tile logs = Map([&](float v) { return softmax.LogProbability(v); }, x(stretch));
      loss -= logs.Padded(stretch, 0).Dot(p[team.row()].Load(stretch));
    });
    loss = team.Sum(loss);
    if (team.leads()) losses[team.row()] = loss;
  });
  Summarize(call, call.output().data<float>(), losses, scratch.rows, {}, true);
}

void SoftCrossEntropyBackward(kw::Call call) {
  const Lines logits(call.input(0)), p(call.input(1)), gradients(call.output());
  const int64_t rows = View(call.input(0)).Rows().numel();
  const float* const dloss = call.input(2).data<float>();
  ForEachRow(call, rows, call.input(0).dim(-1), [=] __device__(Team & team) {
    const float factor = *dloss / rows;
    HeldRow x(logits[team.row()]);
    const Distribution softmax(team, x);
    team.Sweep([&](const Stretch& stretch) {
      const auto gradient = [&](float v, float q) { return (softmax.Probability(v) - q) * factor; };
      gradients[team.row()].Store(stretch, Map(gradient, x(stretch), p[team.row()].Load(stretch)));
    });
  });
}

KEYWAY_KERNELS(Kernel<CrossEntropy>("softmax_cross_entropy"),
               Kernel<CrossEntropyBackward>("softmax_cross_entropy_backward"),
               Kernel<SoftCrossEntropy>("soft_cross_entropy"),
               Kernel<SoftCrossEntropyBackward>("soft_cross_entropy_backward"));

}  // namespace
}  // namespace keyway::cuda
