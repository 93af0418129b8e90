// What the first use of a key costs: starting a helper, the quick cases, and the race with a rival.
//
//   first_use [STEP]    measures every STEP-th key of the bundled providers; all of them by
//   default.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "core/text.h"
#include "dispatch/dispatcher.h"
#include "evidence/spread.h"
#include "evidence/stopwatch.h"

namespace keyway::host {
namespace {

// As a plan for one of the op's workloads would do it. Each key gets a helper of its own.
Result<double> FirstUse(const Key& key, const Dispatcher& host) {
  std::vector<const Kernel*> kernels = host.registry().Alternatives(key);
  std::erase_if(kernels, [](const Kernel* kernel) { return kernel->provider->is_reference(); });
  kernels.resize(std::min<size_t>(kernels.size(), 2));
  const std::vector<Call> calls = WorkloadsAt(key, host.registry().dtypes());
  const auto admits = [&](const Kernel* kernel) {
    return !calls.empty() && kernel->claim->Admits(calls[0]);
  };

  Evidence evidence(host.settings(), host.registry(), host.services());
  const double start = Now();
  for (const Kernel* kernel : kernels) {
    const Verdict verdict = evidence.Prove(*kernel);
    if (verdict.state != State::kVerified)
      return Fail(KW_FAILED, "{}: {}", kernel->Name(), verdict.reason);
  }
  if (kernels.size() == 2 && std::ranges::all_of(kernels, admits))
    evidence.Race(*kernels[0], *kernels[1], calls[0]);
  return Now() - start;
}

Status Measure(size_t step, const fs::path& cache) {
  HostOptions options;
  options.settings.ignore_environment = true;
  options.settings.cache_dir = cache;
  const auto host = KW_TRY(Dispatcher::Open(options));
  const Registry& registry = host->registry();

  std::vector<std::pair<double, std::string>> times;
  size_t keys = 0;
  for (const auto& [name, op] : registry.catalogue().ops) {
    for (const Kernel* kernel : registry.KernelsOf(*op)) {
      const std::vector<const Kernel*> alternatives = registry.Alternatives(kernel->key());
      if (kernel->provider->is_reference() || alternatives.empty() || alternatives[0] != kernel)
        continue;
      if (keys++ % step != 0) continue;
      times.emplace_back(KW_TRY(FirstUse(kernel->key(), *host)),
                         Format(kernel->key(), registry.dtypes()));
    }
  }
  if (times.empty()) return Fail(KW_NOT_FOUND, "no bundled provider was found; build them first");
  std::ranges::sort(times);
  fmt::print("First use of {} of {} keys, with the helper's start:\n", times.size(), keys);
  for (const auto& [label, share] :
       {std::pair{"median", 0.5}, {"95th percentile", 0.95}, {"worst", 1.0}}) {
    const auto& [seconds, key] =
        times[static_cast<size_t>(share * static_cast<double>(times.size() - 1))];
    fmt::print("  {:<16}{:6.0f} ms  {}\n", label, seconds * 1e3, key);
  }
  return {};
}

}  // namespace
}  // namespace keyway::host

int main(int argc, char** argv) {
  using namespace keyway::host;
  const size_t step = argc > 1 ? ParseNumber<size_t>(argv[1]).value_or(0) : 1;
  std::string cache = fs::temp_directory_path() / "keyway-first-use-XXXXXX";
  if (step == 0 || argc > 2 || mkdtemp(cache.data()) == nullptr) {
    fmt::print(stderr, "usage: first_use [STEP], with a temporary folder that can be written\n");
    return 2;
  }
  const Status measured = Measure(step, cache);
  fs::remove_all(cache);
  if (!measured) fmt::print(stderr, "first_use: {}\n", measured.error().message);
  return measured ? 0 : 1;
}
