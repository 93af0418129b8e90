// What a command of `keyway` is made of. Each is a file in commands/, with a plain function and one
// statement that registers it:
//
//   Result<Exit> ListOps(const Arguments& arguments) { ... arguments.Text("OP") ... }
//   const Registration kOps({"ops", Group::kExplore, "List the ops.", ListOps,
//                            {{"OP", "An op to describe."}, JsonFlag()}});
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/result.h"

namespace keyway::cli {

using host::Fail;
using host::Result;
using host::Status;

// The process's exit code. A command that returns an Error exits with kFailure, after the message.
enum class Exit : uint8_t { kSuccess, kFailure, kUsage };

// Says what is wrong with the command line.
Exit UsageError(std::string_view message);

struct Parameter {
  enum class Takes : uint8_t { kNothing, kOne, kMany };

  // "OP" for a positional, "--op" or "-o,--output" for an option.
  std::string name;
  std::string help;
  // An option that takes many is repeated, once for each.
  Takes takes = Takes::kOne;
  bool required = false;
  // What an option's value is called in the help, such as "FILE".
  std::string value_name;
  // If there are any, no other value is accepted.
  std::vector<std::string> choices;
  // Only a positive integer is accepted.
  bool counts = false;
};
using Takes = Parameter::Takes;

// --json
Parameter JsonFlag();

// What the command line gave to the command's parameters and the global ones. An option goes by its
// last name: "--output".
class Arguments {
 public:
  void Set(std::string name, std::vector<std::string> values);

  bool Has(std::string_view name) const { return values_.contains(name); }
  // These two are empty if it was not given.
  std::string Text(std::string_view name) const;
  std::vector<std::string> List(std::string_view name) const;
  // For a parameter that `counts`.
  int Count(std::string_view name, int fallback) const;

 private:
  std::map<std::string, std::vector<std::string>, std::less<>> values_;
};

// The headings of `keyway --help`, in order.
enum class Group : uint8_t { kExplore, kRun, kWritePacks, kMeasure };

struct Command {
  std::string name;
  Group group;
  std::string help;
  Result<Exit> (*run)(const Arguments& arguments);
  std::vector<Parameter> parameters;
};

struct Registration {
  explicit Registration(Command command);
};

// By group, and then by name.
const std::vector<Command>& Commands();

}  // namespace keyway::cli
