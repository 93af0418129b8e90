// keyway diff: what changed between two builds of a provider, and whether a user could break.
#include "contract/diff.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "dispatch/reports.h"
#include "loader/pack_reader.h"

namespace keyway::cli {
namespace {

using host::Change;
using host::Json;

Result<host::Pack> Read(const std::string& path, host::Catalogue& catalogue) {
  host::Pack pack = KW_TRY(host::ReadPack(path, catalogue));
  for (const host::Finding& finding : pack.findings) {
    if (finding.kind != host::Finding::Kind::kUnknown) continue;
    Note("keyway: warning: {}: {} is not compared: {}", path, finding.where, finding.message);
  }
  return pack;
}

Json Report(const Change& change, const host::DTypes& dtypes) {
  Json report{{"change", Name(change.kind)}, {"breaking", change.breaking()},
              {"subject", change.subject},   {"what", change.what},
              {"old", change.before},        {"new", change.after}};
  if (change.key) {
    report["op"] = change.key->op->name;
    report["dtypes"] = DTypeNames(*change.key, dtypes);
    report["device"] = host::DeviceName(change.key->device);
  }
  return report;
}

Result<Exit> Diff(const Arguments& arguments) {
  host::Catalogue old_catalogue = host::BundledCatalogue(), new_catalogue = old_catalogue;
  const host::Pack old_pack = KW_TRY(Read(arguments.Text("OLD"), old_catalogue));
  const host::Pack new_pack = KW_TRY(Read(arguments.Text("NEW"), new_catalogue));
  const std::vector<Change> changes =
      host::Diff({old_pack, old_catalogue}, {new_pack, new_catalogue});
  const auto breaking = static_cast<size_t>(std::ranges::count_if(changes, &Change::breaking));

  Json report = Json::array();
  Table table;
  for (const Change& change : changes) {
    const bool added = change.kind == Change::Kind::kAdded;
    report.push_back(Report(change, (added ? new_catalogue : old_catalogue).dtypes));
    table.Add({std::string(Name(change.kind)), change.subject,
               change.before.empty()
                   ? change.what
                   : fmt::format("{}: {} -> {}", change.what, change.before, change.after)});
  }
  if (arguments.Has("--json")) {
    PrintJson(report);
  } else if (changes.empty()) {
    Print("The contracts make the same claims.");
  } else {
    table.Print();
    Print("\n{}, of which {} could break a user of {}.", Count(changes.size(), "change"),
          breaking == 0 ? "none" : std::to_string(breaking), arguments.Text("OLD"));
  }
  return breaking == 0 ? Exit::kSuccess : Exit::kFailure;
}

const Registration kDiff(
    {"diff",
     Group::kWritePacks,
     "Compare two builds of a provider. Exits 1 if a user of OLD could break.",
     Diff,
     {{.name = "OLD", .help = "The .so that users have.", .required = true},
      {.name = "NEW", .help = "The .so that would replace it.", .required = true},
      JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
