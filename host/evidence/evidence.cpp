#include "evidence/evidence.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <set>

#include "contract/call_text.h"
#include "evidence/conformance.h"
#include "evidence/effort.h"
#include "evidence/recipe_steps.h"
#include "evidence/resize.h"
#include "evidence/store.h"

namespace keyway::host {
namespace {

constexpr double kRaceSeconds = 0.004;
// The most effort that a race takes on. Making the operands is most of it.
constexpr double kModestEffort = 2e7, kModestForReference = 1e6;
// On a device, so little work would only time the launch.
constexpr double kModestOnDevice = 2e10;
constexpr int64_t kModestElements = int64_t{1} << 25;

// Halves the longest axis that both kernels allow, until the call is cheap to time.
Call Modest(Call call, const Kernel& a, const Kernel& b, const DTypes& dtypes) {
  const bool slow = a.provider->is_reference() || b.provider->is_reference();
  const kw_device device = DeviceOf(call);
  const double most = !IsCpu(device) ? kModestOnDevice : slow ? kModestForReference : kModestEffort;
  call = MovedTo(std::move(call), {});
  for (bool shrunk = true; shrunk && (Effort(call) > most || Elements(call) > kModestElements);) {
    std::vector<AxisGroup> groups = AxisGroups(call);
    std::ranges::stable_sort(groups, std::greater(), &AxisGroup::length);
    shrunk = std::ranges::any_of(groups, [&](const AxisGroup& group) {
      // A round length keeps to the kernels' fast paths, and to whole blocks.
      const int64_t unit = group.length >= 512 ? 256 : group.length >= 32 ? 16 : 1;
      const auto smaller = group.length > 1
                               ? Resized(call, group, group.length / 2 / unit * unit, dtypes)
                               : std::nullopt;
      if (!smaller || !a.claim->Admits(*smaller) || !b.claim->Admits(*smaller)) return false;
      call = *smaller;
      return true;
    });
  }
  return MovedTo(std::move(call), device);
}

}  // namespace

std::string_view Name(State state) {
  constexpr std::array<std::string_view, 3> kNames = {"unverified", "verified", "failed"};
  return kNames[static_cast<size_t>(state)];
}

struct Evidence::Impl {
  Impl(const Settings& settings, const Registry& registry, const Services& services)
      : settings(settings),
        registry(registry),
        services(services),
        store(registry, services.threads()),
        examiner(settings, registry, services) {}

  const Settings& settings;
  const Registry& registry;
  const Services& services;
  Store store;

  // Held for all of a first use, so that callers who arrive together wait for one answer.
  std::mutex gate;
  Examiner examiner;
  // Races that gave no timings, so that they are not run for every plan.
  std::set<std::tuple<const Kernel*, const Kernel*, std::string>> void_races;
};

Evidence::Evidence(const Settings& settings, const Registry& registry, const Services& services)
    : impl_(std::make_unique<Impl>(settings, registry, services)) {}

Evidence::~Evidence() = default;

const Settings& Evidence::settings() const { return impl_->settings; }
const Registry& Evidence::registry() const { return impl_->registry; }
const Services& Evidence::services() const { return impl_->services; }
Store& Evidence::store() { return impl_->store; }

Verdict Evidence::Known(const Kernel& kernel) {
  if (kernel.provider->is_built_in()) return {State::kVerified, {}};
  return store().Find(kernel).value_or(Verdict{State::kUnverified, "it has not been tested yet"});
}

Verdict Evidence::Prove(const Kernel& kernel) {
  if (kernel.provider->is_built_in() || store().Find(kernel)) return Known(kernel);
  const std::lock_guard lock(impl_->gate);
  store().Refresh(kernel);
  if (const std::optional<Verdict> known = store().Find(kernel)) return *known;

  const Result<Conformance> result = Examine(kernel, Depth::kQuick, impl_->examiner);
  if (!result) return {State::kUnverified, result.error().message};
  store().Put(kernel, result->verdict, Depth::kQuick);
  store().Flush();
  if (result->verdict.state == State::kFailed) {
    settings().Log(KW_LOG_WARNING,
                   fmt::format("{} is refused for {}; it failed {}", kernel.Name(),
                               Format(kernel.key(), registry().dtypes()), result->verdict.reason));
  }
  return result->verdict;
}

void Evidence::Race(const Kernel& challenger, const Kernel& incumbent, const Call& call) {
  if (settings().helper == HelperMode::kNever || !call.HasResult()) return;
  if (IsOffload(challenger, call) || IsOffload(incumbent, call)) return;
  const Call modest = Modest(call, challenger, incumbent, registry().dtypes());
  const auto settled = [&] {
    const auto known = store().Nearest(challenger, incumbent, modest);
    return known && known->distance <= Store::kReach;
  };
  if (settled()) return;
  // Before the lock is taken, since these pass through the gate.
  const auto steps = incumbent.provider->is_recipe() ? KernelsForSteps(modest, *this)
                                                     : std::vector<const Kernel*>();
  if (!steps) return;
  const std::lock_guard lock(impl_->gate);
  const std::array kernels = {&challenger, &incumbent};
  for (const Kernel* kernel : kernels) store().Refresh(*kernel);
  const std::tuple race(&challenger, &incumbent, FormatCall(modest, registry().dtypes()));
  if (settled() || impl_->void_races.contains(race)) return;

  auto outcomes = impl_->examiner.Time(kernels, modest, kRaceSeconds, *steps);
  // One descheduled thread can spoil so short a race, and its result is kept. So an upset is rerun.
  if (outcomes && (*outcomes)[0].seconds > kGateMargin * (*outcomes)[1].seconds) {
    outcomes = impl_->examiner.Time(kernels, modest, 10 * kRaceSeconds, *steps);
  }
  if (outcomes) {
    store().Put(kernels, *outcomes, modest, false);
    store().Flush();
  }
  if (!settled()) impl_->void_races.insert(race);
}

std::optional<std::pair<Timing, Timing>> Evidence::Compare(const Kernel& a, const Kernel& b,
                                                           const Call& call) {
  const std::optional<Store::Comparison> nearest = store().Nearest(a, b, call);
  if (!nearest) return std::nullopt;
  return std::pair(nearest->a, nearest->b);
}

bool Evidence::Overtakes(const Kernel& rival, const Kernel& leader, const Call& call) {
  return !rival.provider->is_reference() && Loses(Compare(leader, rival, call));
}

}  // namespace keyway::host
