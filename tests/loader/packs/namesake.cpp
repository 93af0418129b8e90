// For packs that define the same C++ symbols as each other, and as the host's protobuf. Each
// answers with its own VERSION only if every one of them binds to its own.
#include <string>

#pragma GCC visibility push(default)

namespace google::protobuf::internal {
[[gnu::noinline]] std::string VersionString(int) { return VERSION; }
}  // namespace google::protobuf::internal

[[gnu::noinline]] inline std::string& Singleton() {
  static std::string version = google::protobuf::internal::VersionString(0);
  return version;
}

extern "C" const char* dependency_version() { return Singleton().c_str(); }

#pragma GCC visibility pop
