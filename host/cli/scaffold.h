// The files of a new pack: a CMake project, contracts, and a kernel with its op's signature.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "contract/op.h"

namespace keyway::cli {

enum class Language : uint8_t { kC, kCpp };

struct SourceFile {
  std::string name, text;
};

struct Scaffold {
  std::vector<SourceFile> files;  // The kernel's is last.
  // Whether the kernel works as written, or else has a TODO.
  bool complete;
};

// `name` is a plain word.
host::Result<Scaffold> MakeScaffold(std::string_view name, const host::Op& op, Language language,
                                    const host::DTypes& dtypes);

}  // namespace keyway::cli
