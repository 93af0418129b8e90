#include "loader/discovery.h"

#include <algorithm>
#include <set>

#include "loader/reason.h"

namespace keyway::host {
namespace {

// As the shell expands *.so, which leaves out the hidden files of copies in progress.
bool IsLibraryName(const fs::path& path) {
  return path.extension() == ".so" && !path.filename().native().starts_with('.');
}

std::vector<fs::path> LibrariesIn(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> libraries;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (IsLibraryName(entry->path())) libraries.push_back(entry->path());
  }
  std::ranges::sort(libraries);
  return libraries;
}

}  // namespace

std::vector<FoundLibrary> Discover(const Settings& settings) {
  std::vector<FoundLibrary> found;
  std::set<fs::path> searched;
  const auto search = [&](const fs::path& place, bool named) {
    std::error_code error;
    if (!searched.insert(fs::weakly_canonical(place / "", error)).second && !error) return;
    const fs::file_status status = fs::status(place, error);
    if (named && !fs::is_directory(status) && (fs::exists(status) || IsLibraryName(place))) {
      found.push_back({place, named});
      return;
    }
    for (fs::path& path : LibrariesIn(place, error)) found.push_back({std::move(path), named});
    if (error && (named || error != std::errc::no_such_file_or_directory)) {
      settings.Log(KW_LOG_WARNING, fmt::format("{}: cannot look for providers there: {}",
                                               place.string(), error.message()));
    }
  };

  for (const fs::path& place : settings.plugin_dirs) search(place, true);
  if (const fs::path data = settings.UserDir("XDG_DATA_HOME", ".local/share"); !data.empty()) {
    search(data / "providers", false);
  }
  if (const fs::path prefix = InstallPrefix(); prefix.is_absolute()) {
    search(prefix / "lib/keyway/providers", false);
  }
  return found;
}

Status CheckLocation(const FoundLibrary& library) {
  if (library.named) return {};
  std::error_code ignored;
  const fs::path target = fs::canonical(library.path, ignored);
  for (const fs::path& place : {library.path.parent_path(), target.parent_path(), target}) {
    const fs::file_status status = fs::status(place, ignored);
    if (fs::exists(status) && (status.permissions() & fs::perms::others_write) != fs::perms::none) {
      return Refuse(
          Reason::kUnsafeLocation,
          "is not loaded, since any user can write to {}; run `chmod o-w` on that, or name "
          "the folder with --plugin-dir or KEYWAY_PLUGIN_PATH",
          place.string());
    }
  }
  return {};
}

}  // namespace keyway::host
