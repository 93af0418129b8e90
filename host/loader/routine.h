// The host's own code in the place of a kernel's, prepared for one call.
#pragma once

#include <string>
#include <vector>

#include "core/result.h"
#include "keyway/provider.h"

namespace keyway::host {

class Routine {
 public:
  virtual ~Routine() = default;

  virtual size_t workspace_size() const = 0;
  // A line for each step.
  virtual std::vector<std::string> Describe() const = 0;
  // It gets what a kernel's run() would, and is as safe from many threads.
  virtual Status Run(const kw_call& call) const = 0;
};

}  // namespace keyway::host
