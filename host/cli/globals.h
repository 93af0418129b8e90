// The flags that every command accepts, before or after its name, and the host that they describe.
#pragma once

#include <memory>
#include <vector>

#include "cli/command.h"
#include "dispatch/dispatcher.h"

namespace keyway::cli {

std::vector<Parameter> GlobalParameters();

// The host's warnings go to stderr. What the flags leave open, it takes from the environment.
Result<host::HostOptions> HostOptionsFrom(const Arguments& arguments);

// A lockfile that cannot be followed must not stop the commands that show why, or write a new one.
enum class Lockfiles : bool { kFollowed, kIgnored };
Result<std::unique_ptr<host::Dispatcher>> OpenHost(const Arguments& arguments,
                                                   Lockfiles lockfiles = Lockfiles::kFollowed);

// Whether a word on the command line names a shared library: pack.so, or pack.so.1.
bool IsLibraryPath(const host::fs::path& path);

}  // namespace keyway::cli
