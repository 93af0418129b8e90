#include "core/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/dims.h"

namespace keyway::host {
namespace {

constexpr int kAppend = 1, kEdit = 6;

// Edits that turn `word` into `choice`, whatever their case. Adding letters is cheap, since people
// shorten names more often than they mistype them: "gelu" is nearer to "gelu_erf" than to "relu".
int Distance(std::string_view word, std::string_view choice) {
  std::vector<int> row(choice.size() + 1);
  for (size_t j = 0; j < row.size(); ++j) row[j] = static_cast<int>(j) * kEdit;
  for (size_t i = 0; i < word.size(); ++i) {
    int diagonal = std::exchange(row[0], row[0] + kEdit);
    for (size_t j = 1; j < row.size(); ++j) {
      const bool same = std::tolower(static_cast<unsigned char>(word[i])) ==
                        std::tolower(static_cast<unsigned char>(choice[j - 1]));
      const int insert = i + 1 == word.size() ? kAppend : kEdit;
      const int best =
          std::min({diagonal + (same ? 0 : kEdit), row[j] + kEdit, row[j - 1] + insert});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> Split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    const std::string_view piece = Trim(text.substr(start, end - start));
    if (!piece.empty()) pieces.push_back(piece);
    start = end + 1;
  }
  return pieces;
}

std::string Join(std::span<const std::string> parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string Format(Ints values) { return fmt::format("[{}]", fmt::join(values, ",")); }

std::string DidYouMean(std::string_view word, std::span<const std::string> choices,
                       std::string_view otherwise) {
  constexpr size_t kLongest = 64;
  word = word.substr(0, kLongest);
  // One letter in three may be wrong.
  const int too_far = kEdit * (static_cast<int>(word.size() + 1) / 3 + 1);
  const auto distance = [&](std::string_view choice) {
    // A name that was written out, as "epsilon" for "eps", is only just near enough.
    const bool written_out = choice.size() >= 3 && word.starts_with(choice);
    return std::min(Distance(word, choice.substr(0, kLongest)), too_far - (written_out ? 1 : 0));
  };
  const auto nearest = std::ranges::min_element(choices, {}, distance);
  if (nearest == choices.end() || distance(*nearest) >= too_far) return std::string(otherwise);
  return fmt::format("; did you mean \"{}\"?", *nearest);
}

}  // namespace keyway::host
