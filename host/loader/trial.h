// The trial load, which finds out whether a library can be loaded before the host relies on it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/services.h"
#include "loader/cache.h"
#include "loader/helper_process.h"
#include "loader/library_file.h"
#include "loader/provider.h"

namespace keyway::host {

// All that decides a trial's outcome, but for the machine.
struct TrialSubject {
  // A hash of the CPU, the options, and the values of the variables.
  std::string Context() const;

  const LibraryFile& library;
  std::string binary_hash;
  std::vector<std::string> options;      // "name=value"
  std::vector<std::string> environment;  // The names that its contracts list.
  std::vector<int32_t> device_kinds;     // Those that it may drive.
};

// What a library showed when it loaded.
struct Trial {
  std::string variant;
  std::vector<std::string> entry_points;
  // A hash of the libraries that it links.
  std::string dependencies;
  bool changes_float_mode = false;
  // As the cache has it.
  std::string record_name, record;
  std::vector<DeviceInfo> devices;
};

// Recalls the trial from the cache, or else holds it where the helper mode says. There is none if
// that mode is kNever and none is stored. An error is a refusal (loader/reason.h), or KW_CANCELLED.
Result<std::optional<Trial>> TryLoading(const TrialSubject& subject, const Settings& settings,
                                        const Services& services, const Cache& cache);

// The helper's side.
inline constexpr std::string_view kTrialMode = "trial";
void ServeTrial(const HostChannel& host);

}  // namespace keyway::host
