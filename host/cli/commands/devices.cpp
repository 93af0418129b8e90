// keyway devices: the accelerators that the loaded providers drive.
#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/output.h"
#include "dispatch/reports.h"

namespace keyway::cli {
namespace {

Result<Exit> ListDevices(const Arguments& arguments) {
  const host::Json report = DevicesReport(KW_TRY(OpenHost(arguments))->registry());
  Table table({"DEVICE", "PROVIDER", "MIB", "NAME"});
  for (const host::Json& device : report) {
    table.Add({device["device"], device["provider"],
               std::to_string(device["memory"].get<uint64_t>() >> 20), device["name"]});
  }
  if (arguments.Has("--json")) {
    PrintJson(report);
  } else if (report.empty()) {
    Print("There is only the CPU. `keyway providers` says why a provider was skipped.");
  } else {
    table.Print();
  }
  return Exit::kSuccess;
}

const Registration kDevices({"devices",
                             Group::kExplore,
                             "List the accelerators that providers drive.",
                             ListDevices,
                             {JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
