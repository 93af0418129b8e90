#include "evidence/tune.h"

#include <algorithm>

#include "contract/call_text.h"
#include "evidence/bench.h"
#include "evidence/effort.h"
#include "evidence/examiner.h"
#include "evidence/recipe_steps.h"
#include "evidence/shape_class.h"
#include "evidence/spread.h"
#include "evidence/store.h"

namespace keyway::host {
namespace {

constexpr double kGivenSeconds = 0.05, kSpreadSeconds = 0.003;

// A call that was timed.
struct Point {
  ShapeClass shape;
  const Kernel* winner;
  // The time of the runner-up over the winner's.
  double lead;
};

// Whether the timed calls around a shape leave no doubt of how it would go.
bool IsSettled(const ShapeClass& shape, std::span<const Point> points) {
  constexpr size_t kNeighbours = 4;
  constexpr double kSame = 0.5, kNear = 4, kClearLead = 1.15, kTie = 1.05;
  std::vector<std::pair<double, const Point*>> near;
  for (const Point& point : points) {
    const double distance = shape.DistanceTo(point.shape);
    if (distance < kSame) return true;
    if (distance < kNear) near.emplace_back(distance, &point);
  }
  if (near.size() < kNeighbours) return false;
  std::ranges::sort(near);
  near.resize(kNeighbours);
  const auto all = [&](auto holds) {
    return std::ranges::all_of(near, [&](const auto& each) { return holds(*each.second); });
  };
  const Kernel* favourite = near[0].second->winner;
  return all([&](const Point& p) { return p.winner == favourite && p.lead > kClearLead; }) ||
         all([&](const Point& p) { return p.lead < kTie; });
}

class Tuner {
 public:
  explicit Tuner(Evidence& evidence)
      : evidence_(evidence),
        dtypes_(evidence.registry().dtypes()),
        examiner_(evidence.settings(), evidence.registry(), evidence.services()) {}

  bool cancelled() const { return evidence_.services().cancelled(); }

  std::optional<Point> Time(const Call& call, double seconds) {
    Tuning::Standing& standing = result_.classes[call.op->kernel_class];
    // One kernel alone need not even be proven yet.
    std::vector<const Kernel*> kernels = Offers(call.key());
    // The recipe joins in on the calls that matter, and not on the spread around them.
    const Kernel* const recipe = seconds == kGivenSeconds && !kernels.empty()
                                     ? evidence_.registry().recipes().For(call)
                                     : nullptr;
    const auto steps = recipe != nullptr ? KernelsForSteps(call, evidence_) : std::nullopt;
    if (kernels.size() > 1 || steps) kernels = Contenders(call, evidence_);
    if (steps && !kernels.empty()) kernels.push_back(recipe);
    if (kernels.size() == 1) ++standing.unopposed[kernels[0]->provider->name];
    if (kernels.size() < 2 || cancelled()) return std::nullopt;

    const Result<std::vector<Outcome>> outcomes =
        examiner_.Time(kernels, call, seconds, steps.value_or(std::vector<const Kernel*>()));
    if (!outcomes) {
      if (!cancelled()) Report(call, outcomes.error().message);
      return std::nullopt;
    }
    evidence_.store().Put(kernels, *outcomes, call, true);
    std::vector<std::pair<double, const Kernel*>> times;
    for (size_t i = 0; i < kernels.size(); ++i) {
      const Outcome& outcome = (*outcomes)[i];
      if (outcome.kind == Outcome::Kind::kPassed) times.emplace_back(outcome.seconds, kernels[i]);
      if (outcome.kind == Outcome::Kind::kSkipped && call.HasResult()) Report(call, outcome.detail);
    }
    if (times.size() < 2) return std::nullopt;
    std::ranges::sort(times);
    ++standing.wins[times[0].second->provider->name];
    return Point{ShapeClass::Of(call), times[0].second, times[1].first / times[0].first};
  }

  // The keys of an op at which kernels compete.
  std::vector<Key> Contested(const Op& op) const {
    std::vector<Key> keys;
    for (const Kernel* kernel : evidence_.registry().KernelsOf(op)) {
      const Key key = kernel->key();
      const std::vector<const Kernel*> offers = Offers(key);
      if (offers.size() < 2 || offers[0] != kernel) continue;
      if (offers[1]->claim->device == key.device || MayRepayTransfers(key)) keys.push_back(key);
    }
    return keys;
  }

