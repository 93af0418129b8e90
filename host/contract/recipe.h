// Recipes: an op, or its gradient, written as steps of other ops (docs/recipes.md).
#pragma once

#include <span>
#include <string>
#include <vector>

#include "contract/expr.h"

namespace keyway::host {

struct Op;

// "m = reduce_max(x, axes=[-1], keepdims=true)"
//
// Steps read and assign variables, which hold tensors. The op's inputs are the first variables, and
// its outputs the next. In a gradient, the gradients of the outputs follow, and then those of the
// inputs. A variable may be assigned again, and one that never was is an absent operand.
struct Step {
  struct Attribute {
    std::string name;
    // Over the op's symbols. One that gives an unset attribute leaves this one out.
    Expr value;
    // If the value is just one of the op's attributes, its position, and otherwise -1.
    int copies = -1;
    // For `to`: the variable whose dtype it names, or else -1 and the dtype in `value`, as an enum.
    int dtype_of = -1;
  };

  std::string text;
  Expr when;
  // An op, a view, or empty for "y = x", which only gives a tensor another name.
  std::string callee;
  std::vector<int> inputs, outputs;  // Variables, or -1 for "-".
  std::vector<Attribute> attributes;
};

struct Recipe {
  Expr when;
  std::vector<Step> steps;
  std::vector<std::string> variables;
  // For a gradient: for each input, whether the steps give its gradient, whether it has none by
  // nature, as an index has, or whether the rule is silent.
  enum class Gives : uint8_t { kNothing, kZero, kGradient };
  std::vector<Gives> gives;
};

}  // namespace keyway::host
