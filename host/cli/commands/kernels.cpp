// keyway kernels: the alternatives at each key, in rank order.
#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/output.h"
#include "core/text.h"
#include "dispatch/reports.h"

namespace keyway::cli {
namespace {

Table::Row KernelRow(const host::Json& kernel) {
  const auto text = [&](const char* field) {
    return kernel.at(field).is_null() ? "" : kernel.at(field).get<std::string>();
  };
  const host::Json& rank = kernel.at("rank");
  std::vector<std::string> notes;
  if (!text("when").empty()) notes.push_back("when " + text("when"));
  // That a kernel has not been used yet is plain from its state.
  if (rank.is_null() || text("state") == "failed") notes.push_back(text("reason"));
  return {text("op"),       KeyText(kernel.at("dtypes").get<std::vector<std::string>>()),
          text("device"),   rank.is_null() ? "-" : std::to_string(rank.get<int>()),
          text("provider"), text("entry_point"),
          text("state"),    host::Join(notes, "; ")};
}

Result<Exit> ListKernels(const Arguments& arguments) {
  const auto dispatcher = KW_TRY(OpenHost(arguments));
  const host::Json kernels = KW_TRY(host::KernelsReport(*dispatcher, arguments.Text("OP")));
  if (arguments.Has("--json")) {
    PrintJson(kernels);
    return Exit::kSuccess;
  }
  Table table({"OP", "DTYPES", "DEVICE", "RANK", "PROVIDER", "ENTRY POINT", "STATE", "NOTE"});
  for (const host::Json& kernel : kernels) table.Add(KernelRow(kernel));
  table.Print();
  if (kernels.empty()) Note("No provider has a kernel for {}.", arguments.Text("OP"));
  return Exit::kSuccess;
}

const Registration kKernels({"kernels",
                             Group::kExplore,
                             "List the alternatives at each key.",
                             ListKernels,
                             {{"OP", "Only this op's."}, JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
