// Lockfiles: choices written down, for another process or machine to follow or to fail on.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "loader/registry.h"

namespace keyway::host {

class Lockfile {
 public:
  // Fails unless every kernel that the file pins is here, at the pinned revision.
  static Result<Lockfile> Read(const fs::path& path, const Registry& registry);

  // Pins kernels, in order, for a whole key, or for the one call whose text is given.
  void Pin(const Key& key, std::string call, std::vector<const Kernel*> kernels);
  // With `exact`, the providers' binaries are pinned too.
  std::string Serialize(const DTypes& dtypes, bool exact) const;

  // Null if the lockfile leaves the call open.
  const std::vector<const Kernel*>* Find(const Call& call, const DTypes& dtypes) const;

  struct Entry {
    Key key;
    std::string call;
    std::vector<const Kernel*> kernels;
  };
  std::vector<Entry> entries() const;
  bool empty() const { return entries_.empty(); }

 private:
  using Place = std::tuple<std::string, int32_t, OperandDTypes, std::string>;
  std::map<Place, Entry> entries_;
};

}  // namespace keyway::host
