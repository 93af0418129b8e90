#include "evidence/verify.h"

#include <algorithm>
#include <mutex>

#include "evidence/store.h"

namespace keyway::host {
namespace {

Conformance OrUnverified(const Result<Conformance>& result) {
  return result ? *result : Conformance{{State::kUnverified, result.error().message}};
}

// A minor key's full set is smaller than its quick one, and must not clear it of what that found.
Result<Conformance> ExamineFully(const Kernel& kernel, Evidence& evidence, Examiner& examiner) {
  Result<Conformance> full = Examine(kernel, Depth::kFull, examiner);
  if (!full || full->verdict.state == State::kFailed ||
      evidence.Known(kernel).state != State::kFailed)
    return full;
  const Conformance quick = KW_TRY(Examine(kernel, Depth::kQuick, examiner));
  return quick.verdict.state == State::kFailed ? quick : *full;
}

}  // namespace

std::vector<Verified> Verify(std::span<const Kernel* const> kernels, Evidence& evidence,
                             const Progress& progress) {
  constexpr size_t kFlushEvery = 64;
  const Services& services = evidence.services();
  std::vector<Verified> results(kernels.size());
  std::mutex mutex;
  size_t next = 0;

  const auto take = [&]() -> std::optional<size_t> {
    const std::lock_guard lock(mutex);
    if (next == kernels.size() || services.cancelled()) return std::nullopt;
    if (progress) progress(next, kernels.size(), kernels[next]->Name());
    return next++;
  };
  auto work = [&] {
    Examiner examiner(evidence.settings(), evidence.registry(), services);
    while (const std::optional<size_t> i = take()) {
      const Result<Conformance> result = ExamineFully(*kernels[*i], evidence, examiner);
      if (!result && result.error().code == KW_CANCELLED) break;
      results[*i] = {kernels[*i], OrUnverified(result)};
      if (result) evidence.store().Put(*kernels[*i], result->verdict, Depth::kFull);
      if (*i % kFlushEvery == kFlushEvery - 1) evidence.store().Flush();
    }
  };
  // In this process, the kernels need the threads themselves.
  const bool spawns = evidence.settings().helper == HelperMode::kSpawn;
  const int64_t helpers = spawns ? std::min<int64_t>(services.threads(), std::ssize(kernels)) : 1;
  const kw_task task = [](void* context, int64_t, int32_t) {
    (*static_cast<decltype(work)*>(context))();
  };
  services.abi()->parallel_for(services.abi(), helpers, task, &work);

  evidence.store().Flush();
  std::erase_if(results, [](const Verified& each) { return each.kernel == nullptr; });
  return results;
}

Result<std::vector<Verified>> VerifyCase(std::span<const Kernel* const> kernels, const Case& test,
                                         Evidence& evidence) {
  Examiner examiner(evidence.settings(), evidence.registry(), evidence.services());
  std::vector<Verified> results;
  for (const Kernel* kernel : kernels) {
    if (kernel->claim->op != test.call.op || kernel->link->dtypes != test.call.key().dtypes ||
        !kernel->claim->Admits(test.call)) {
      continue;
    }
    results.push_back({kernel, OrUnverified(Replay(*kernel, test, examiner))});
  }
  if (!results.empty()) return results;
  return Fail(KW_NOT_FOUND, "no kernel here takes that case of {}; see `keyway kernels {}`",
              Format(test.call.key(), evidence.registry().dtypes()), test.call.op->name);
}

}  // namespace keyway::host
