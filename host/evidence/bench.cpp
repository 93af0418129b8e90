#include "evidence/bench.h"

#include <algorithm>
#include <cmath>

#include "contract/call_text.h"
#include "evidence/effort.h"
#include "evidence/examiner.h"
#include "evidence/recipe_steps.h"

namespace keyway::host {
namespace {

// All of a run shares this much time, within these bounds for one call.
constexpr double kRunSeconds = 20, kLeastSeconds = 0.05, kMostSeconds = 0.3;
// In the same way, the effort up to which the reference is timed beside other kernels.
constexpr double kRunEffort = 1e9, kLeastEffort = 3e7;

// Why one of the alternatives at a call's key is no contender, or nothing if it is to be timed.
std::string WhyOmitted(const Kernel& kernel, const Call& call, bool slow, Evidence& evidence) {
  if (kernel.provider->is_reference()) return slow ? "it would take too long" : "";
  if (const Status admitted = kernel.claim->Admits(call); !admitted)
    return admitted.error().message;
  const Verdict verdict = evidence.Prove(kernel);
  return verdict.state == State::kFailed ? "it failed verification " + verdict.reason : "";
}

}  // namespace

std::vector<NamedCall> WorkloadsOf(const Op& op, const DTypes& dtypes) {
  std::vector<NamedCall> calls;
  for (const Workload& workload : op.workloads) {
    if (Result<Call> call = ParseCall(op, workload.call, dtypes))
      calls.push_back({workload.name, *std::move(call)});
  }
  return calls;
}

std::vector<const Kernel*> Contenders(const Call& call, Evidence& evidence) {
  std::vector<const Kernel*> kernels = AlternativesAndOffloads(call.key(), evidence.registry());
  std::erase_if(kernels, [&](const Kernel* kernel) {
    return !WhyOmitted(*kernel, call, true, evidence).empty();
  });
  return kernels;
}

std::vector<Benchmark> Bench(std::span<const NamedCall> calls, Evidence& evidence,
                             Roofline& roofline, const Progress& progress) {
  const auto count = static_cast<double>(calls.size());
  const double seconds = std::clamp(kRunSeconds / count, kLeastSeconds, kMostSeconds);
  Examiner examiner(evidence.settings(), evidence.registry(), evidence.services());
  std::vector<Benchmark> benchmarks;
  for (const NamedCall& named : calls) {
    const Call& call = named.call;
    if (progress) progress(benchmarks.size(), calls.size(), call.op->name + " " + named.name);
    Benchmark benchmark{named, Work::Of(call), {}, {}};
    const auto omit = [&](const Kernel& kernel, std::string_view why) {
      benchmark.omissions.push_back(why.starts_with(kernel.Name())
                                        ? std::string(why)
                                        : fmt::format("{}: {}", kernel.Name(), why));
    };

    std::vector<const Kernel*> kernels;
    for (const Kernel* kernel : evidence.registry().Alternatives(call.key())) {
      const bool slow =
          !kernels.empty() && Effort(call) > std::max(kRunEffort / count, kLeastEffort);
      const std::string why = WhyOmitted(*kernel, call, slow, evidence);
      why.empty() ? kernels.push_back(kernel) : omit(*kernel, why);
    }
    // A pack's own op is measured against its parts.
    const Kernel* const recipe =
        call.op->provider.empty() ? nullptr : evidence.registry().recipes().For(call);
    const auto steps = recipe != nullptr ? KernelsForSteps(call, evidence) : std::nullopt;
    if (steps) kernels.push_back(recipe);
    const Result<std::vector<Outcome>> outcomes =
        examiner.Time(kernels, call, seconds, steps.value_or(std::vector<const Kernel*>()));
    if (evidence.services().cancelled()) break;
    for (size_t i = 0; i < kernels.size(); ++i) {
      if (!outcomes || (*outcomes)[i].kind != Outcome::Kind::kPassed) {
        omit(*kernels[i], outcomes ? (*outcomes)[i].detail : outcomes.error().message);
        continue;
      }
      const double best = (*outcomes)[i].seconds;
      const Result<Device> device = evidence.registry().devices().Open(DeviceOf(call));
      const double share = device ? roofline.Share(benchmark.work, best, *device) : NAN;
      benchmark.entries.push_back({kernels[i], best, share});
    }
    std::ranges::sort(benchmark.entries, {}, &Benchmark::Entry::seconds);
    benchmarks.push_back(std::move(benchmark));
  }
  return benchmarks;
}

}  // namespace keyway::host
