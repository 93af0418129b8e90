// What the loader needs to know of a shared library, read from its bytes without running it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/result.h"

namespace keyway::host {

// Everything points into the bytes that were read.
struct ElfFile {
  // Takes any bytes at all. Refuses (loader/reason.h) those that are not a whole shared library for
  // this machine, since dlopen() may crash on them.
  static Result<ElfFile> Read(std::string_view bytes);

  std::optional<std::string_view> contracts;
  std::string_view build_id;
  std::vector<std::string_view> needed;
  // These two come from the section table, so a library without one shows neither.
  bool exports_entry = false;
  std::vector<std::string_view> unique_symbols;
};

}  // namespace keyway::host
