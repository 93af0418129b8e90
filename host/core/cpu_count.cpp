#include "core/cpu_count.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>
#include <string>

#include "core/text.h"

namespace keyway::host {
namespace {

namespace fs = std::filesystem;

// "max" in v2 and -1 in v1 mean that there is no quota.
std::optional<int> QuotaOf(const fs::path& group, bool v2) {
  int64_t quota = 0, period = 0;
  if (v2) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

}  // namespace

std::optional<int> CgroupCpuLimit(const fs::path& root) {
  std::optional<int> limit;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool v2 = controllers.empty();
    if (!v2 && std::ranges::count(Split(controllers, ","), "cpu") == 0) continue;
    // A container may see its own group as the mount's root, so every level counts that exists.
    const fs::path mount = root / "sys/fs/cgroup" / controllers;
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = QuotaOf(mount / group, v2)) {
        limit = std::min(*quota, limit.value_or(INT_MAX));
      }
      if (group.empty()) break;
    }
  }
  return limit;
}

int UsableCpus() {
  std::array<cpu_set_t, 8> mask{};  // Linux has at most 8192 CPUs.
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return 1;
  return std::min(CPU_COUNT_S(sizeof(mask), mask.data()), CgroupCpuLimit().value_or(INT_MAX));
}

}  // namespace keyway::host
