// A provider's code, which this process loads only when it is first needed.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_set>

#include "loader/instance.h"
#include "loader/provider.h"

namespace keyway::host {

class Library {
 public:
  using Loader = std::function<Result<std::unique_ptr<Instance>>()>;

  explicit Library(Loader load) : load_(std::move(load)) {}

  // Safe from any thread. The outcome of the first call stands, and an error is a refusal.
  Result<const Instance*> Get();

 private:
  Loader load_;
  std::mutex mutex_;
  std::optional<Result<std::unique_ptr<Instance>>> instance_;
};

// Opens a library again, and refuses it unless it is still the build that has `binary_hash`. With
// the `stamp` that it had then, an unchanged file is not hashed.
Result<LibraryFile> Reopen(const fs::path& path, std::string_view binary_hash,
                           std::string_view stamp = {});

// Refuses a provider whose contracts name an entry point that its link registry lacks.
Status CheckEntryPoints(std::span<const Kernel> kernels,
                        const std::unordered_set<std::string_view>& registry);

}  // namespace keyway::host
