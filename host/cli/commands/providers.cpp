// keyway providers: every library that was found, and why any of them is not in use.
#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/output.h"
#include "dispatch/reports.h"

namespace keyway::cli {
namespace {

Result<Exit> ListProviders(const Arguments& arguments) {
  const auto dispatcher = KW_TRY(OpenHost(arguments, Lockfiles::kIgnored));
  if (arguments.Has("--json")) {
    PrintJson(host::ProvidersReport(*dispatcher));
    return Exit::kSuccess;
  }
  Table table({"NAME", "VERSION", "STATUS", "KERNELS", "VARIANT", "PATH"});
  for (const auto& provider : dispatcher->registry().providers()) {
    table.Add({provider->name, provider->pack.version, std::string(Name(provider->status)),
               std::to_string(provider->kernels.size()), provider->variant,
               provider->is_reference() ? "(built in)" : provider->path.string()});
  }
  table.Print();
  for (const auto& provider : dispatcher->registry().providers()) {
    if (provider->status != host::Provider::Status::kLoaded) {
      Print("\n{} is {} ({}):\n  {}", provider->name, Name(provider->status), provider->reason_type,
            provider->reason);
    }
    if (!provider->warnings.empty()) {
      Print("\n{} has {}:", provider->name, Count(provider->warnings.size(), "warning"));
    }
    for (const std::string& warning : provider->warnings) Print("  {}", warning);
  }
  return Exit::kSuccess;
}

const Registration kProviders(
    {"providers", Group::kExplore, "List every library found.", ListProviders, {JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
