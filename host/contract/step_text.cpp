#include "contract/step_text.h"

#include "contract/lexer.h"

namespace keyway::host {
namespace {

class StepReader {
 public:
  explicit StepReader(std::string_view text) : lexer_(text) {}

  Result<StepText> Read() && {
    do {
      step_.outputs.push_back(KW_TRY(Variable()));
    } while (lexer_.Accept(","));
    KW_TRY(lexer_.Expect("="));
    if (!IsIdentifier(lexer_.peek())) return lexer_.Unexpected("an op or a variable");
    const std::string_view name = QualifiedName();
    if (lexer_.Accept("(")) {
      step_.callee = name;
      KW_TRY(Arguments());
    } else if (step_.outputs.size() == 1 && IsIdentifier(name)) {
      step_.inputs.push_back(name);
    } else {
      return lexer_.Unexpected("\"(\"");
    }
    if (lexer_.Accept("if")) step_.condition = KW_TRY(Expression());
    if (!lexer_.peek().empty()) return lexer_.Unexpected("\"if\" or the end");
    return std::move(step_);
  }

 private:
  static std::string_view Spanning(std::string_view first, std::string_view last) {
    return {first.data(), last.data() + last.size()};
  }

  Result<std::string_view> Variable() {
    if (lexer_.peek() == "-" || IsIdentifier(lexer_.peek())) return lexer_.Take();
    return lexer_.Unexpected("a variable or \"-\"");
  }

  // "my-pack.op"
  std::string_view QualifiedName() {
    const std::string_view first = lexer_.Take();
    std::string_view last = first;
    while (lexer_.peek().data() == last.data() + last.size() && !lexer_.peek().empty() &&
           lexer_.peek() != "(")
      last = lexer_.Take();
    return Spanning(first, last);
  }

  Status Arguments() {
    if (lexer_.Accept(")")) return {};
    do {
      const std::string_view name = KW_TRY(Variable());
      if (lexer_.Accept("=")) {
        step_.attributes.emplace_back(name, KW_TRY(Expression()));
      } else if (step_.attributes.empty()) {
        step_.inputs.push_back(name);
      } else {
        return Fail(KW_BAD_DATA, "the input {} comes after an attribute; put inputs first", name);
      }
    } while (lexer_.Accept(","));
    return lexer_.Expect(")");
  }

  // The text up to the next "," or ")" outside any brackets.
  Result<std::string_view> Expression() {
    const std::string_view first = lexer_.peek();
    std::string_view last;
    for (int depth = 0; !lexer_.peek().empty(); last = lexer_.Take()) {
      const std::string_view next = lexer_.peek();
      if (depth == 0 && (next == "," || next == ")")) break;
      depth += (next == "(" || next == "[") - (next == ")" || next == "]");
    }
    if (last.empty()) return lexer_.Unexpected("an expression");
    return Spanning(first, last);
  }

  Lexer lexer_;
  StepText step_;
};

}  // namespace

Result<StepText> SplitStep(std::string_view text) { return StepReader(text).Read(); }

}  // namespace keyway::host
