// Where providers are looked for.
#pragma once

#include <vector>

#include "core/file.h"
#include "core/settings.h"

namespace keyway::host {

struct FoundLibrary {
  fs::path path;
  // Whether the user named it or its folder, and so vouches for it.
  bool named;
};

// Every *.so, in search order, and by name within a folder. A folder is searched once.
std::vector<FoundLibrary> Discover(const Settings& settings);

// Refuses (loader/reason.h) a library that was not named, and that any user could have put there.
Status CheckLocation(const FoundLibrary& library);

}  // namespace keyway::host
