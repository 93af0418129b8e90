// How one host is set up.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/result.h"
#include "keyway/abi/services.h"

namespace keyway::host {

// Where a provider's code is tried and verified.
enum class HelperMode : uint8_t { kSpawn, kInProcess, kNever };

// An application's own threads, in the place of the host's pool.
using Executor = std::function<void(int64_t count, kw_task task, void* context)>;

struct Settings {
  // Folders, or single libraries; Resolve() appends KEYWAY_PLUGIN_PATH. After them the loader
  // searches the user's data folder, and then the bundled providers.
  std::vector<std::filesystem::path> plugin_dirs;
  // KEYWAY_CACHE_DIR. Empty once resolved means that there is no cache.
  std::filesystem::path cache_dir;
  // Exported evidence, which is only read. KEYWAY_EVIDENCE_PATH.
  std::vector<std::filesystem::path> evidence_dirs;
  // "provider.name=value". KEYWAY_PROVIDER_OPTIONS, separated by commas.
  std::vector<std::string> provider_options;
  // KEYWAY_THREADS; 0 means as many as the affinity mask and the cgroup quota allow.
  int threads = 0;
  Executor executor;
  // KEYWAY_HELPER: spawn, in_process or never. Unset means spawn.
  std::optional<HelperMode> helper;
  // Takes a KW_LOG_* level. May be empty.
  std::function<void(int level, std::string_view message)> log;
  bool ignore_environment = false;

  // An environment variable, or nothing if it is unset or the environment is ignored.
  std::string Environment(const char* name) const;
  // Keyway's folder in an XDG base directory, or nothing if there is no home.
  std::filesystem::path UserDir(const char* variable, std::string_view under_home) const;
  void Log(int level, std::string_view message) const;
};

// Fills in what was left open, from the environment and the defaults. Afterwards `threads` and
// `helper` are set. A variable with a bad value is an error that names it.
Result<Settings> Resolve(Settings settings);

// The folder that holds bin/, lib/ and libexec/, found from where the host's own code was loaded.
std::filesystem::path InstallPrefix();

}  // namespace keyway::host
