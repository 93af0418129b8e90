// keyway validate: every finding of the static checks, on contract files or built providers.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/output.h"
#include "cli/validation.h"
#include "core/text.h"
#include "dispatch/reports.h"

namespace keyway::cli {
namespace {

using host::Level;
using host::LocatedFinding;

std::vector<std::string> AllLevels() {
  const auto levels = {Level::kSchema, Level::kSignature, Level::kShape, Level::kDType,
                       Level::kBench};
  return host::Collect(levels, [](Level level) { return Name(level); });
}

void PrintAsJson(const std::vector<LocatedFinding>& findings) {
  host::Json report = host::Json::array();
  for (const LocatedFinding& located : findings) {
    report.push_back({{"file", located.file},
                      {"line", located.line},
                      {"level", Name(located.finding.level)},
                      {"severity", located.is_warning() ? "warning" : "error"},
                      {"field", located.finding.where},
                      {"message", located.finding.message}});
  }
  PrintJson(report);
}

Result<Exit> Validate(const Arguments& arguments) {
  const std::vector<std::string> all = AllLevels();
  const std::string wanted =
      host::Join(arguments.Has("--levels") ? arguments.List("--levels") : all);
  const std::vector<std::string_view> levels = host::Split(wanted, ",");
  if (levels.empty()) return UsageError("--levels: name some of " + host::Join(all));
  for (const std::string_view level : levels) {
    if (std::ranges::count(all, level) > 0) continue;
    return UsageError(fmt::format("--levels: \"{}\" is not one of {}", level, host::Join(all)));
  }

  Validation validation = KW_TRY(ValidatePaths(arguments.List("PATH"), arguments.List("--check-op"),
                                               KW_TRY(HostOptionsFrom(arguments)).settings));
  std::vector<LocatedFinding>& findings = validation.findings;
  // What cannot be read, and so has no field, has passed no level.
  const size_t hidden = std::erase_if(findings, [&](const LocatedFinding& located) {
    return !located.finding.where.empty() &&
           std::ranges::count(levels, Name(located.finding.level)) == 0;
  });
  for (LocatedFinding& located : findings) {
    if (arguments.Has("--strict")) located.finding.kind = host::Finding::Kind::kError;
  }
  const size_t warnings = std::ranges::count_if(findings, &LocatedFinding::is_warning);
  const size_t errors = findings.size() - warnings;

  if (arguments.Has("--verbose")) {
    for (const std::string& line : validation.passed) Note("{}", line);
  }
  if (arguments.Has("--json")) {
    PrintAsJson(findings);
  } else {
    for (const LocatedFinding& located : findings) Print("{}", Format(located));
    Print("{} and {} in {}", Count(errors, "error"), Count(warnings, "warning"),
          Count(validation.files, "file"));
  }
  if (hidden > 0)
    Note("Not shown: {} at other levels, which may hide more.", Count(hidden, "finding"));
  return errors > 0 ? Exit::kFailure : Exit::kSuccess;
}

const Registration kValidate(
    {"validate",
     Group::kWritePacks,
     "Check contracts, and report every finding.",
     Validate,
     {{"PATH", "Contract files, folders of them, or providers.", Takes::kMany, true},
      {"--levels", "Report only these of schema,signature,shape,dtype,bench.", Takes::kMany, false,
       "LIST"},
      {"--check-op", "Check this spec-only op at every level.", Takes::kMany, false, "OP"},
      {"--strict", "Treat warnings as errors.", Takes::kNothing},
      {"--verbose", "Also list what passed.", Takes::kNothing},
      JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
