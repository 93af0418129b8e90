#include "loader/library_file.h"

#include <sys/stat.h>

#include <ctime>

#include "core/hash.h"
#include "keyway/trial.pb.h"
#include "loader/reason.h"

namespace keyway::host {

Result<LibraryFile> LibraryFile::Open(const fs::path& path) {
  // Stamped before it is read: if it is replaced in between, the stamp is the one that goes stale.
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) {
    std::error_code not_a_link;
    if (const fs::path target = fs::read_symlink(path, not_a_link); !not_a_link) {
      return Refuse(Reason::kUnreadable,
                    "is a dangling link to {}; point it at a provider, or remove it",
                    target.string());
    }
  } else if (!S_ISREG(status.st_mode)) {
    return Refuse(Reason::kNotALibrary, "is {}, not a shared library; rename or remove it",
                  S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  }
  const MappedFile file = KW_TRY(MappedFile::Open(path));
  ElfFile elf = KW_TRY(ElfFile::Read(file.bytes));
  return LibraryFile{path,
                     file,
                     std::move(elf),
                     status.st_ino,
                     status.st_ctim.tv_sec,
                     fmt::format("{} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size,
                                 status.st_ctim.tv_sec, status.st_ctim.tv_nsec)};
}

std::string LibraryFile::ContentHash(const Cache* cache) const {
  constexpr uint32_t kFormat = 1;
  constexpr size_t kQuickerToHash = size_t{256} << 10;
  // File systems have coarse clocks, so a file this young could change again under the same stamp.
  constexpr int64_t kSettledSeconds = 2;
  if (cache == nullptr || file.bytes.size() < kQuickerToHash ||
      std::time(nullptr) - changed_unix_seconds <= kSettledSeconds) {
    return Hash({file.bytes});
  }
  const std::string name = "files/" + Hash({path.native()});
  v1::FileRecord record;
  if (!record.ParseFromString(cache->Read(name).value_or("")) || record.format() != kFormat ||
      record.stamp() != stamp) {
    record.set_format(kFormat);
    record.set_stamp(stamp);
    record.set_hash(Hash({file.bytes}));
    cache->Write(name, record.SerializeAsString());
  }
  return record.hash();
}

std::string LibraryFile::Identity(const Cache* cache) const {
  if (elf.build_id.empty()) return ContentHash(cache);
  return Hash({elf.build_id, std::to_string(file.bytes.size())});
}

}  // namespace keyway::host
