// Bringing a library's code into this process. Errors are refusals (loader/reason.h).
#pragma once

#include <vector>

#include "keyway/abi/provider.h"
#include "loader/library_file.h"

namespace keyway::host {

inline constexpr const char* kEntrySymbol = "kw_provider_entry";
using ProviderEntry = decltype(&kw_provider_entry);

// Runs the library's constructors. It is never unloaded: plans, and its own threads and
// thread-local destructors, may point into its code.
Result<ProviderEntry> LoadEntry(const LibraryFile& library);

// All that a loaded library links, directly or not, as the dynamic linker found it.
std::vector<LibraryFile> LinkedLibraries(const LibraryFile& library);

// GNU's, LLVM's or Intel's, under its own name or one that a Python wheel gave it.
bool IsOpenMpRuntime(const fs::path& library);
std::vector<std::string> LoadedOpenMpRuntimes();
// Loads and initializes one, which is when it objects to another.
void StartOpenMpRuntime(const fs::path& library);

}  // namespace keyway::host
