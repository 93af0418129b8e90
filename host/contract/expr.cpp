#include "contract/expr.h"

#include "contract/expr_tree.h"

namespace keyway::host {
namespace {

Result<Value> Evaluate(const ExprNode& node, const Scope& scope);

Result<Value> Compute(const ExprNode& node, const Scope& scope) {
  switch (node.kind) {
    case ExprNode::Kind::kLiteral: return Value{node.type, node.integer, node.real, node.text};
    case ExprNode::Kind::kName: {
      Result<Value> value = scope.Get(static_cast<int>(node.integer));
      if (value && value->type == Type::kUnset)
        return Fail(KW_INVALID_ARGUMENT, "{} is not given", node.text);
      return value;
    }
    case ExprNode::Kind::kHas: {
      const Value value = KW_TRY(scope.Get(static_cast<int>(node.integer)));
      return Value::Bool(value.type == Type::kTensor ? !value.tensors.empty()
                                                     : value.type != Type::kUnset);
    }
    case ExprNode::Kind::kChoose:
      return Evaluate(node.children[KW_TRY(Evaluate(node.children[0], scope)).integer != 0 ? 1 : 2],
                      scope);
    case ExprNode::Kind::kApply: break;
  }
  std::vector<Value> arguments;
  arguments.reserve(node.children.size());
  for (const ExprNode& child : node.children) arguments.push_back(KW_TRY(Evaluate(child, scope)));
  if (node.function->apply == nullptr) return scope.Draw(node.function->name, arguments);
  return node.function->apply(arguments);
}

// An integer that stands for a real must divide like one, so arguments get their declared types.
Result<Value> Evaluate(const ExprNode& node, const Scope& scope) {
  Result<Value> value = Compute(node, scope);
  if (value && node.type == Type::kReal) value->type = Type::kReal;
  return value;
}

}  // namespace

Result<Value> Scope::Draw(std::string_view helper, std::span<const Value>) const {
  return Fail(KW_FAILED, "{}() draws at random, which only generated cases do", helper);
}

const std::string& Expr::text() const { return tree_->text; }
Type Expr::type() const { return Parsed().root.type; }
Complexity Expr::complexity() const { return Parsed().root.complexity; }
const std::vector<int>& Expr::slots() const { return Parsed().slots; }
Result<Value> Expr::Eval(const Scope& scope) const { return Compute(Parsed().root, scope); }

}  // namespace keyway::host