  void CountUnopposed(const Op& op) {
    for (const NamedCall& workload : WorkloadsOf(op, dtypes_)) {
      std::vector<const Kernel*> offers = Offers(workload.call.key());
      if (offers.size() == 1 && !op.recipes.empty()) {
        if (!cancelled()) Time(workload.call, kGivenSeconds);  // Its one rival is the recipe.
        continue;
      }
      std::erase_if(offers,
                    [&](const Kernel* kernel) { return IsOffload(*kernel, workload.call); });
      if (offers.size() == 1)
        ++result_.classes[op.kernel_class].unopposed[offers[0]->provider->name];
    }
  }

  void Survey(const Key& key, const std::function<void(const Call&)>& announce) {
    std::vector<Point> points;
    const auto time = [&](const Call& on_host, double seconds) {
      const Call call = MovedTo(on_host, {key.device, 0});
      announce(call);
      if (std::optional<Point> point = Time(call, seconds)) points.push_back(*std::move(point));
    };
    const std::vector<Call> workloads = WorkloadsAt(key, dtypes_);
    std::vector<Call> given = workloads;
    if (!OffloadsAt(key, evidence_.registry()).empty() && MayRepayTransfers(key))
      std::ranges::move(Ladder(workloads, dtypes_), std::back_inserter(given));
    for (const Call& call : given) {
      if (!cancelled()) time(call, kGivenSeconds);
    }
    std::vector<Call> spread = Spread(workloads, dtypes_);
    // A key that no workload names is seldom used, and gets less of the time.
    const auto is_here = [&](const NamedCall& workload) { return workload.call.key() == key; };
    if (std::ranges::none_of(WorkloadsOf(*key.op, dtypes_), is_here))
      spread.resize(spread.size() / 4);
    for (const Call& call : spread) {
      if (!cancelled() && !IsSettled(ShapeClass::Of(call), points)) time(call, kSpreadSeconds);
    }
    evidence_.store().Flush();
  }

  Tuning Finish() && {
    evidence_.store().Flush();
    std::erase_if(result_.classes, [](const auto& each) {
      return each.second.wins.empty() && each.second.unopposed.empty();
    });
    return std::move(result_);
  }

 private:
  // Whether one of the op's workloads at the key does much work for each element that would travel.
  bool MayRepayTransfers(const Key& key) const {
    return std::ranges::any_of(WorkloadsOf(*key.op, dtypes_), [&](const NamedCall& workload) {
      return workload.call.key() == key && OutgrowsOperands(workload.call);
    });
  }

  std::vector<const Kernel*> Offers(const Key& key) const {
    const Registry& registry = evidence_.registry();
    if (key.device != KW_DEVICE_CPU && registry.devices().DriverOf(key.device) == nullptr)
      return {};
    std::vector<const Kernel*> kernels = AlternativesAndOffloads(key, registry);
    std::erase_if(kernels, [&](const Kernel* kernel) {
      return kernel->provider->is_reference() || evidence_.Known(*kernel).state == State::kFailed;
    });
    return kernels;
  }

  void Report(const Call& call, std::string_view problem) {
    result_.problems.push_back(
        fmt::format("{} {}: {}", call.op->name, FormatCall(call, dtypes_), problem));
  }

  Evidence& evidence_;
  const DTypes& dtypes_;
  Examiner examiner_;
  Tuning result_;
};

}  // namespace

Tuning TuneCalls(std::span<const Call> calls, Evidence& evidence, const Progress& progress) {
  Tuner tuner(evidence);
  for (size_t i = 0; i < calls.size() && !tuner.cancelled(); ++i) {
    if (progress) progress(i, calls.size(), calls[i].op->name);
    tuner.Time(calls[i], kGivenSeconds);
  }
  return std::move(tuner).Finish();
}

Tuning TuneOps(std::span<const Op* const> ops, Evidence& evidence, const Progress& progress) {
  Tuner tuner(evidence);
  std::vector<Key> keys;
  for (const Op* op : ops) {
    tuner.CountUnopposed(*op);
    std::ranges::copy(tuner.Contested(*op), std::back_inserter(keys));
  }
  for (size_t i = 0; i < keys.size() && !tuner.cancelled(); ++i) {
    tuner.Survey(keys[i], [&](const Call& call) {
      if (progress)
        progress(i, keys.size(),
                 call.op->name + " " + FormatCall(call, evidence.registry().dtypes()));
    });
  }
  return std::move(tuner).Finish();
}

}  // namespace keyway::host
