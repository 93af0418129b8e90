// UTF-8 on its way in and out.
#pragma once

#include <string>
#include <string_view>

namespace llm {

// Fails unless `text` is UTF-8. The message calls it `name`.
void CheckText(std::string_view text, std::string_view name);

// A UTF-8 file, less any byte-order mark, and with its line ends as "\n".
std::string ReadText(const std::string& path);

// Turns tokens' bytes into whole characters. Bytes that can be part of none become U+FFFD.
class CharacterStream {
 public:
  // The characters that `bytes` complete.
  std::string Add(std::string_view bytes);
  // What stands for an unfinished character, if there is one.
  std::string Finish();

 private:
  std::string unfinished_;
};

}  // namespace llm
