// Tells apart the providers in a tree of contracts, since each is checked on its own.
#pragma once

#include <span>
#include <vector>

#include "core/file.h"

namespace keyway::host {

struct ContractSets {
  // Files of ops and block types that belong to no provider, and whatever cannot be listed.
  std::vector<fs::path> catalogue;
  // A file with a `provider` block, and the other files in and below its folder. Kernels outside
  // such a folder join the provider if there is just one, and are otherwise grouped by folder.
  std::vector<std::vector<fs::path>> packs;
};

// `paths` are files and folders. A file that they reach twice appears once.
ContractSets SortIntoSets(std::span<const fs::path> paths);

}  // namespace keyway::host
