#include "io/file_kind.h"

#include <bit>
#include <cstring>

namespace keyway::host {

static_assert(std::endian::native == std::endian::little);

Result<HeaderAndData> SplitHeader(std::string_view bytes, size_t length_size) {
  if (bytes.size() < length_size) {
    return Fail(KW_BAD_DATA, "is truncated: it ends before its header; copy or save it again");
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), length_size);
  bytes.remove_prefix(length_size);
  if (length > kMaxHeaderBytes) {
    return Fail(KW_LIMIT,
                "claims a header of {} bytes, over the limit of 100 MB; check that it is the kind "
                "of file that its extension says",
                length);
  }
  if (length > bytes.size()) {
    return Fail(KW_BAD_DATA,
                "is truncated: it has {} of the {} bytes of its header; copy or save it again",
                bytes.size(), length);
  }
  return HeaderAndData{bytes.substr(0, length), bytes.substr(length)};
}

std::string WithLength(std::string_view header, size_t length_size) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), length_size).append(header);
}

}  // namespace keyway::host
