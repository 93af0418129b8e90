// The `keyway` command: reads the command line, and runs the command that it names.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <array>
#include <cstdio>

#include "cli/command.h"
#include "cli/globals.h"
#include "cli/output.h"
#include "core/text.h"

namespace keyway::cli {
namespace {

constexpr std::array kHeadings = {"Explore", "Run", "Write packs", "Prove and measure"};

// What is wrong with a value, or nothing.
std::string CheckValue(const Parameter& parameter, const std::string& value) {
  if (parameter.counts && host::ParseNumber<int>(value).value_or(0) < 1) {
    return fmt::format("\"{}\" is not a positive integer", value);
  }
  if (!parameter.choices.empty() && std::ranges::count(parameter.choices, value) == 0) {
    return fmt::format("\"{}\" is not one of {}", value, host::Join(parameter.choices));
  }
  return {};
}

void Declare(CLI::App& app, const Parameter& parameter) {
  if (parameter.takes == Takes::kNothing) {
    app.add_flag(parameter.name)->description(parameter.help)->disable_flag_override();
    return;
  }
  CLI::Option* option = app.add_option(parameter.name)->description(parameter.help);
  option->required(parameter.required);
  option->check([parameter](const std::string& value) { return CheckValue(parameter, value); });
  option->type_name(parameter.counts            ? "N"
                    : parameter.choices.empty() ? parameter.value_name
                                                : host::Join(parameter.choices, "|"));
  if (parameter.takes == Takes::kOne) return;
  option->take_all();
  if (!option->nonpositional()) option->expected(1, -1)->allow_extra_args();
}

void Gather(const CLI::App& app, Arguments& arguments) {
  for (const CLI::Option* option : app.get_options()) {
    if (option->count() > 0) arguments.Set(option->get_name(), option->results());
  }
}

Exit Run(const Command& command, const Arguments& arguments) {
  const Result<Exit> exit = command.run(arguments);
  if (!exit) Note("keyway: {}", exit.error().message);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    Note("keyway: cannot write to standard output");
    return Exit::kFailure;
  }
  return exit ? *exit : Exit::kFailure;
}

Exit Main(int argc, char** argv) {
  CLI::App app("Tensor kernels behind a stable C ABI, proven and ranked.", "keyway");
  app.set_version_flag("--version", "keyway " KEYWAY_VERSION);
  app.get_formatter()->column_width(36);
  app.require_subcommand(0, 1)->fallthrough();
  for (const Parameter& parameter : GlobalParameters()) Declare(app, parameter);
  for (const Command& command : Commands()) {
    CLI::App* parser = app.add_subcommand(command.name, command.help);
    parser->group(kHeadings.at(static_cast<size_t>(command.group)));
    parser->footer("The options of `keyway --help` may also come after the command.");
    for (const Parameter& parameter : command.parameters) Declare(*parser, parameter);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return Exit::kSuccess;
  } catch (const CLI::ParseError& error) {
    const std::vector<std::string> extras = app.remaining();
    if (!app.get_subcommands().empty() || extras.empty() || extras[0].starts_with('-')) {
      return UsageError(error.what());
    }
    const std::vector<std::string> names = host::Collect(Commands(), &Command::name);
    return UsageError(
        fmt::format("unknown command \"{}\"{}", extras[0], host::DidYouMean(extras[0], names)));
  }

  for (const Command& command : Commands()) {
    if (!app.got_subcommand(command.name)) continue;
    Arguments arguments;
    Gather(app, arguments);
    Gather(*app.get_subcommand(command.name), arguments);
    return Run(command, arguments);
  }
  Note("{}", app.help());
  return Exit::kUsage;
}

}  // namespace
}  // namespace keyway::cli

int main(int argc, char** argv) {
  try {
    return static_cast<int>(keyway::cli::Main(argc, argv));
  } catch (const std::exception& error) {
    keyway::cli::Note("keyway: {}", error.what());
    return static_cast<int>(keyway::cli::Exit::kFailure);
  }
}
