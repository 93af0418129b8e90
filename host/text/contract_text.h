// One file of contracts in protobuf's text format.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/result.h"

namespace keyway::host {

class ContractText {
 public:
  ContractText();
  ~ContractText();

  // A serialized keyway.v1.Contracts. Parsing stops at the first syntax error.
  Result<std::string> Parse(std::string_view text);
  // The line of that error, from 1.
  int error_line() const { return error_line_; }

  // The line of the field at a path such as "op[3].input[1].dtype", or of the nearest field around
  // it that was written. 0 if there is none.
  int LineOf(std::string_view path) const;

 private:
  struct Positions;
  std::unique_ptr<Positions> positions_;
  int error_line_ = 0;
};

}  // namespace keyway::host
