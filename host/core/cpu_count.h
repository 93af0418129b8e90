// How many CPUs this process may keep busy.
#pragma once

#include <filesystem>
#include <optional>

namespace keyway::host {

// The tightest CPU quota of the process's cgroups (v1 or v2) and their ancestors, rounded up.
// `root` is the folder that holds proc/ and sys/.
std::optional<int> CgroupCpuLimit(const std::filesystem::path& root = "/");

// Those in the affinity mask, or fewer if a quota says so.
int UsableCpus();

}  // namespace keyway::host
