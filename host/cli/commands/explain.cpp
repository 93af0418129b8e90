// keyway explain: the plan for one call, and why each other kernel lost.
#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/output.h"
#include "contract/call_text.h"
#include "core/text.h"
#include "dispatch/reports.h"

namespace keyway::cli {
namespace {

void PrintExplanation(const host::Call& call, const host::Dispatcher::Explanation& explanation,
                      const host::DTypes& dtypes) {
  const auto describe = [&](const kw_tensor& tensor) { return dtypes.Describe(tensor); };
  Print("{} {} -> {}", call.op->name, FormatCall(call, dtypes),
        host::Join(host::Collect(call.outputs, describe), " "));
  if (explanation.plan) {
    const host::Plan& plan = **explanation.plan;
    Print("  runs on {}, with {} and {} of workspace", plan.kernel().Name(),
          Count(plan.threads(), "thread"), Count(plan.workspace_size(), "byte"));
    for (const std::string& copy : plan.Copies()) Print("  {}", copy);
    for (const std::string& step : plan.Steps()) Print("    {}", step);
  }
  Print("");
  Table table({"", "PROVIDER", "ENTRY POINT", "STATE", "REASON"});
  for (const host::Candidate& candidate : explanation.candidates) {
    table.Add({candidate.chosen ? "*" : "", candidate.kernel->provider->name,
               candidate.kernel->entry_point(), std::string(Name(candidate.state)),
               candidate.reason});
  }
  table.Print();
}

Result<Exit> Explain(const Arguments& arguments) {
  const auto dispatcher = KW_TRY(OpenHost(arguments));
  const host::Catalogue& catalogue = dispatcher->registry().catalogue();
  const host::Op& op = *KW_TRY(catalogue.Find(arguments.Text("OP")));
  const host::Call call =
      KW_TRY(ParseCall(op, host::Join(arguments.List("CALL"), " "), catalogue.dtypes));
  const host::Dispatcher::Explanation explanation = dispatcher->Explain(call);
  if (arguments.Has("--json")) {
    PrintJson(ExplainReport(explanation));
  } else {
    PrintExplanation(call, explanation, catalogue.dtypes);
  }
  if (!explanation.plan) return explanation.plan.error();
  return Exit::kSuccess;
}

const Registration kExplain({"explain",
                             Group::kExplore,
                             "Show the plan for a call, and why other kernels lost.",
                             Explain,
                             {{.name = "OP", .help = "The op to call.", .required = true},
                              {"CALL", "Operands and attributes: f32[8,512] - f32[512] eps=1e-6",
                               Takes::kMany},
                              JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
