#include "contract/shape_pattern.h"

#include <algorithm>

#include "contract/lexer.h"
#include "core/text.h"

namespace keyway::host {
namespace {

using Entry = ShapePattern::Entry;

struct EntryText {
  std::string_view text;  // Without any "...".
  bool rest;
};

// The entries, if the text is one pair of brackets and not an expression of some other form.
std::optional<std::vector<EntryText>> SplitEntries(std::string_view text) {
  text = Trim(text);
  if (!text.starts_with('[')) return std::nullopt;
  std::vector<EntryText> entries;
  int depth = 0, axes = 0, rests = 0;
  for (size_t i = 0, start = 1; i < text.size() && rests <= KW_MAX_RANK + 2; ++i) {
    depth += (text[i] == '[' || text[i] == '(') - (text[i] == ']' || text[i] == ')');
    if (depth > 1 || (depth == 1 && text[i] != ',')) continue;
    const std::string_view entry = Trim(text.substr(start, i - start));
    start = i + 1;
    const bool rest = entry.ends_with("...");
    // One axis too many is enough for the pattern to be refused.
    if ((!entry.empty() || depth == 1) && axes <= KW_MAX_RANK) {
      entries.push_back({Trim(entry.substr(0, entry.size() - (rest ? 3 : 0))), rest});
      ++(rest ? rests : axes);
    }
    if (depth == 0) return start == text.size() ? std::optional(entries) : std::nullopt;
  }
  return std::nullopt;
}

Result<Entry> ParseEntry(const EntryText& entry, std::span<const Symbol> symbols) {
  if (entry.rest && entry.text.empty()) return Entry{Entry::kRest};
  const Expr expr = KW_TRY(Expr::Parse(entry.text, symbols, entry.rest ? Type::kList : Type::kInt));
  const bool is_dim = expr.slots().size() == 1 && IsIdentifier(entry.text) &&
                      symbols[expr.slots()[0]].role == Symbol::Role::kDim;
  if (is_dim) return Entry{entry.rest ? Entry::kRest : Entry::kDim, expr.slots()[0]};
  return Entry{entry.rest ? Entry::kRest : Entry::kComputed, -1, expr};
}

}  // namespace

void DeclareDims(std::string_view text, std::span<const std::string> lets, Op& op) {
  for (const EntryText& entry : SplitEntries(text).value_or(std::vector<EntryText>())) {
    if (!IsIdentifier(entry.text) || std::ranges::count(lets, entry.text) > 0 ||
        std::ranges::count(op.symbols, entry.text, &Symbol::name) > 0)
      continue;
    op.symbols.push_back({std::string(entry.text), entry.rest ? Type::kList : Type::kInt,
                          Symbol::Role::kDim, static_cast<int>(op.dims.size())});
    op.dims.push_back({std::string(entry.text)});
  }
}

Result<ShapePattern> ParseShapePattern(std::string_view text, std::span<const Symbol> symbols) {
  ShapePattern pattern{std::string(Trim(text))};
  const auto entries = SplitEntries(text);
  if (entries) {
    for (const EntryText& entry : *entries)
      pattern.entries.push_back(KW_TRY(ParseEntry(entry, symbols)));
  }
  const auto rests = std::ranges::count(pattern.entries, Entry::kRest, &Entry::kind);
  if (std::ssize(pattern.entries) - rests > KW_MAX_RANK)
    return Fail(KW_LIMIT, "\"{:.200}\" is over the limit of rank {}", text, KW_MAX_RANK);
  // What has no length of its own to match by is compared whole: "x.shape", "[a.shape[:-1]..., N]".
  const auto computed_rest = [](const Entry& entry) {
    return entry.kind == Entry::kRest && entry.computed;
  };
  if (!entries || std::ranges::any_of(pattern.entries, computed_rest)) {
    pattern.entries.clear();
    pattern.whole = KW_TRY(Expr::Parse(text, symbols, Type::kList));
  } else if (rests > 1) {
    return Fail(KW_BAD_DATA, "\"{}\" has more than one \"...\"; keep one", text);
  }
  return pattern;
}

}  // namespace keyway::host
