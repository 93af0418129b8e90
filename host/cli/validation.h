// Takes contract files, folders and providers through the checks that the loader applies.
#pragma once

#include <string>
#include <vector>

#include "core/settings.h"
#include "text/contract_files.h"

namespace keyway::cli {

struct Validation {
  std::vector<host::LocatedFinding> findings;
  // A line for each op and kernel contract that has no error.
  std::vector<std::string> passed;
  size_t files = 0;
};

// A provider is given by its file or its name. It is loaded on trial, to see that its entry points
// resolve. `check_ops` are spec-only ops to check at every level.
host::Result<Validation> ValidatePaths(const std::vector<std::string>& paths,
                                       const std::vector<std::string>& check_ops,
                                       const host::Settings& settings);

}  // namespace keyway::cli
