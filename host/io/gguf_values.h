// The numbers, strings and metadata that a GGUF header is made of.
#pragma once

#include <cstring>
#include <string>
#include <string_view>

#include "io/file_kind.h"

namespace keyway::host::gguf {

// Reads a header from front to back, and never past the file's end or the limit on headers.
class Cursor {
 public:
  explicit Cursor(std::string_view file) : file_(file) {}

  size_t position() const { return position_; }
  std::string_view Since(size_t start) const { return file_.substr(start, position_ - start); }

  template <class T>
  Result<T> Number() {
    T value{};
    std::memcpy(&value, KW_TRY(Bytes(sizeof value)).data(), sizeof value);
    return value;
  }
  Result<std::string_view> Bytes(uint64_t size);
  Result<std::string_view> String();
  // A count of things that are still to come, and that take at least `least_bytes` each.
  Result<uint64_t> Count(std::string_view things, uint64_t least_bytes);

 private:
  std::string_view file_;
  size_t position_ = 0;
};

Result<Metadatum> ReadMetadatum(Cursor& cursor);
Result<MetadataValues> Decode(const Metadatum& item);

template <class T>
void AppendNumber(std::string& header, T value) {
  header.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void AppendString(std::string& header, std::string_view text) {
  header += WithLength(text, sizeof(uint64_t));
}

}  // namespace keyway::host::gguf
