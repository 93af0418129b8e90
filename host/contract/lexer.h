// Splits the rule language into tokens.
#pragma once

#include <string_view>

#include "core/result.h"

namespace keyway::host {

// Letters, digits and underscores, and no digit first.
bool IsIdentifier(std::string_view text);

class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { Take(); }

  // A name, a number, a 'quoted' word or a sign. Empty at the end.
  std::string_view peek() const { return next_; }
  std::string_view Take();
  // Takes the next token if it is that one.
  bool Accept(std::string_view token);
  Status Expect(std::string_view token);
  Error Unexpected(std::string_view wanted) const;

 private:
  std::string_view next_, rest_;
};

}  // namespace keyway::host
