#include "tokenizer.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "fail.h"

namespace llm {
namespace {

// GGUF's token types.
constexpr int64_t kControl = 3, kUserDefined = 4;

// Vocabularies were trained with \s as Unicode's White_Space, but PCRE2's also takes U+180E.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{WSpace}\p{L}\p{N}]+)"
    R"(|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";
constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\p{WSpace}\p{L}\p{N}]+[\r\n]*|\p{WSpace}*[\r\n]+)"
    R"(|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";

// A file only names the way in which its text is split.
struct Scheme {
  std::string_view name;
  std::array<std::string_view, 2> patterns;
  // A word that is in the vocabulary is one token, and texts start with BOS by default.
  bool like_llama3 = false;
};
constexpr std::array<Scheme, 7> kSchemes = {{{"gpt-2", {kGpt2Words}},
                                             {"smollm", {R"(\p{N})", kGpt2Words}},
                                             {"starcoder", {R"(\p{N})", kGpt2Words}},
                                             {"refact", {R"(\p{N})", kGpt2Words}},
                                             {"llama-bpe", {kLlama3Words}, true},
                                             {"llama-v3", {kLlama3Words}, true},
                                             {"llama3", {kLlama3Words}, true}}};

// A vocabulary spells each byte as a visible character: itself if it is one in Latin-1, and
// otherwise the next from U+0100 on.
const std::array<std::string, 256>& ByteSpellings() {
  static const auto kSpellings = [] {
    std::array<std::string, 256> spellings;
    for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const int code = visible ? byte : spare++;
      if (code >= 0x80) spellings[byte] += static_cast<char>(0xC0 | code >> 6);
      spellings[byte] += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3F));
    }
    return spellings;
  }();
  return kSpellings;
}

uint64_t PairOf(Token left, Token right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

}  // namespace

Tokenizer::Tokenizer(const keyway::File& file) : file_(file) {
  ReadScheme();
  spellings_ = file.Array<std::string_view>("tokenizer.ggml.tokens");
  types_ = file.Array<int64_t>("tokenizer.ggml.token_type");
  if (types_.size() != size()) {
    Fail("{}: has {} tokens, but {} token types; convert the model again", file.path(), size(),
         types_.size());
  }
  tokens_.reserve(size());
  for (Token token = 0; token < std::ssize(spellings_); ++token) {
    const std::string_view spelling = spellings_[token];
    tokens_.emplace(spelling, token);
    if ((types_[token] == kControl || types_[token] == kUserDefined) && !spelling.empty())
      specials_[static_cast<unsigned char>(spelling[0])].push_back(token);
  }
  for (std::vector<Token>& tokens : specials_)
    std::ranges::sort(tokens, std::greater(), [&](Token t) { return spellings_[t].size(); });
  ReadMerges();

  if (file.Metadata("tokenizer.ggml.add_bos_token", takes_whole_words_)) opening_ = Named("bos");
  // Llama 3's files name only one of the tokens with which it stops.
  for (const std::optional<Token> ending :
       {Named("eos"), Named("eot"), Named("eom"), Find("<|eot_id|>"), Find("<|end_of_text|>")}) {
    if (ending) endings_.push_back(*ending);
  }
}

void Tokenizer::ReadScheme() {
  const auto kind = file_.Metadata<std::string_view>("tokenizer.ggml.model");
  if (kind != "gpt2") {
    Fail("{}: its tokenizer is of the kind \"{}\"; use a model with byte-level BPE (\"gpt2\")",
         file_.path(), kind);
  }
  const auto name = file_.Metadata<std::string_view>("tokenizer.ggml.pre");
  const auto* const scheme = std::ranges::find(kSchemes, name, &Scheme::name);
  if (scheme == kSchemes.end()) {
    Fail(
        "{}: its pre-tokenizer is \"{}\"; use a model with gpt-2, smollm, starcoder, refact or "
        "llama-bpe",
        file_.path(), name);
  }
  for (const std::string_view pattern : scheme->patterns) {
    if (!pattern.empty()) splitters_.emplace_back(pattern);
  }
  takes_whole_words_ = scheme->like_llama3;
}

void Tokenizer::ReadMerges() {
  const auto merges = file_.Array<std::string_view>("tokenizer.ggml.merges");
  merges_.reserve(merges.size());
  for (int32_t rank = 0; rank < std::ssize(merges); ++rank) {
    const size_t space = std::min(merges[rank].find(' '), merges[rank].size());
    const std::string_view first = merges[rank].substr(0, space);
    const std::string_view second = merges[rank].substr(std::min(space + 1, merges[rank].size()));
    const auto left = Find(first), right = Find(second), both = Find(std::string(first) += second);
    if (!left || !right || !both) {
      Fail("{}: its merge \"{}\" needs a token that it lacks; convert the model again",
           file_.path(), merges[rank]);
    }
    merges_.emplace(PairOf(*left, *right), Merge{rank, *both});
  }
}

