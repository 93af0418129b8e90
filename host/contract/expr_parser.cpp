// Parses and type-checks an expression, by recursive descent.
#include <algorithm>
#include <limits>

#include "contract/expr_tree.h"
#include "contract/lexer.h"
#include "contract/typing.h"
#include "core/text.h"

namespace keyway::host {
namespace {

using Node = ExprNode;
using Kind = ExprNode::Kind;

// Higher binds tighter, and 0 is not a binary operator.
int Precedence(std::string_view sign) {
  if (sign == "||") return 1;
  if (sign == "&&") return 2;
  if (sign == "==" || sign == "!=" || sign == "<" || sign == "<=" || sign == ">" || sign == ">=")
    return 3;
  if (sign == "+" || sign == "-") return 4;
  return sign == "*" || sign == "/" || sign == "%" ? 5 : 0;
}

Node Literal(const Value& value) {
  return {Kind::kLiteral, value.type, value.integer, value.real, value.text};
}

template <class... Nodes>
std::vector<Node> Children(Nodes&&... nodes) {
  std::vector<Node> children;
  children.reserve(sizeof...(nodes));
  (children.push_back(std::forward<Nodes>(nodes)), ...);
  return children;
}

Error TooDeep() { return Fail(KW_LIMIT, "it nests deeper than the limit of {}", Expr::kMaxDepth); }
Error TooLong() { return Fail(KW_LIMIT, "it is over the limit of {} terms", Expr::kMaxNodes); }

Result<Node> Parent(Kind kind, Type type, std::vector<Node> children) {
  Node node{kind, type};
  for (const Node& child : children) {
    node.complexity.depth = std::max(node.complexity.depth, child.complexity.depth + 1);
    node.complexity.nodes += child.complexity.nodes;
  }
  if (node.complexity.depth > Expr::kMaxDepth) return TooDeep();
  if (node.complexity.nodes > Expr::kMaxNodes) return TooLong();
  node.children = std::move(children);
  return node;
}

Result<Node> Apply(std::span<const Function> table, std::string_view name,
                   std::vector<Node> arguments) {
  std::vector<Type> types;
  types.reserve(arguments.size());
  for (const Node& argument : arguments) types.push_back(argument.type);
  const Overload overload = KW_TRY(Resolve(table, name, types));
  Node node = KW_TRY(Parent(Kind::kApply, overload.result, std::move(arguments)));
  node.function = overload.function;
  return node;
}

Status Require(const Node& node, Type type, std::string_view what) {
  if (Fits(node.type, type)) return {};
  return Fail(KW_BAD_DATA, "{} must be {}, and is {}", what, Describe(type), Describe(node.type));
}

Result<Node> Choose(Node condition, Node yes, Node no) {
  KW_TRY(Require(condition, Type::kBool, "a condition"));
  const Type type = KW_TRY(Common(yes.type, no.type));
  return Parent(Kind::kChoose, type, Children(std::move(condition), std::move(yes), std::move(no)));
}

class Parser {
 public:
  Parser(ExprTree& tree, std::span<const Symbol> symbols, Expr::Draws draws)
      : tree_(tree), symbols_(symbols), draws_(draws), lexer_(tree.text) {}

  Result<Node> Whole() {
    Node root = KW_TRY(Expression());
    if (!lexer_.peek().empty()) return lexer_.Unexpected("an operator");
    return root;
  }

 private:
  Result<Node> Nested(Result<Node> (Parser::*parse)()) {
    if (++depth_ > Expr::kMaxDepth) return TooDeep();
    Result<Node> node = (this->*parse)();
    --depth_;
    return node;
  }

  Result<Node> Expression() { return Nested(&Parser::Conditional); }

  Result<Node> Conditional() {
    Node condition = KW_TRY(Binary(1));
    if (!lexer_.Accept("?")) return condition;
    Node yes = KW_TRY(Expression());
    KW_TRY(lexer_.Expect(":"));
    Node no = KW_TRY(Expression());
    return Choose(std::move(condition), std::move(yes), std::move(no));
  }

