// Byte-level BPE, from a GGUF file's own vocabulary.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "keyway/file.hpp"
#include "splitter.h"

namespace llm {

using Token = int32_t;

class Tokenizer {
 public:
  explicit Tokenizer(const keyway::File& file);

  size_t size() const { return spellings_.size(); }
  // What the model expects at the start of every text, if anything.
  std::optional<Token> opening() const { return opening_; }
  bool Ends(Token token) const { return std::ranges::count(endings_, token) > 0; }

  // `text` is UTF-8. A special token's spelling stands for that token.
  std::vector<Token> Encode(std::string_view text) const;
  // Bytes, which need not be whole characters. A control token has none.
  std::string Decode(Token token) const;

 private:
  struct Merge {
    int32_t rank;
    Token result;
  };

  void ReadScheme();
  void ReadMerges();
  std::optional<Token> Named(const std::string& role) const;
  std::optional<Token> Find(std::string_view spelling) const;
  std::optional<Token> SpecialAtStart(std::string_view text) const;
  void EncodePlain(std::string_view text, std::vector<Token>& tokens) const;
  void EncodeWord(std::string_view word, std::vector<Token>& tokens) const;

  keyway::File file_;
  std::vector<std::string_view> spellings_;
  std::vector<int64_t> types_;
  std::unordered_map<std::string_view, Token> tokens_;
  // By first byte, the longest first.
  std::array<std::vector<Token>, 256> specials_;
  // By PairOf() its two parts.
  std::unordered_map<uint64_t, Merge> merges_;
  std::vector<Splitter> splitters_;
  bool takes_whole_words_ = false;
  std::optional<Token> opening_;
  std::vector<Token> endings_;
};

}  // namespace llm
