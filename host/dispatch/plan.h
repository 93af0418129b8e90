// The choice for one call, ready to run: a prepared kernel, and the copies that its layouts need.
#pragma once

#include <string>
#include <vector>

#include "loader/launch.h"

namespace keyway::host {

class Plan {
 public:
  const Kernel& kernel() const;
  size_t workspace_size() const;
  int threads() const;
  // A line for each copy: "copies b to the contiguous layout (1048576 bytes)".
  std::vector<std::string> Copies() const;

  // `workspace` has workspace_size() bytes, aligned to 64.
  Status Run(const Call& call, void* workspace) const;
};

}  // namespace keyway::host
