// keyway tune: stores timings of the kernels that compete, by which the host then ranks them.
#include "evidence/tune.h"

#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/long_run.h"
#include "cli/output.h"
#include "contract/call_text.h"
#include "core/text.h"
#include "dispatch/reports.h"

namespace keyway::cli {
namespace {

using host::Tuning;
using Counts = std::map<std::string, int>;

Result<Tuning> TuneWhatIsNamed(const Arguments& arguments, const host::Dispatcher& dispatcher) {
  const host::Catalogue& catalogue = dispatcher.registry().catalogue();
  std::vector<const host::Op*> ops;
  if (arguments.Has("OP")) ops.push_back(KW_TRY(catalogue.Find(arguments.Text("OP"))));
  std::vector<host::Call> calls;
  if (arguments.Has("--calls")) {
    const std::string path = arguments.Text("--calls");
    calls = KW_TRY(ParseCalls(catalogue, KW_TRY(host::MappedFile::Open(path)).bytes).In(path));
    std::erase_if(calls, [&](const host::Call& call) { return !ops.empty() && call.op != ops[0]; });
  }
  if (arguments.Has("CALL")) {
    calls.push_back(
        KW_TRY(ParseCall(*ops[0], host::Join(arguments.List("CALL"), " "), catalogue.dtypes)));
  }

  LongRun run(dispatcher.services());
  if (arguments.Has("--calls") || arguments.Has("CALL"))
    return TuneCalls(calls, dispatcher.evidence(), run.progress());
  for (const auto& [name, op] : catalogue.ops) {
    if (!arguments.Has("OP")) ops.push_back(op.get());
  }
  return TuneOps(ops, dispatcher.evidence(), run.progress());
}

// The provider that won most races or, if there were none, that served most calls.
std::string Winner(const Tuning::Standing& standing) {
  const Counts& counts = standing.wins.empty() ? standing.unopposed : standing.wins;
  return std::ranges::max_element(counts, {}, &Counts::value_type::second)->first;
}

// "blas 12, cpu 30"
std::string Tally(const Counts& counts) {
  return host::Join(host::Collect(
      counts, [](const auto& each) { return fmt::format("{} {}", each.first, each.second); }));
}

Result<Exit> Tune(const Arguments& arguments) {
  const auto dispatcher = KW_TRY(OpenHost(arguments));
  if (dispatcher->settings().cache_dir.empty()) {
    return Fail(KW_UNAVAILABLE, "there is no cache to keep timings in; set KEYWAY_CACHE_DIR");
  }
  const Tuning tuning = KW_TRY(TuneWhatIsNamed(arguments, *dispatcher));

  host::Json rows = host::Json::array();
  Table table({"KERNEL CLASS", "WINNER", "CALLS WON", "CALLS WITH NO RIVAL"});
  for (const auto& [name, standing] : tuning.classes) {
    rows.push_back({{"kernel_class", name},
                    {"provider", Winner(standing)},
                    {"wins", standing.wins},
                    {"unopposed", standing.unopposed}});
    table.Add({name, Winner(standing), Tally(standing.wins), Tally(standing.unopposed)});
  }
  if (arguments.Has("--json")) {
    PrintJson(rows);
  } else if (rows.empty()) {
    Print("There is nothing to tune: only the reference serves these calls.");
  } else {
    table.Print();
  }
  for (const std::string& problem : tuning.problems) Note("keyway: could not time {}", problem);
  if (dispatcher->services().cancelled())
    return Fail(KW_CANCELLED, "interrupted; the timings so far are kept");
  return tuning.problems.empty() ? Exit::kSuccess : Exit::kFailure;
}

const Registration kTune({"tune",
                          Group::kMeasure,
                          "Time the kernels that compete, and rank them by it from now on.",
                          Tune,
                          {{"OP", "Only this op."},
                           {"CALL", "Only this call.", Takes::kMany},
                           {.name = "--calls",
                            .help = "Only the calls that KEYWAY_RECORD listed.",
                            .value_name = "FILE"},
                           JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
