#include "io/file_kind.h"

#include <bit>
#include <cstring>
#include <map>
#include <set>

namespace keyway::host {

static_assert(std::endian::native == std::endian::little);

Status CheckApart(const std::vector<StoredTensor>& tensors) {
  std::map<const char*, const StoredTensor*> by_end;
  std::set<std::string_view> names;
  for (const StoredTensor& tensor : tensors) {
    if (!names.insert(tensor.name).second) {
      return Corrupt("has two tensors named \"{}\"", tensor.name);
    }
    if (tensor.bytes.empty()) continue;
    const char* const end = tensor.bytes.data() + tensor.bytes.size();
    const auto next = by_end.upper_bound(tensor.bytes.data());
    if (next != by_end.end() && next->second->bytes.data() < end) {
      return Corrupt("tensors \"{}\" and \"{}\" overlap", next->second->name, tensor.name);
    }
    by_end.emplace(end, &tensor);
  }
  return {};
}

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
