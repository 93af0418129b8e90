// keyway bench: times all alternatives, and sets them against this machine's roofline.
#include "evidence/bench.h"

#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/long_run.h"
#include "cli/output.h"
#include "contract/call_text.h"
#include "core/text.h"
#include "dispatch/reports.h"
#include "evidence/report.h"

namespace keyway::cli {
namespace {

using host::Benchmark;
using host::NamedCall;

constexpr double kGiga = 1e9;

Result<std::vector<NamedCall>> ChooseCalls(const Arguments& arguments,
                                           const host::Catalogue& catalogue) {
  std::vector<NamedCall> calls;
  if (!arguments.Has("OP")) {
    for (const auto& [name, op] : catalogue.ops) {
      if (op->implemented)
        std::ranges::move(WorkloadsOf(*op, catalogue.dtypes), std::back_inserter(calls));
    }
    return calls;
  }
  const host::Op& op = *KW_TRY(catalogue.Find(arguments.Text("OP")));
  if (!arguments.Has("CALL")) return WorkloadsOf(op, catalogue.dtypes);
  const host::Call call =
      KW_TRY(ParseCall(op, host::Join(arguments.List("CALL"), " "), catalogue.dtypes));
  calls.push_back({FormatCall(call, catalogue.dtypes), call});
  return calls;
}

// Keeps those for which the device has a kernel.
Status MoveCalls(std::vector<NamedCall>& calls, std::string_view name,
                 const host::Registry& registry) {
  const kw_device device = KW_TRY(registry.devices().Open(KW_TRY(host::ParseDevice(name)))).id();
  for (NamedCall& named : calls) named.call = MovedTo(named.call, device);
  std::erase_if(calls, [&](const NamedCall& named) {
    return registry.Alternatives(named.call.key()).empty();
  });
  if (!calls.empty()) return {};
  return Fail(KW_NOT_FOUND, "{} has no kernel for these calls; see `keyway kernels`", name);
}

host::Json ToJson(std::span<const Benchmark> benchmarks, const host::DTypes& dtypes) {
  host::Json rows = host::Json::array();
  for (const Benchmark& benchmark : benchmarks) {
    const host::Call& call = benchmark.workload.call;
    for (const Benchmark::Entry& entry : benchmark.entries) {
      rows.push_back({{"op", call.op->name},
                      {"workload", benchmark.workload.name},
                      {"call", FormatCall(call, dtypes)},
                      {"provider", entry.kernel->provider->name},
                      {"entry_point", entry.kernel->entry_point()},
                      {"seconds", entry.seconds},
                      {"gb_per_second", benchmark.work.bytes / entry.seconds / kGiga},
                      {"gflop_per_second", benchmark.work.flops / entry.seconds / kGiga},
                      {"roofline_share", entry.share}});
    }
  }
  return rows;
}

void PrintTable(std::span<const Benchmark> benchmarks) {
  Table table({"OP", "WORKLOAD", "KERNEL", "MICROSECONDS", "GB/S", "GFLOP/S", "% OF ROOFLINE"});
  for (const Benchmark& benchmark : benchmarks) {
    for (const Benchmark::Entry& entry : benchmark.entries) {
      const auto rate = [&](double amount) {
        return amount > 0 ? fmt::format("{:.1f}", amount / entry.seconds / kGiga) : "";
      };
      table.Add({benchmark.workload.call.op->name, benchmark.workload.name, entry.kernel->Name(),
                 fmt::format("{:.2f}", entry.seconds * 1e6), rate(benchmark.work.bytes),
                 rate(benchmark.work.flops), fmt::format("{:.0f}", 100 * entry.share)});
    }
  }
  table.Print();
}

Result<Exit> RunBenchmarks(const Arguments& arguments) {
  const auto dispatcher = KW_TRY(OpenHost(arguments));
  const host::DTypes& dtypes = dispatcher->registry().dtypes();
  std::vector<NamedCall> calls = KW_TRY(ChooseCalls(arguments, dispatcher->registry().catalogue()));
  if (arguments.Has("--device") && !calls.empty())
    KW_TRY(MoveCalls(calls, arguments.Text("--device"), dispatcher->registry()));
  if (calls.empty())
    return Fail(KW_NOT_FOUND, "{} has no workloads; give a call", arguments.Text("OP"));
  host::Roofline roofline(dispatcher->services());
  const std::vector<Benchmark> benchmarks = [&] {
    LongRun run(dispatcher->services());
    return Bench(calls, dispatcher->evidence(), roofline, run.progress());
  }();

  if (arguments.Has("--json")) {
    PrintJson(ToJson(benchmarks, dtypes));
  } else {
    PrintTable(benchmarks);
  }
  bool complete = true;
  for (const Benchmark& benchmark : benchmarks) {
    const std::string subject = benchmark.workload.call.op->name + " " + benchmark.workload.name;
    for (const std::string& omission : benchmark.omissions)
      Note("{}: not timed: {}", subject, omission);
    if (benchmark.entries.empty()) Note("keyway: {}: no kernel could be timed", subject);
    complete &= !benchmark.entries.empty();
  }
  if (arguments.Has("--report")) {
    KW_TRY(host::ReplaceFile(
        arguments.Text("--report"),
        HtmlReport(benchmarks, roofline, dtypes, dispatcher->services().threads())));
  }
  if (dispatcher->services().cancelled()) {
    return Fail(KW_CANCELLED, "interrupted after {} of {}", benchmarks.size(),
                Count(calls.size(), "workload"));
  }
  return complete ? Exit::kSuccess : Exit::kFailure;
}

const Registration kBench({"bench",
                           Group::kMeasure,
                           "Time all alternatives against this machine's roofline.",
                           RunBenchmarks,
                           {{"OP", "Only this op's workloads."},
                            {"CALL", "This call in the place of the workloads.", Takes::kMany},
                            {.name = "--device",
                             .help = "With operands on this device, such as cuda.",
                             .value_name = "DEVICE"},
                            {.name = "--report",
                             .help = "Also write a page with roofline plots.",
                             .value_name = "FILE.html"},
                            JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
