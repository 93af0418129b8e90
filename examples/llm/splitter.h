// Cuts text into the words within which a tokenizer merges.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace llm {

class Splitter {
 public:
  explicit Splitter(std::string_view pattern);

  // Appends each match in `text`, which is UTF-8, and each stretch between two, in order.
  void Split(std::string_view text, std::vector<std::string_view>& words) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace llm
