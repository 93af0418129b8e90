// A shared library on disk, and what tells one build of it from another.
#pragma once

#include <string>

#include "core/file.h"
#include "loader/cache.h"
#include "loader/elf_file.h"

namespace keyway::host {

struct LibraryFile {
  // Refuses (loader/reason.h) whatever is not a whole shared library for this machine.
  static Result<LibraryFile> Open(const fs::path& path);

  // Of all its bytes. `cache`, unless null, remembers it for as long as the stamp stays.
  std::string ContentHash(const Cache* cache) const;
  // Enough to tell a dependency's builds apart, which can be too large to hash on every start.
  std::string Identity(const Cache* cache) const;

  fs::path path;
  MappedFile file;
  ElfFile elf;
  uint64_t inode = 0;
  int64_t changed_unix_seconds = 0;
  // Its device, inode, size and change time.
  std::string stamp;
};

}  // namespace keyway::host
