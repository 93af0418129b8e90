// Reading files without copying them, and replacing them without a moment in between.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "core/result.h"

namespace keyway::host {

namespace fs = std::filesystem;

// A whole file, mapped read-only. Copies share the mapping.
struct MappedFile {
  // Maps no more than the first `most_bytes`. To enforce a limit, ask for one byte over it.
  static Result<MappedFile> Open(const fs::path& path, size_t most_bytes = SIZE_MAX);

  std::string_view bytes;
  std::shared_ptr<const void> mapping;
};

// New contents for a file, written beside it. Until Commit() the file stays as it was, so several
// can be written first and committed together.
class PendingFile {
 public:
  static Result<PendingFile> Write(const fs::path& path, std::span<const std::string_view> pieces);

  PendingFile(PendingFile&& other) noexcept;
  PendingFile& operator=(PendingFile&&) = delete;
  ~PendingFile();

  Status Commit();

 private:
  PendingFile(fs::path path, fs::path temporary);

  fs::path path_;
  fs::path temporary_;
};

// Readers see the old contents or the new, never a part.
Status ReplaceFile(const fs::path& path, std::string_view contents);

}  // namespace keyway::host
