// What the io layer needs to know of one kind of tensor file. Errors leave out the file's name.
#pragma once

#include <string>
#include <string_view>

#include "io/tensor_file.h"

namespace keyway::host {

inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;

struct FileKind {
  std::string_view extension;
  bool has_names;
  // The tensors' bytes are parts of `file`.
  Result<FileContents> (*parse)(std::string_view file, const DTypes& dtypes);
  // The file's spelling of a dtype. It and `header` are null for a kind that is only read.
  Result<std::string> (*spell)(kw_dtype dtype, const DTypes& dtypes);
  // All that comes before the tensors' bytes, which follow in the order that it leaves them in.
  Result<std::string> (*header)(FileContents& contents);
};

// A row of a kind's table of dtypes.
struct Spelling {
  std::string_view name;
  kw_dtype dtype;
};

extern const FileKind kNpy;
extern const FileKind kSafetensors;

// A header that follows its own length, a little-endian integer of `length_size` bytes, and the
// rest of the file.
struct HeaderAndData {
  std::string_view header, data;
};
Result<HeaderAndData> SplitHeader(std::string_view bytes, size_t length_size);
// The opposite, without the data.
std::string WithLength(std::string_view header, size_t length_size);

}  // namespace keyway::host
