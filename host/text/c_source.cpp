#include "text/c_source.h"

#include <fmt/core.h>

namespace keyway::host {
namespace {

constexpr std::string_view kHead =
    "/* Written by `keyway embed`. Edit the contracts instead. */\n#include "
    "<keyway/abi/provider.h>\n\n";

// Numbers, since C99 caps the length of a string literal.
std::string Initializer(std::string_view bytes) {
  std::string text = "{";
  for (size_t i = 0; i < bytes.size(); ++i) {
    text += i % 24 == 0 ? "\n    " : "";
    text += std::to_string(static_cast<unsigned char>(bytes[i])) + ",";
  }
  return text + (bytes.empty() ? "0}" : "}");
}

}  // namespace

std::string NoteSource(std::string_view bytes) {
  return fmt::format(
      R"({}__attribute__((used, aligned(4), section(".note.keyway"))) static const struct {{
  uint32_t name_size, size, type;
  char name[8];
  unsigned char bytes[{}];
}} kw_note = {{sizeof KW_NOTE_NAME, {}, KW_NOTE_CONTRACTS, KW_NOTE_NAME, {}}};

const kw_bytes kw_contracts = {{kw_note.bytes, {}}};
)",
      kHead, (bytes.size() + 3) / 4 * 4, bytes.size(), Initializer(bytes), bytes.size());
}

std::string BytesSource(std::string_view symbol, std::string_view bytes) {
  return fmt::format(
      "{}static const unsigned char bytes[] = {};\n\nconst kw_bytes {} = {{bytes, {}}};\n", kHead,
      Initializer(bytes), symbol, bytes.size());
}

}  // namespace keyway::host
