#include "evidence/spread.h"

#include <algorithm>
#include <cmath>

#include "evidence/cases.h"
#include "evidence/effort.h"
#include "evidence/inputs.h"
#include "evidence/random.h"
#include "evidence/resize.h"
#include "evidence/sketch.h"

namespace keyway::host {
namespace {

// Beyond these, times grow in proportion and the winner seldom changes.
constexpr double kMostEffort = 6e8;
constexpr int64_t kMostElements = int64_t{1} << 23;

// Groups that share no axis, and that the op lets change.
std::vector<AxisGroup> FreeGroups(const Call& call, const DTypes& dtypes) {
  std::vector<AxisGroup> free;
  std::vector<AxisGroup::Place> taken;
  for (const AxisGroup& group : AxisGroups(call)) {
    if (std::ranges::find_first_of(group.places, taken) != group.places.end()) continue;
    if (!Resized(call, group, 2 * group.length, dtypes)) continue;
    free.push_back(group);
    taken.insert(taken.end(), group.places.begin(), group.places.end());
  }
  return free;
}

int64_t SomeLength(int64_t usual, Random& random) {
  const double most = std::clamp(4 * static_cast<double>(usual), 2048.0, 0x1p24);
  const int64_t length = std::llround(std::exp2(random.Uniform(-1, std::log2(most))));
  // Many real lengths are round, and kernels treat those differently.
  const int64_t unit = length >= 16 && random.Chance(0.4) ? (length >= 256 ? 64 : 16) : 1;
  return length / unit * unit;
}

// Contiguous, but for some inputs whose last two axes are swapped.
Call Relaid(Call call, Random& random) {
  for (kw_tensor& x : call.inputs) {
    if (!Present(x)) continue;
    SetContiguousStrides(x);
    // The later inputs are the weights, which are the ones most often stored transposed.
    const double chance = &x == call.inputs.data() ? 0.15 : 0.35;
    if (x.rank < 2 || KW_BLOCK_LENGTH(x.dtype) > 1 || !random.Chance(chance)) continue;
    SetTransposedStrides(x);
  }
  if (random.Chance(0.8)) call.constants = 0;
  return call;
}

}  // namespace

std::vector<Call> WorkloadsAt(const Key& key, const DTypes& dtypes) {
  std::vector<Call> calls;
  for (const Workload& workload : key.op->workloads) {
    if (std::optional<Call> call = CallAtKey(workload.call, key, dtypes))
      calls.push_back(*std::move(call));
  }
  const Claim anything{key.op};
  for (uint64_t seed = 0; calls.empty() && seed < 100; ++seed) {
    Sketch sketch{seed, 1, 64, {}};
    const std::optional<Call> call = Draw(sketch, key, anything, Hints(anything), dtypes);
    if (call && call->HasResult() && CanFill(*call)) calls.push_back(*call);
  }
  return calls;
}

std::vector<Call> Spread(std::span<const Call> workloads, const DTypes& dtypes) {
  std::vector<std::vector<AxisGroup>> groups;
  size_t lengths = 0;
  for (const Call& workload : workloads) {
    lengths = std::max(lengths, groups.emplace_back(FreeGroups(workload, dtypes)).size());
  }
  // Ops whose work outgrows their operands have the most ways to go wrong.
  const bool blocked = std::ranges::any_of(workloads, OutgrowsOperands);
  const size_t wanted = std::min<size_t>(lengths, 3) * (blocked ? 1500 : 60);

  Random random(0);
  std::vector<Call> calls;
  for (size_t tries = 0; calls.size() < wanted && tries < 8 * wanted; ++tries) {
    const size_t from = tries % workloads.size();
    Call call = workloads[from];
    for (const AxisGroup& group : groups[from]) {
      if (auto resized = Resized(call, group, SomeLength(group.length, random), dtypes))
        call = *std::move(resized);
    }
    if (Effort(call) > kMostEffort || Elements(call) > kMostElements || !CanFill(call)) continue;
    calls.push_back(random.Chance(0.1) ? std::move(call) : Relaid(std::move(call), random));
  }
  return calls;
}

std::vector<Call> Ladder(std::span<const Call> workloads, const DTypes& dtypes) {
  // A 4096^3 product is within both.
  constexpr double kTopEffort = 1e11;
  constexpr int64_t kTopElements = int64_t{1} << 26;
  std::vector<Call> calls;
  if (workloads.empty()) return calls;
  for (Call call = std::ranges::max(workloads, {}, Effort);;) {
    const double before = Effort(call);
    for (const AxisGroup& group : FreeGroups(call, dtypes))
      call = Resized(call, group, 2 * group.length, dtypes).value_or(call);
    if (Effort(call) <= before || Effort(call) > kTopEffort || Elements(call) > kTopElements)
      return calls;
    calls.push_back(call);
  }
}

}  // namespace keyway::host