  Result<Node> Binary(int lowest) {
    Node left = KW_TRY(Unary());
    while (Precedence(lexer_.peek()) >= lowest) {
      const std::string_view sign = lexer_.Take();
      Node right = KW_TRY(Binary(Precedence(sign) + 1));
      left = KW_TRY(Combine(sign, std::move(left), std::move(right)));
    }
    return left;
  }

  Result<Node> Combine(std::string_view sign, Node left, Node right) const {
    if (sign == "&&") return Choose(std::move(left), std::move(right), Literal(Value::Bool(false)));
    if (sign == "||") return Choose(std::move(left), Literal(Value::Bool(true)), std::move(right));
    KW_TRY(CheckChoice(left, right));
    KW_TRY(CheckChoice(right, left));
    return Apply(Operators(), sign, Children(std::move(left), std::move(right)));
  }

  // A misspelt choice would otherwise just never be equal.
  Status CheckChoice(const Node& name, const Node& literal) const {
    if (name.kind != Kind::kName || name.type != Type::kEnum || literal.kind != Kind::kLiteral ||
        literal.type != Type::kEnum)
      return {};
    const std::vector<std::string>& choices = symbols_[name.integer].choices;
    if (choices.empty() || std::ranges::count(choices, literal.text) > 0) return {};
    return Fail(KW_BAD_DATA, "{} has no choice '{}'{}", name.text, literal.text,
                DidYouMean(literal.text, choices));
  }

  Result<Node> Unary() {
    if (lexer_.peek() != "-" && lexer_.peek() != "!") return Postfix();
    const std::string_view sign = lexer_.Take();
    return Apply(Operators(), sign, Children(KW_TRY(Nested(&Parser::Unary))));
  }

  Result<Node> Postfix() {
    Node node = KW_TRY(Primary());
    while (true) {
      if (lexer_.Accept(".")) {
        KW_TRY(lexer_.Expect("shape"));
        node = KW_TRY(Apply(Operators(), ".shape", Children(std::move(node))));
      } else if (lexer_.Accept("[")) {
        node = KW_TRY(Subscript(std::move(node)));
        KW_TRY(lexer_.Expect("]"));
      } else {
        return node;
      }
    }
  }

  Result<Node> Subscript(Node list) {
    const auto bound = [&](int64_t omitted) -> Result<Node> {
      if (lexer_.peek() == ":" || lexer_.peek() == "]") return Literal(Value::Int(omitted));
      return Expression();
    };
    if (lexer_.peek() == "]") return lexer_.Unexpected("a position");
    std::vector<Node> arguments = Children(std::move(list), KW_TRY(bound(0)));
    if (!lexer_.Accept(":")) return Apply(Operators(), "[]", std::move(arguments));
    arguments.push_back(KW_TRY(bound(std::numeric_limits<int64_t>::max())));
    lexer_.Accept(":");
    arguments.push_back(KW_TRY(bound(1)));
    return Apply(Operators(), "[:]", std::move(arguments));
  }

  Result<Node> Primary() {
    if (lexer_.Accept("(")) {
      Node inner = KW_TRY(Expression());
      KW_TRY(lexer_.Expect(")"));
      return inner;
    }
    if (lexer_.Accept("[")) return Apply(Operators(), "[,]", KW_TRY(Items("]", &Parser::Element)));
    if (IsIdentifier(lexer_.peek())) return Word(lexer_.Take());
    const std::string_view token = lexer_.peek();
    Value value;
    if (const auto integer = ParseNumber<int64_t>(token)) {
      value = Value::Int(*integer);
    } else if (const auto real = ParseNumber<double>(token)) {
      value = Value::Real(*real);
    } else if (token.size() > 2 && token.starts_with('\'') && token.ends_with('\'')) {
      value = Value::Enum(token.substr(1, token.size() - 2));
    } else {
      return lexer_.Unexpected("a value");
    }
    lexer_.Take();
    return Literal(value);
  }

