#include "core/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <system_error>
#include <utility>

namespace keyway::host {
namespace {

Error SystemError(const fs::path& path, std::string_view action) {
  const int code = errno;
  return Fail(code == ENOENT ? KW_NOT_FOUND : KW_FAILED,
              "{}: cannot {}: {}; check the path and its permissions", path.string(), action,
              std::generic_category().message(code));
}

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

}  // namespace

Result<MappedFile> MappedFile::Open(const fs::path& path, size_t most_bytes) {
  // Checked first, since opening a pipe would wait for a writer.
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return SystemError(path, "open it");
  if (!S_ISREG(status.st_mode)) {
    return Fail(KW_BAD_DATA, "{}: is {}; name a regular file", path.string(),
                S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  }
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file || fstat(fileno(file.get()), &status) != 0) return SystemError(path, "open it");
  const auto size = std::min(static_cast<size_t>(status.st_size), most_bytes);
  if (size == 0) return MappedFile{};
  void* const base = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (base == MAP_FAILED && errno == ENOMEM) {
    return Fail(KW_FAILED, "{}: cannot map its {} bytes; raise the limit on address space",
                path.string(), size);
  }
  if (base == MAP_FAILED) return SystemError(path, "map it");
  return MappedFile{{static_cast<const char*>(base), size},
                    {base, [size](void* start) { munmap(start, size); }}};
}

PendingFile::PendingFile(fs::path path, fs::path temporary)
    : path_(std::move(path)), temporary_(std::move(temporary)) {}

PendingFile::PendingFile(PendingFile&& other) noexcept
    : path_(std::move(other.path_)), temporary_(std::exchange(other.temporary_, {})) {}

PendingFile::~PendingFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

Result<PendingFile> PendingFile::Write(const fs::path& path,
                                       std::span<const std::string_view> pieces) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    return Fail(KW_INVALID_ARGUMENT, "{}: is not a regular file; name a file to write",
                path.string());
  }
  // A link stays a link, and the file that it names is replaced.
  const fs::path target = fs::exists(status) ? fs::canonical(path, ignored) : path;
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  const fs::path temporary = target.parent_path() / fmt::format(".keyway-{}-{}.tmp", gettid(), now);

  File file(std::fopen(temporary.c_str(), "wbxe"));
  if (!file) return SystemError(path, "write it");
  PendingFile pending(target, temporary);
  if (fs::exists(status)) fs::permissions(temporary, status.permissions(), ignored);
  for (const std::string_view piece : pieces) {
    if (!piece.empty() && std::fwrite(piece.data(), piece.size(), 1, file.get()) != 1)
      return SystemError(path, "write it");
  }
  if (std::fclose(file.release()) != 0) return SystemError(path, "write it");
  return pending;
}

Status PendingFile::Commit() {
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) return SystemError(path_, "replace it");
  temporary_.clear();
  return {};
}

Status ReplaceFile(const fs::path& path, std::string_view contents) {
  return KW_TRY(PendingFile::Write(path, {&contents, 1})).Commit();
}

}  // namespace keyway::host
