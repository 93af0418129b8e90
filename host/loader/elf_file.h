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

  // These walk the symbols, which is too slow to do for every library that a pack links.
  bool Exports(std::string_view name) const;
  std::vector<std::string_view> UniqueSymbols() const;

  std::optional<std::string_view> contracts;
  std::string_view build_id;
  std::vector<std::string_view> needed;
  // From the section table, so empty if there is none.
  std::string_view symbols, symbol_names;
};

}  // namespace keyway::host
