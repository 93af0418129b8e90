#include "contract/lexer.h"

#include <algorithm>
#include <utility>

#include "core/text.h"

namespace keyway::host {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsWordPart(char c) {
  return IsDigit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

size_t NumberLength(std::string_view text) {
  size_t length = 1;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool exponent_sign = (c == '-' || c == '+') && (text[length - 1] | 0x20) == 'e';
    if (!IsWordPart(c) && c != '.' && !exponent_sign) break;
  }
  return length;
}

size_t TokenLength(std::string_view text) {
  if (text.empty()) return 0;
  if (IsDigit(text[0])) return NumberLength(text);
  if (IsWordPart(text[0])) return std::ranges::find_if_not(text, IsWordPart) - text.begin();
  if (text[0] == '\'') return std::min(text.find('\'', 1), text.size() - 1) + 1;
  for (const std::string_view sign : {"...", "==", "!=", "<=", ">=", "&&", "||"}) {
    if (text.starts_with(sign)) return sign.size();
  }
  return 1;
}

}  // namespace

bool IsIdentifier(std::string_view text) {
  return !text.empty() && !IsDigit(text[0]) && std::ranges::all_of(text, IsWordPart);
}

std::string_view Lexer::Take() {
  rest_ = Trim(rest_);
  const size_t length = TokenLength(rest_);
  const std::string_view taken = std::exchange(next_, rest_.substr(0, length));
  rest_.remove_prefix(length);
  return taken;
}

bool Lexer::Accept(std::string_view token) {
  if (next_ != token) return false;
  Take();
  return true;
}

Status Lexer::Expect(std::string_view token) {
  if (Accept(token)) return {};
  return Unexpected(fmt::format("\"{}\"", token));
}

Error Lexer::Unexpected(std::string_view wanted) const {
  if (next_.empty()) return Fail(KW_BAD_DATA, "expected {} at the end", wanted);
  return Fail(KW_BAD_DATA, "expected {}, not \"{}\"", wanted, next_);
}

}  // namespace keyway::host
