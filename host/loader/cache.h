// Small records that outlive a process. Losing them costs time only, so nothing here fails: a cache
// that is absent, read-only or corrupt is a run of misses, and one warning in the log.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.h"
#include "core/settings.h"

namespace keyway::host {

// Safe from many threads and processes: a record is one file, replaced whole, and the last writer
// wins. Its name is a relative path of the host's own making, such as "trials/<hash>".
class Cache {
 public:
  // Takes `cache_dir`, `evidence_dirs` and `log` from resolved settings, and touches no file yet.
  explicit Cache(const Settings& settings);

  // From the cache folder, or else from the first evidence folder that has it intact.
  std::optional<std::string> Read(std::string_view name) const;
  void Write(std::string_view name, std::string_view bytes) const;
  // From the cache folder alone.
  void Remove(std::string_view name) const;

  // Writes a record into another folder, which can then serve as an evidence folder.
  static Status WriteTo(const fs::path& folder, std::string_view name, std::string_view bytes);

 private:
  void WarnOnce(std::string_view problem) const;

  Settings settings_;
  mutable std::atomic<bool> warned_ = false;
};

}  // namespace keyway::host
