#include "loader/cache.h"

#include "core/hash.h"

namespace keyway::host {
namespace {

// A file is this line and then the record. The name counts, so a misplaced file is corrupt too.
std::string Checksum(std::string_view name, std::string_view bytes) {
  return Hash({name, bytes}) + '\n';
}

Result<std::string> ReadFrom(const fs::path& folder, std::string_view name) {
  const MappedFile file = KW_TRY(MappedFile::Open(folder / name));
  const std::string_view record = file.bytes.substr(file.bytes.find('\n') + 1);
  if (!file.bytes.starts_with(Checksum(name, record))) {
    return Fail(KW_BAD_DATA, "{}: is corrupt, and is ignored", (folder / name).string());
  }
  return std::string(record);
}

}  // namespace

Cache::Cache(const Settings& settings) : settings_(settings) {}

std::optional<std::string> Cache::Read(std::string_view name) const {
  for (size_t i = settings_.cache_dir.empty() ? 1 : 0; i <= settings_.evidence_dirs.size(); ++i) {
    auto record = ReadFrom(i == 0 ? settings_.cache_dir : settings_.evidence_dirs[i - 1], name);
    if (record) return *std::move(record);
    if (record.error().code != KW_NOT_FOUND) WarnOnce(record.error().message);
  }
  return std::nullopt;
}

void Cache::Write(std::string_view name, std::string_view bytes) const {
  if (settings_.cache_dir.empty()) {
    WarnOnce(settings_.ignore_environment ? "no folder was given for it"
                                          : "neither XDG_CACHE_HOME nor HOME is set");
  } else if (const Status written = WriteTo(settings_.cache_dir, name, bytes); !written) {
    WarnOnce(written.error().message);
  }
}

void Cache::Remove(std::string_view name) const {
  std::error_code ignored;
  if (!settings_.cache_dir.empty()) fs::remove(settings_.cache_dir / name, ignored);
}

Status Cache::WriteTo(const fs::path& folder, std::string_view name, std::string_view bytes) {
  const fs::path path = folder / name;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) {
    return Fail(KW_FAILED, "{}: cannot make the folder: {}", path.parent_path().string(),
                error.message());
  }
  return ReplaceFile(path, Checksum(name, bytes).append(bytes));
}

void Cache::WarnOnce(std::string_view problem) const {
  if (warned_.exchange(true)) return;
  settings_.Log(
      KW_LOG_WARNING,
      fmt::format("cache: {}. Results are the same, but first-use checks are repeated; if "
                  "this lasts, set KEYWAY_CACHE_DIR to a writable folder",
                  problem));
}

}  // namespace keyway::host
