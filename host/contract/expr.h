// Expressions of the rule language (docs/contracts.md): parsed and type-checked once, then
// evaluated for each call.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contract/value.h"
#include "core/result.h"

namespace keyway::host {

// The size of an expression with its `let`s written out, which bounds the work of evaluating it.
struct Complexity {
  int depth = 1;
  int nodes = 1;
};

// A name that expressions may use. Its position in the list of symbols is its slot.
struct Symbol {
  enum class Role : uint8_t { kInput, kOutput, kAttribute, kDim, kLet };

  std::string name;
  Type type;
  Role role;
  int index;  // Among the op's symbols of that role.
  std::vector<std::string> choices;
  Complexity complexity;
};

// Gives names their values.
class Scope {
 public:
  // An absent attribute or dim has Type::kUnset.
  virtual Result<Value> Get(int slot) const = 0;
  // Answers for the helpers that draw at random: size, between, pick, some_shape, some_axes and
  // some_broadcast. The arguments have been type-checked.
  virtual Result<Value> Draw(std::string_view helper, std::span<const Value> arguments) const;

 protected:
  ~Scope() = default;
};

// Tests false if the contract left it out.
class Expr {
 public:
  static constexpr int kMaxDepth = 64;
  static constexpr int kMaxNodes = 4096;
  enum class Draws : bool { kForbidden, kAllowed };

  // `type` is what it must give, or kUnset for anything.
  static Result<Expr> Parse(std::string_view text, std::span<const Symbol> symbols, Type type,
                            Draws draws = Draws::kForbidden);
  // For text that is known to pass Parse(), which is put off until the expression is first used.
  static Expr Deferred(std::string_view text, std::shared_ptr<const std::vector<Symbol>> symbols);

  explicit operator bool() const { return tree_ != nullptr; }
  const std::string& text() const;
  Type type() const;
  Complexity complexity() const;
  // The slots that it mentions, each once.
  const std::vector<int>& slots() const;

  Result<Value> Eval(const Scope& scope) const;

 private:
  const struct ExprTree& Parsed() const;

  std::shared_ptr<ExprTree> tree_;
};

}  // namespace keyway::host
