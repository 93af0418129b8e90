// A parsed expression: what expr_parser.cpp makes and expr.cpp evaluates.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "contract/expr.h"
#include "contract/function.h"

namespace keyway::host {

struct ExprNode {
  enum class Kind : uint8_t { kLiteral, kName, kHas, kApply, kChoose };

  Kind kind;
  Type type;
  int64_t integer = 0;    // A literal, or the slot of a name.
  double real = 0;        // A literal.
  std::string_view text;  // An enum literal, or a name. It points into ExprTree::text.
  const Function* function = nullptr;
  // The arguments of kApply, or the condition and two branches of kChoose.
  std::vector<ExprNode> children;
  Complexity complexity;
};

struct ExprTree {
  std::string text;
  ExprNode root;
  std::vector<int> slots;
  // Set if parsing was deferred.
  std::shared_ptr<const std::vector<Symbol>> symbols;
  std::once_flag parsed;
};

}  // namespace keyway::host
