#include "loader/dynamic_loading.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <set>

#define BOOST_DLL_USE_STD_FS
#include <boost/dll/shared_library.hpp>

#include "loader/reason.h"

namespace keyway::host {
namespace {

namespace dll = boost::dll;

Result<dll::shared_library> Load(const fs::path& path) {
  const auto mode = dll::load_mode::rtld_now | dll::load_mode::rtld_local |
                    static_cast<dll::load_mode::type>(RTLD_NODELETE);
  std::error_code error;
  dll::shared_library library(path, error, mode);
  if (!error) return library;

  // Boost's code is the same for every failure; the dynamic linker knows the cause.
  const char* const text = dlerror();
  std::string_view cause = text == nullptr ? "no reason was given" : text;
  if (const std::string own = path.native() + ": "; cause.starts_with(own))
    cause.remove_prefix(own.size());
  if (const size_t end = cause.find(": cannot open shared object file"); end != cause.npos) {
    return Refuse(Reason::kMissingLibrary,
                  "needs {}, which is missing; install it, or add its folder to LD_LIBRARY_PATH",
                  cause.substr(0, end));
  }
  if (cause.find("undefined symbol") != cause.npos || cause.find("version `") != cause.npos) {
    return Refuse(
        Reason::kMissingSymbol,
        "needs a symbol that is missing ({}); link the library that defines it, or rebuild "
        "against the versions installed here",
        cause);
  }
  return Refuse(Reason::kLoadFailed, "cannot be loaded ({}); rebuild it for this system", cause);
}

// The file behind a name that is loaded already, or nothing.
fs::path LoadedPath(const std::string& name) {
  void* const handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return {};
  link_map* map = nullptr;
  fs::path path = dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
  dlclose(handle);
  return path;
}

// dlopen() answers a name that it has seen with the library that it loaded then, even if a new
// build has replaced the file. A spelling of the path that encodes the inode makes it look again.
fs::path FreshSpelling(const LibraryFile& library) {
  if (LoadedPath(library.path).empty()) return library.path;
  std::string spelling = library.path.parent_path().native() + '/';
  for (uint64_t bits = library.inode; bits != 0; bits >>= 1)
    spelling += (bits & 1) != 0 ? "./" : ".//";
  return spelling + library.path.filename().native();
}

}  // namespace

Result<ProviderEntry> LoadEntry(const LibraryFile& library) {
  const dll::shared_library loaded = KW_TRY(Load(FreshSpelling(library)));
  if (!loaded.has(kEntrySymbol)) {
    return Refuse(Reason::kMissingSymbol,
                  "has contracts, but does not export {}; define it with KW_PROVIDER()",
                  kEntrySymbol);
  }
  return &loaded.get<std::remove_pointer_t<ProviderEntry>>(kEntrySymbol);
}

std::vector<LibraryFile> LinkedLibraries(const LibraryFile& library) {
  std::vector<LibraryFile> linked;
  std::vector<std::string_view> names = library.elf.needed;
  std::set<std::string_view> seen;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!seen.insert(names[i]).second) continue;
    if (auto file = LibraryFile::Open(LoadedPath(std::string(names[i])))) {
      names.insert(names.end(), file->elf.needed.begin(), file->elf.needed.end());
      linked.push_back(*std::move(file));
    }
  }
  return linked;
}

bool IsOpenMpRuntime(const fs::path& library) {
  const std::string name = library.filename();
  const std::string stem = name.substr(0, name.find_first_of(".-"));
  return stem == "libgomp" || stem == "libomp" || stem == "libomp5" || stem == "libiomp5";
}

std::vector<std::string> LoadedOpenMpRuntimes() {
  std::vector<std::string> runtimes;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* found) {
        if (IsOpenMpRuntime(info->dlpi_name)) {
          static_cast<std::vector<std::string>*>(found)->emplace_back(info->dlpi_name);
        }
        return 0;
      },
      &runtimes);
  return runtimes;
}

void StartOpenMpRuntime(const fs::path& library) {
  constexpr const char* kQuery = "omp_get_max_threads";
  if (const auto loaded = Load(library); loaded && loaded->has(kQuery))
    loaded->get<int()>(kQuery)();
}

}  // namespace keyway::host
