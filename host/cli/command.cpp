#include "cli/command.h"

#include <algorithm>
#include <tuple>

#include "cli/output.h"
#include "core/text.h"

namespace keyway::cli {
namespace {

std::vector<Command>& Registered() {
  static std::vector<Command> commands;
  return commands;
}

}  // namespace

Exit UsageError(std::string_view message) {
  Note("keyway: {}\nRun with --help for usage.", message);
  return Exit::kUsage;
}

Parameter JsonFlag() { return {"--json", "Print a JSON array of objects.", Takes::kNothing}; }

void Arguments::Set(std::string name, std::vector<std::string> values) {
  values_[std::move(name)] = std::move(values);
}

std::string Arguments::Text(std::string_view name) const {
  const std::vector<std::string> values = List(name);
  return values.empty() ? std::string() : values.back();
}

std::vector<std::string> Arguments::List(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::vector<std::string>() : found->second;
}

int Arguments::Count(std::string_view name, int fallback) const {
  return host::ParseNumber<int>(Text(name)).value_or(fallback);
}

Registration::Registration(Command command) {
  const auto order = [](const Command& c) { return std::tie(c.group, c.name); };
  const auto place = std::ranges::upper_bound(Registered(), order(command), {}, order);
  Registered().insert(place, std::move(command));
}

const std::vector<Command>& Commands() { return Registered(); }

}  // namespace keyway::cli
