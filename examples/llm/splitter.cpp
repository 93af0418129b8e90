#include "splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "fail.h"

namespace llm {
namespace {

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

[[noreturn]] void FailInPcre2(int code) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(code, message, sizeof message);
  Fail("cannot split the text into words: PCRE2 says \"{}\"", reinterpret_cast<char*>(message));
}

}  // namespace

Splitter::Splitter(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(Units(pattern), pattern.size(), PCRE2_UTF, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) FailInPcre2(error);
  // Where this fails, matching is only slower.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void Splitter::Split(std::string_view text, std::vector<std::string_view>& words) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  for (size_t at = 0; at < text.size();) {
    // Checking all the rest for each word would take quadratic time.
    const int found = pcre2_match(code_.get(), Units(text), text.size(), at,
                                  PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (found == PCRE2_ERROR_NOMATCH) return words.push_back(text.substr(at));
    if (found < 0) FailInPcre2(found);
    const PCRE2_SIZE* const span = pcre2_get_ovector_pointer(match.get());
    if (span[0] > at) words.push_back(text.substr(at, span[0] - at));
    words.push_back(text.substr(span[0], span[1] - span[0]));
    at = span[1];
  }
}

}  // namespace llm
