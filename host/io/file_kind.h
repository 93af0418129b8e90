// What the io layer needs to know of one kind of tensor file. Errors leave out the file's name.
#pragma once

#include <string>
#include <string_view>

#include "io/tensor_file.h"

namespace keyway::host {

inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;
// Of tensors, and of metadata. Each takes far more memory than it does header.
inline constexpr uint64_t kMostEntries = 1 << 18;

struct FileKind {
  std::string_view extension;
  bool has_names;
  // The tensors' bytes are parts of `file`.
  Result<FileContents> (*parse)(std::string_view file, const DTypes& dtypes);
  // The file's spelling of a dtype.
  Result<std::string> (*spell)(kw_dtype dtype, const DTypes& dtypes);
  // All that comes before the tensors' bytes, which follow in the order that it leaves them in.
  Result<std::string> (*header)(FileContents& contents);
  // Null for a kind that is never split. Otherwise the paths of the first `most` parts, in order,
  // if the file is one of several.
  Result<std::vector<fs::path>> (*parts)(const fs::path& path, const FileContents& contents,
                                         size_t most);
};

// A row of a kind's table of dtypes.
struct Spelling {
  std::string_view name;
  kw_dtype dtype;
};

extern const FileKind kNpy;
extern const FileKind kSafetensors;
extern const FileKind kGguf;

template <class... Args>
Error Corrupt(fmt::format_string<Args...> cause, Args&&... args) {
  return Fail(KW_BAD_DATA, "{}; download or save the file again",
              fmt::vformat(cause, fmt::make_format_args(args...)));
}

// That no two tensors share a byte, and that no two share a name.
Status CheckApart(const std::vector<StoredTensor>& tensors);

// What it takes to bring `size` up to a multiple of `alignment`, a power of two.
inline size_t Padding(size_t size, size_t alignment) { return -size & (alignment - 1); }

// A header that follows its own length, a little-endian integer of `length_size` bytes, and the
// rest of the file.
struct HeaderAndData {
  std::string_view header, data;
};
Result<HeaderAndData> SplitHeader(std::string_view bytes, size_t length_size);
// The opposite, without the data.
std::string WithLength(std::string_view header, size_t length_size);

}  // namespace keyway::host