std::optional<Token> Tokenizer::Named(const std::string& role) const {
  const auto token = file_.Metadata<int64_t>("tokenizer.ggml." + role + "_token_id", -1);
  if (token < 0 || token >= std::ssize(spellings_)) return std::nullopt;
  return token;
}

std::optional<Token> Tokenizer::Find(std::string_view spelling) const {
  const auto found = tokens_.find(spelling);
  return found != tokens_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Token> Tokenizer::SpecialAtStart(std::string_view text) const {
  for (const Token token : specials_[static_cast<unsigned char>(text[0])]) {
    if (text.starts_with(spellings_[token])) return token;
  }
  return std::nullopt;
}

std::vector<Token> Tokenizer::Encode(std::string_view text) const {
  std::vector<Token> tokens;
  if (opening_) tokens.push_back(*opening_);
  for (size_t plain = 0; plain < text.size();) {
    if (const std::optional<Token> special = SpecialAtStart(text.substr(plain))) {
      EncodePlain(text.substr(0, plain), tokens);
      tokens.push_back(*special);
      text.remove_prefix(std::exchange(plain, 0) + spellings_[*special].size());
    } else {
      ++plain;
    }
  }
  EncodePlain(text, tokens);
  return tokens;
}

void Tokenizer::EncodePlain(std::string_view text, std::vector<Token>& tokens) const {
  std::vector<std::string_view> words = {text};
  for (const Splitter& splitter : splitters_) {
    for (const std::string_view word : std::exchange(words, {})) splitter.Split(word, words);
  }
  for (const std::string_view word : words) EncodeWord(word, tokens);
}

// Merges the best-ranked pair of neighbours, the leftmost of equals, until none is left. A heap
// keeps a long run of spaces from taking quadratic time.
void Tokenizer::EncodeWord(std::string_view word, std::vector<Token>& tokens) const {
  struct Symbol {
    Token token;
    int64_t previous, next;
  };
  constexpr Token kMerged = -1;

  std::vector<Symbol> symbols;
  std::string spelling;
  for (const unsigned char byte : word) {
    spelling += ByteSpellings()[byte];
    // Some vocabularies lack a few control bytes, which their own tokenizers pass over.
    if (const std::optional<Token> token = Find(ByteSpellings()[byte]))
      symbols.push_back({*token, std::ssize(symbols) - 1, std::ssize(symbols) + 1});
  }
  if (const std::optional<Token> whole = Find(spelling); whole && takes_whole_words_)
    return tokens.push_back(*whole);

  const int64_t end = std::ssize(symbols);
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || symbols[left].next == end) return nullptr;
    const auto found = merges_.find(PairOf(symbols[left].token, symbols[symbols[left].next].token));
    return found != merges_.end() ? &found->second : nullptr;
  };
  using Offer = std::pair<int32_t, int64_t>;  // A rank, and the left symbol.
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](int64_t left) {
    if (const Merge* const merge = merge_at(left)) offers.emplace(merge->rank, left);
  };

  for (int64_t left = 0; left < end; ++left) offer(left);
  while (!offers.empty()) {
    const auto [rank, left] = offers.top();
    offers.pop();
    const Merge* const merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // One of the two has since changed.
    Symbol& right = symbols[symbols[left].next];
    symbols[left].token = merge->result;
    symbols[left].next = right.next;
    right.token = kMerged;
    if (right.next != end) symbols[right.next].previous = left;
    offer(symbols[left].previous);
    offer(left);
  }
  for (int64_t at = 0; at != end; at = symbols[at].next) tokens.push_back(symbols[at].token);
}

std::string Tokenizer::Decode(Token token) const {
  if (token >= std::ssize(spellings_) || types_[token] == kControl) return {};
  std::string_view rest = spellings_[token];
  if (types_[token] == kUserDefined) return std::string(rest);
  std::string bytes;
  while (!rest.empty()) {
    const auto* const spelling = std::ranges::find_if(
        ByteSpellings(), [&](const std::string& one) { return rest.starts_with(one); });
    if (spelling == ByteSpellings().end()) return std::string(spellings_[token]);
    bytes += static_cast<char>(spelling - ByteSpellings().begin());
    rest.remove_prefix(spelling->size());
  }
  return bytes;
}

}  // namespace llm
