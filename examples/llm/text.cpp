#include "text.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

#include "fail.h"

namespace llm {
namespace {

constexpr std::string_view kReplacement = "\uFFFD", kByteOrderMark = "\uFEFF";

// The first character of some bytes, or as much of one as they have.
struct Character {
  size_t size;
  bool whole;
};

// The second byte's range rules out overlong forms, surrogates, and anything past U+10FFFF.
Character FirstCharacter(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  const size_t needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  size_t size = 1;
  for (; size < std::min(needed, bytes.size()); ++size, low = 0x80, high = 0xBF) {
    const auto next = static_cast<unsigned char>(bytes[size]);
    if (next < low || next > high) break;
  }
  return {size, size == needed};
}

}  // namespace

void CheckText(std::string_view text, std::string_view name) {
  for (size_t at = 0; at < text.size();) {
    const Character character = FirstCharacter(text.substr(at));
    if (!character.whole || text[at] == '\0') {
      Fail("{}: line {} is not UTF-8 text (byte 0x{:02X}); save it as UTF-8", name,
           std::ranges::count(text.substr(0, at), '\n') + 1, static_cast<unsigned char>(text[at]));
    }
    at += character.size;
  }
}

std::string ReadText(const std::string& path) {
  const auto close = [](std::FILE* open) { std::fclose(open); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"));
  std::string text;
  for (int byte = 0, last = 0; file && (byte = std::getc(file.get())) != EOF; last = byte) {
    if (byte != '\n' || last != '\r') text += static_cast<char>(byte == '\r' ? '\n' : byte);
  }
  if (!file || std::ferror(file.get()) != 0)
    Fail("{}: cannot read it: {}; check the path and its permissions", path, std::strerror(errno));
  CheckText(text, path);
  return text.starts_with(kByteOrderMark) ? text.substr(kByteOrderMark.size()) : text;
}

std::string CharacterStream::Add(std::string_view bytes) {
  unfinished_ += bytes;
  std::string text;
  while (!unfinished_.empty()) {
    const auto [size, whole] = FirstCharacter(unfinished_);
    if (!whole && size == unfinished_.size()) break;
    text += whole ? std::string_view(unfinished_).substr(0, size) : kReplacement;
    unfinished_.erase(0, size);
  }
  return text;
}

std::string CharacterStream::Finish() {
  return std::string(std::exchange(unfinished_, {}).empty() ? "" : kReplacement);
}

}  // namespace llm
