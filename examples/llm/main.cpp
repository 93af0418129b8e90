// keyway-llm: a language model on Keyway's public API. docs/llm.md is the manual.
#include <fmt/core.h>

#include "commands.h"

namespace llm {
namespace {

keyway::Host OpenHost(const Options& options) {
  std::vector<const char*> plugin_dirs;
  for (const std::string& dir : options.plugin_dirs) plugin_dirs.push_back(dir.c_str());
  plugin_dirs.push_back(nullptr);
  keyway::Policy policy;
  policy.precision = options.precision;
  policy.prefer = options.prefer ? options.prefer->c_str() : nullptr;

  keyway::Options host;
  host.plugin_dirs = plugin_dirs.data();
  host.threads = static_cast<int32_t>(options.threads);
  host.policy = &policy;
  host.log = [](void*, int32_t level, const char* message) {
    if (level >= KW_LOG_WARNING) std::fprintf(stderr, "keyway-llm: %s\n", message);
  };
  return keyway::Host(host);
}

void Run(Options options) {
  Profile profile;
  if (options.profile) options.session.profile = &profile;
  const keyway::Host host = OpenHost(options);
  const Model model(keyway::File(host, options.model));
  (options.bench ? Bench : options.perplexity ? Perplexity : Generate)(host, model, options);
  fmt::print(stderr, "{}", profile.Report());
}

}  // namespace
}  // namespace llm

int main(int argc, char** argv) {
  try {
    if (const auto options = llm::ParseOptions(argc, argv)) llm::Run(*options);
    return 0;
  } catch (const llm::UsageError& error) {
    fmt::print(stderr, "keyway-llm: {}; see keyway-llm --help\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "keyway-llm: {}\n", error.what());
    return 1;
  }
}