  Result<Node> Element() {
    Node element = KW_TRY(Expression());
    KW_TRY(lexer_.Accept("...") ? Require(element, Type::kList, "what \"...\" splices")
                                : Require(element, Type::kInt, "an element of a list"));
    return element;
  }

  Result<std::vector<Node>> Items(std::string_view closer, Result<Node> (Parser::*item)()) {
    std::vector<Node> items;
    if (lexer_.Accept(closer)) return items;
    do {
      if (items.size() == Expr::kMaxNodes) return TooLong();
      items.push_back(KW_TRY((this->*item)()));
    } while (lexer_.Accept(","));
    KW_TRY(lexer_.Expect(closer));
    return items;
  }

  Result<Node> Word(std::string_view word) {
    if (lexer_.Accept("(")) return Helper(word);
    if (word == "true" || word == "false") return Literal(Value::Bool(word == "true"));
    if (word == "inf") return Literal(Value::Real(std::numeric_limits<double>::infinity()));
    const auto symbol = std::ranges::find(symbols_, word, &Symbol::name);
    if (symbol == symbols_.end()) {
      return Fail(KW_BAD_DATA, "unknown name \"{}\"{}", word,
                  DidYouMean(word, Collect(symbols_, &Symbol::name)));
    }
    const int slot = static_cast<int>(symbol - symbols_.begin());
    if (std::ranges::count(tree_.slots, slot) == 0) tree_.slots.push_back(slot);
    return Node{.kind = Kind::kName,
                .type = symbol->type,
                .integer = slot,
                .text = word,
                .complexity = symbol->complexity};
  }

  Result<Node> Helper(std::string_view name) {
    std::vector<Node> arguments = KW_TRY(Items(")", &Parser::Expression));
    if (name == "has") {
      if (arguments.size() != 1 || arguments[0].kind != Kind::kName)
        return Fail(KW_BAD_DATA, "\"has\" takes one name");
      arguments[0].kind = Kind::kHas;
      arguments[0].type = Type::kBool;
      return std::move(arguments[0]);
    }
    Node node = KW_TRY(Apply(Helpers(), name, std::move(arguments)));
    if (node.function->apply == nullptr && draws_ == Expr::Draws::kForbidden) {
      return Fail(KW_BAD_DATA, "{}() draws at random, which only a sample may do", name);
    }
    return node;
  }

  ExprTree& tree_;
  std::span<const Symbol> symbols_;
  Expr::Draws draws_;
  Lexer lexer_;
  int depth_ = 0;
};

}  // namespace

Result<Expr> Expr::Parse(std::string_view text, std::span<const Symbol> symbols, Type type,
                         Draws draws) {
  auto tree = std::make_shared<ExprTree>();
  tree->text = Trim(text);
  const auto parse = [&]() -> Status {
    tree->root = KW_TRY(Parser(*tree, symbols, draws).Whole());
    return type == Type::kUnset ? Status() : Require(tree->root, type, "it");
  };
  if (const Status parsed = parse(); !parsed)
    return parsed.error().In(fmt::format("in \"{:.200}\"", tree->text));
  Expr expr;
  expr.tree_ = std::move(tree);
  return expr;
}

Expr Expr::Deferred(std::string_view text, std::shared_ptr<const std::vector<Symbol>> symbols) {
  Expr expr;
  expr.tree_ = std::make_shared<ExprTree>();
  expr.tree_->text = Trim(text);
  expr.tree_->symbols = std::move(symbols);
  return expr;
}

const ExprTree& Expr::Parsed() const {
  if (tree_->symbols) {
    std::call_once(tree_->parsed, [&] {
      tree_->root = *Parser(*tree_, *tree_->symbols, Draws::kAllowed).Whole();
    });
  }
  return *tree_;
}

}  // namespace keyway::host
