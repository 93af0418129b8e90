#include "core/settings.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

#include "core/cpu_count.h"
#include "core/text.h"

namespace keyway::host {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxThreads = 4096;

// The application may change its working directory later.
fs::path Absolute(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  return error ? path : absolute;
}

// An empty entry is dropped: it never stands for the working directory, as it does in PATH.
void ResolvePaths(std::vector<fs::path>& paths, const std::string& variable) {
  for (const std::string_view path : Split(variable, ":")) paths.emplace_back(path);
  std::erase(paths, fs::path());
  std::ranges::transform(paths, paths.begin(), Absolute);
}

fs::path CacheDir(const Settings& settings) {
  if (!settings.cache_dir.empty()) return Absolute(settings.cache_dir);
  const std::string named = settings.Environment("KEYWAY_CACHE_DIR");
  return named.empty() ? settings.UserDir("XDG_CACHE_HOME", ".cache") : Absolute(named);
}

Result<int> Threads(const Settings& settings) {
  const std::string variable = settings.Environment("KEYWAY_THREADS");
  const bool from_variable = settings.threads == 0 && !variable.empty();
  const int threads =
      from_variable ? ParseNumber<int>(Trim(variable)).value_or(-1) : settings.threads;
  if (threads < 0 || threads > kMaxThreads) {
    return Fail(
        KW_INVALID_ARGUMENT, "{} is not a thread count; give 1 to {}, or 0 for every usable CPU",
        from_variable ? "KEYWAY_THREADS=" + variable : std::to_string(threads), kMaxThreads);
  }
  return threads == 0 ? UsableCpus() : threads;
}

Result<HelperMode> Helper(const Settings& settings) {
  if (settings.helper) return *settings.helper;
  const std::string mode = settings.Environment("KEYWAY_HELPER");
  if (mode.empty() || mode == "spawn") return HelperMode::kSpawn;
  if (mode == "in_process") return HelperMode::kInProcess;
  if (mode == "never") return HelperMode::kNever;
  return Fail(KW_INVALID_ARGUMENT,
              "KEYWAY_HELPER={} is not a helper mode; use spawn, in_process or never", mode);
}

// A provider that meets one option twice takes the last, so the application's come last.
Result<std::vector<std::string>> ProviderOptions(const Settings& settings) {
  const std::string variable = settings.Environment("KEYWAY_PROVIDER_OPTIONS");
  std::vector<std::string> options = Collect(Split(variable, ","), std::identity());
  const size_t from_variable = options.size();
  options.insert(options.end(), settings.provider_options.begin(), settings.provider_options.end());
  for (size_t i = 0; i < options.size(); ++i) {
    const size_t dot = options[i].find('.'), equals = options[i].find('=');
    if (equals == std::string::npos || dot == 0 || dot >= equals || dot + 1 == equals) {
      return Fail(
          KW_INVALID_ARGUMENT,
          "{}\"{}\" is not a provider option; write provider.name=value, as in cpu.isa=avx2",
          i < from_variable ? "KEYWAY_PROVIDER_OPTIONS: " : "", options[i]);
    }
  }
  return options;
}

}  // namespace

std::string Settings::Environment(const char* name) const {
  const char* const value = ignore_environment ? nullptr : secure_getenv(name);
  return value == nullptr ? "" : value;
}

fs::path Settings::UserDir(const char* variable, std::string_view under_home) const {
  if (const fs::path base = Environment(variable); base.is_absolute()) return base / "keyway";
  if (const fs::path home = Environment("HOME"); home.is_absolute()) {
    return home / under_home / "keyway";
  }
  return {};
}

void Settings::Log(int level, std::string_view message) const {
  if (log) log(level, message);
}

Result<Settings> Resolve(Settings settings) {
  ResolvePaths(settings.plugin_dirs, settings.Environment("KEYWAY_PLUGIN_PATH"));
  ResolvePaths(settings.evidence_dirs, settings.Environment("KEYWAY_EVIDENCE_PATH"));
  settings.cache_dir = CacheDir(settings);
  settings.provider_options = KW_TRY(ProviderOptions(settings));
  settings.threads = KW_TRY(Threads(settings));
  settings.helper = KW_TRY(Helper(settings));
  return settings;
}

fs::path InstallPrefix() {
  Dl_info info;
  link_map* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&InstallPrefix), &info, reinterpret_cast<void**>(&map),
          RTLD_DL_LINKMAP);
  fs::path file = "/proc/self/exe";
  // A library's own name may be relative to a working directory that has since changed.
  if (std::array<char, PATH_MAX> origin{};
      map != nullptr && map->l_name[0] != '\0' && dlinfo(map, RTLD_DI_ORIGIN, origin.data()) == 0) {
    file = origin.data() / fs::path(map->l_name).filename();
  }
  std::error_code ignored;
  return fs::weakly_canonical(file, ignored).parent_path().parent_path();
}

}  // namespace keyway::host
