#include "loader/library.h"

#include <algorithm>

#include "core/text.h"
#include "loader/reason.h"

namespace keyway::host {

Result<const Instance*> Library::Get() {
  const std::lock_guard lock(mutex_);
  if (!instance_) instance_ = load_();
  if (!*instance_) return instance_->error();
  return (**instance_).get();
}

Result<LibraryFile> Reopen(const fs::path& path, std::string_view binary_hash,
                           std::string_view stamp) {
  LibraryFile file = KW_TRY(LibraryFile::Open(path));
  if (file.stamp == stamp || file.ContentHash(nullptr) == binary_hash) return file;
  return Refuse(
      Reason::kReplaced,
      "was replaced after its contracts were read; start the program, or its host, again");
}

Status CheckEntryPoints(std::span<const Kernel> kernels,
                        const std::unordered_set<std::string_view>& registry) {
  for (const Kernel& kernel : kernels) {
    if (kernel.claim->describe_only || registry.contains(kernel.entry_point())) continue;
    std::vector<std::string> names = Collect(registry, std::identity());
    std::ranges::sort(names);
    return Refuse(Reason::kUnknownEntryPoint,
                  "its contract for {} names the entry point \"{}\", which is not in its link "
                  "registry; register it or correct the contract, then rebuild{}",
                  kernel.claim->op->name, kernel.entry_point(),
                  DidYouMean(kernel.entry_point(), names));
  }
  return {};
}

}  // namespace keyway::host
