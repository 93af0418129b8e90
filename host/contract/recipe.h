// Recipes: an op, or its gradient, written as steps of other ops (docs/recipes.md).
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "contract/expr.h"

namespace keyway::host {

struct Op;

inline constexpr int kMaxRecipeDepth = 16;
inline constexpr int kMaxRecipeSteps = 256;
// With the steps' own recipes written out.
inline constexpr int kMaxExpandedSteps = 4096;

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

// A list of recipes that is parsed when first read, which spares start-up those of the catalogue.
// Any thread may read it.
class Recipes {
 public:
  Recipes() = default;
  Recipes(size_t size, std::function<std::vector<Recipe>()> parse);

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Recipe* begin() const;
  const Recipe* end() const { return begin() + size_; }
  const Recipe& operator[](size_t i) const { return begin()[i]; }

 private:
  struct State;

  size_t size_ = 0;
  std::shared_ptr<State> state_;
};

}  // namespace keyway::host
