// keyway-helper MODE: runs a provider's code for a host, at a safe distance from it.
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "evidence/helper_mode.h"
#include "loader/helper_process.h"
#include "loader/trial.h"

namespace keyway::host {
namespace {

struct Mode {
  std::string_view name;
  void (*serve)(const HostChannel& host);
};

constexpr Mode kModes[] = {
    {kTrialMode, ServeTrial},
    {kEvidenceMode, ServeEvidence},
};

Status Serve(std::string_view name) {
  const HostChannel host = KW_TRY(HostChannel::Open());
  // Crashes are expected here, and are reported by the host.
  const rlimit no_core_files{};
  setrlimit(RLIMIT_CORE, &no_core_files);
  for (const Mode& mode : kModes) {
    if (mode.name != name) continue;
    mode.serve(host);
    // A provider's destructors could only hang or crash, with nobody left to tell.
    _exit(0);
  }
  return Fail(KW_INVALID_ARGUMENT, "has no mode \"{}\"; it is from another version of Keyway",
              name);
}

}  // namespace
}  // namespace keyway::host

int main(int argc, char** argv) {
  const keyway::host::Status served = keyway::host::Serve(argc == 2 ? argv[1] : "");
  std::fprintf(stderr, "keyway-helper: %s\n", served.error().message.c_str());
  return 2;
}
