// keyway verify: tests kernels against the reference, on cases generated from their contracts.
#include "evidence/verify.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/long_run.h"
#include "cli/output.h"
#include "core/text.h"
#include "dispatch/reports.h"
#include "evidence/store.h"

namespace keyway::cli {
namespace {

using host::Kernel;
using host::Provider;
using host::State;
using host::Verified;

bool IsPath(std::string_view provider) {
  return provider.ends_with(".so") || provider.find('/') != std::string_view::npos;
}

// The provider that was named, or else all but the reference. A rejected one is among them.
Result<std::vector<const Provider*>> ChooseProviders(const host::Registry& registry,
                                                     const std::string& named) {
  if (!named.empty() && !IsPath(named)) return std::vector{KW_TRY(registry.FindProvider(named))};
  std::vector<const Provider*> chosen;
  for (const auto& provider : registry.providers()) {
    std::error_code ignored;
    if (named.empty()) {
      if (!provider->is_reference()) chosen.push_back(provider.get());
    } else if (host::fs::equivalent(provider->path, named, ignored)) {
      if (provider->status != Provider::Status::kLoaded)
        return host::Error{KW_UNAVAILABLE, provider->reason};
      return std::vector<const Provider*>{provider.get()};
    }
  }
  if (named.empty()) return chosen;
  return Fail(KW_NOT_FOUND, "{}: there is no such library; give a provider's name or its .so",
              named);
}

Result<std::vector<const Kernel*>> ChooseKernels(const host::Registry& registry,
                                                 std::span<const Provider* const> providers,
                                                 const std::vector<std::string>& op_names) {
  std::vector<const host::Op*> ops;
  for (const std::string& name : op_names) ops.push_back(KW_TRY(registry.catalogue().Find(name)));
  std::vector<const Kernel*> kernels;
  for (const Provider* provider : providers) {
    for (const Kernel& kernel : provider->kernels) {
      const bool wanted = ops.empty() || std::ranges::count(ops, kernel.claim->op) > 0;
      if (wanted && !kernel.claim->describe_only) kernels.push_back(&kernel);
    }
  }
  if (!kernels.empty() || ops.empty()) return kernels;
  return Fail(KW_NOT_FOUND, "there is no kernel of {} to verify; see `keyway kernels {}`",
              op_names[0], op_names[0]);
}

// It names the library by its path, so that it works from any folder and with no other option.
std::string ReplayCommand(const Verified& verified, const host::Settings& settings) {
  if (verified.result.failing_case.empty()) return {};
  const Provider& provider = *verified.kernel->provider;
  const std::string options = host::Join(settings.provider_options, ",");
  return fmt::format("{}keyway verify {} --op {} --case {}",
                     options.empty() ? "" : "KEYWAY_PROVIDER_OPTIONS=" + ShellWord(options) + " ",
                     ShellWord(provider.is_reference() ? provider.name : provider.path.string()),
                     ShellWord(verified.kernel->claim->op->name),
                     ShellWord(verified.result.failing_case));
}

host::Json ToJson(std::span<const Verified> results, const host::Dispatcher& dispatcher) {
  host::Json rows = host::Json::array();
  for (const Verified& each : results) {
    const Kernel& kernel = *each.kernel;
    rows.push_back({{"op", kernel.claim->op->name},
                    {"dtypes", DTypeNames(kernel.key(), dispatcher.registry().dtypes())},
                    {"device", host::DeviceName(kernel.claim->device)},
                    {"provider", kernel.provider->name},
                    {"entry_point", kernel.entry_point()},
                    {"state", Name(each.result.verdict.state)},
                    {"reason", each.result.verdict.reason},
                    {"passed", each.result.passed},
                    {"declined", each.result.declined},
                    {"case", each.result.failing_case},
                    {"replay", ReplayCommand(each, dispatcher.settings())}});
  }
  return rows;
}

void PrintFinding(const Verified& verified, const host::Dispatcher& dispatcher) {
  const Kernel& kernel = *verified.kernel;
  const host::Conformance& result = verified.result;
  const std::string subject =
      fmt::format("{} at {}", kernel.Name(), Format(kernel.key(), dispatcher.registry().dtypes()));
  if (result.verdict.state == State::kFailed) {
    Print("FAILED {}\n  file:   {}\n  case:   {}\n  fault:  {}\n  replay: {}", subject,
          kernel.provider->is_reference() ? "built in" : kernel.provider->path.string(),
          result.failing_case, result.fault, ReplayCommand(verified, dispatcher.settings()));
  } else if (result.verdict.state == State::kUnverified) {
    Print("UNVERIFIED {}\n  {}", subject, result.verdict.reason);
  } else if (result.declined > 0) {
    Print("DECLINED {}\n  {} that its contract admits, such as {}; rule those out with `when`",
          subject, Count(result.declined, "call"), result.first_decline);
  }
}

void PrintText(std::span<const Verified> results, const host::Dispatcher& dispatcher) {
  struct Totals {
    std::map<State, int> kernels;
    int cases = 0;
  };
  std::map<std::string, Totals> providers;
  for (const Verified& each : results) {
    PrintFinding(each, dispatcher);
    Totals& totals = providers[each.kernel->provider->name];
    ++totals.kernels[each.result.verdict.state];
    totals.cases += each.result.passed;
  }
  for (auto& [name, totals] : providers) {
    Print("{}: {} verified, {} failed, {} unverified; {} passed", name,
          Count(totals.kernels[State::kVerified], "kernel"), totals.kernels[State::kFailed],
          totals.kernels[State::kUnverified], Count(totals.cases, "case"));
  }
  if (providers.empty()) Print("There is no kernel to verify.");
}

Result<std::vector<Verified>> Run(const Arguments& arguments,
                                  std::span<const Kernel* const> kernels,
                                  const host::Dispatcher& dispatcher) {
  LongRun run(dispatcher.services());
  if (!arguments.Has("--case")) return Verify(kernels, dispatcher.evidence(), run.progress());
  const host::Case test = KW_TRY(
      ParseCase(*kernels[0]->claim->op, arguments.Text("--case"), dispatcher.registry().dtypes()));
  return VerifyCase(kernels, test, dispatcher.evidence());
}

Result<Exit> VerifyKernels(const Arguments& arguments) {
  const std::string named = arguments.Text("PROVIDER");
  const std::vector<std::string> ops = arguments.List("--op");
  if (arguments.Has("--case") && ops.size() != 1)
    return UsageError("--case needs exactly one --op");
  host::HostOptions options = KW_TRY(HostOptionsFrom(arguments));
  // First, so that an installed copy does not shadow it.
  if (IsPath(named))
    options.settings.plugin_dirs.emplace(options.settings.plugin_dirs.begin(), named);
  const auto dispatcher = KW_TRY(host::Dispatcher::Open(std::move(options)));
  if (dispatcher->settings().helper == host::HelperMode::kNever) {
    return Fail(KW_UNAVAILABLE,
                "nothing can be verified while the helper mode is `never`; give --helper spawn");
  }

  const auto providers = KW_TRY(ChooseProviders(dispatcher->registry(), named));
  const auto kernels = KW_TRY(ChooseKernels(dispatcher->registry(), providers, ops));
  const std::vector<Verified> results = KW_TRY(Run(arguments, kernels, *dispatcher));
  if (arguments.Has("--json")) {
    PrintJson(ToJson(results, *dispatcher));
  } else {
    PrintText(results, *dispatcher);
  }
  if (arguments.Has("--export"))
    KW_TRY(dispatcher->evidence().store().Export(arguments.Text("--export")));
  if (dispatcher->services().cancelled()) {
    return Fail(KW_CANCELLED, "interrupted after {} of {}; their verdicts are kept", results.size(),
                Count(kernels.size(), "kernel"));
  }

  bool sound = std::ranges::all_of(
      results, [](const Verified& each) { return each.result.verdict.state == State::kVerified; });
  for (const Provider* provider : providers) {
    if (provider->status != Provider::Status::kRejected) continue;
    Note("keyway: {}", provider->reason);
    sound = false;
  }
  return sound ? Exit::kSuccess : Exit::kFailure;
}

const Registration kVerify(
    {"verify",
     Group::kMeasure,
     "Test kernels against the reference.",
     VerifyKernels,
     {{"PROVIDER", "A provider's name or its .so. All but the reference by default."},
      {.name = "--op",
       .help = "Only this op's kernels.",
       .takes = Takes::kMany,
       .value_name = "OP"},
      {.name = "--case", .help = "Replay one case, as a failure printed it.", .value_name = "CASE"},
      {.name = "--export",
       .help = "Also write all evidence here, for KEYWAY_EVIDENCE_PATH.",
       .value_name = "DIR"},
      JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
