#include "contract/lower_op.h"

#include <algorithm>

#include "contract/lexer.h"
#include "contract/lower_recipe.h"
#include "contract/shape_pattern.h"
#include "core/text.h"
#include "keyway/contracts.pb.h"

namespace keyway::host {
namespace {

Type TypeOf(v1::Attribute::Type type) {
  switch (type) {
    case v1::Attribute::INT: return Type::kInt;
    case v1::Attribute::BOOL: return Type::kBool;
    case v1::Attribute::ENUM: return Type::kEnum;
    case v1::Attribute::INTS: return Type::kList;
    default: return Type::kReal;
  }
}

std::string LetName(std::string_view let) {
  return std::string(Trim(let.substr(0, let.find('='))));
}

class OpLowering {
 public:
  OpLowering(const v1::Op& source, const DTypes& dtypes, const Reporter& report, bool trusted)
      : source_(source), dtypes_(dtypes), report_(report), trusted_(trusted) {}

  Op Lower() && {
    CopyText();
    DeclareNames();
    for (int i = 0; i < source_.let_size(); ++i) LowerLet(source_.let(i), report_.At("let", i));
    if (trusted_) deferred_ = std::make_shared<const std::vector<Symbol>>(op_.symbols);
    for (int i = 0; i < source_.dim_size(); ++i) LowerDim(source_.dim(i), report_.At("dim", i));
    op_.tolerance = LowerTolerance(source_.tolerance(), report_.At("tolerance"));
    for (int i = 0; i < source_.input_size(); ++i)
      LowerInput(source_.input(i), op_.inputs[i], report_.At("input", i));
    for (int i = 0; i < source_.output_size(); ++i)
      LowerOutput(source_.output(i), op_.outputs[i], report_.At("output", i));
    for (int i = 0; i < source_.attribute_size(); ++i)
      LowerAttribute(source_.attribute(i), op_.attributes[i], report_.At("attribute", i));
    for (int i = 0; i < source_.rule_size(); ++i)
      op_.rules.push_back(Required(source_.rule(i), Type::kBool, report_.At("rule", i)));
    op_.flops = Cost(source_.roofline().has_flops(), source_.roofline().flops(), "roofline.flops");
    op_.bytes = Cost(source_.roofline().has_bytes(), source_.roofline().bytes(), "roofline.bytes");
    LowerSignatures();
    LowerRecipes(source_, deferred_, report_, op_);
    return std::move(op_);
  }

 private:
  Expr Required(std::string_view text, Type type, const Reporter& report,
                Expr::Draws draws = Expr::Draws::kForbidden) const {
    if (deferred_) return Expr::Deferred(text, deferred_);
    return report.Take(Level::kShape, Expr::Parse(text, op_.symbols, type, draws));
  }

  Expr Optional(std::string_view text, Type type, const Reporter& report,
                std::string_view field) const {
    if (text.empty()) return {};
    return Required(text, type, report.At(field),
                    field.starts_with("sample") ? Expr::Draws::kAllowed : Expr::Draws::kForbidden);
  }

  // The schema level reports one that is missing.
  Expr Cost(bool given, std::string_view text, std::string_view field) const {
    if (!given) return {};
    if (deferred_) return Expr::Deferred(text, deferred_);
    return report_.At(field).Take(Level::kBench, Expr::Parse(text, op_.symbols, Type::kReal));
  }

  void CopyText() {
    constexpr const char* kClasses[] = {"",       "elementwise", "reduction", "movement",
                                        "matmul", "convolution", "attention", "scan"};
    static_assert(std::size(kClasses) == v1::Op::KernelClass_ARRAYSIZE);
    op_.name = source_.name();
    op_.family = source_.family();
    op_.doc = source_.doc();
    op_.reference_api = source_.reference_api();
    op_.kernel_class = kClasses[source_.kernel_class()];
    op_.implemented = source_.status() == v1::Op::IMPLEMENTED;
    for (const v1::Workload& workload : source_.workload())
      op_.workloads.push_back({workload.name(), workload.call()});
    op_.examples.assign(source_.example().begin(), source_.example().end());
  }

  template <class Item>
  Item& Declare(std::vector<Item>& items, const std::string& name, const std::string& doc,
                Type type, Symbol::Role role) {
    op_.symbols.push_back({name, type, role, static_cast<int>(items.size())});
    return items.emplace_back(Item{name, doc});
  }

  void DeclareNames() {
    using Role = Symbol::Role;
    for (const v1::Operand& input : source_.input())
      Declare(op_.inputs, input.name(), input.doc(), Type::kTensor, Role::kInput);
    for (const v1::Operand& output : source_.output())
      Declare(op_.outputs, output.name(), output.doc(), Type::kTensor, Role::kOutput);
    for (const v1::Attribute& source : source_.attribute()) {
      Attribute& attribute = Declare(op_.attributes, source.name(), source.doc(),
                                     TypeOf(source.type()), Role::kAttribute);
      attribute.choices.assign(source.choices().begin(), source.choices().end());
      op_.symbols.back().choices = attribute.choices;
    }
    const std::vector<std::string> lets = Collect(source_.let(), LetName);
    for (const v1::Operand& input : source_.input()) DeclareDims(input.shape(), lets, op_);
  }

  // A let sees only those before it, so none can depend on itself.
  void LowerLet(std::string_view text, const Reporter& report) {
    const std::string name = LetName(text);
    if (!IsIdentifier(name) || text.find('=') == std::string_view::npos) {
      return report.Reject(Level::kShape, "\"{}\" must have the form \"name = expression\"", text);
    }
    if (std::ranges::count(op_.symbols, name, &Symbol::name) > 0) {
      return report.Reject(Level::kShape, "the name \"{}\" is taken; choose another", name);
    }
    const Expr expr = Required(text.substr(text.find('=') + 1), Type::kUnset, report);
    if (!expr) return;
    const Complexity complexity{expr.complexity().depth + 1, expr.complexity().nodes + 1};
    if (complexity.depth > Expr::kMaxDepth) {
      return report.Add(Level::kShape, Fail(KW_LIMIT, "\"{}\" nests deeper than the limit of {}",
                                            name, Expr::kMaxDepth));
    }
    op_.symbols.push_back(
        {name, expr.type(), Symbol::Role::kLet, static_cast<int>(op_.lets.size()), {}, complexity});
    op_.lets.push_back(expr);
  }

  void LowerDim(const v1::Dim& source, const Reporter& report) {
    const auto symbol = std::ranges::find(op_.symbols, source.name(), &Symbol::name);
    if (symbol == op_.symbols.end() || symbol->role != Symbol::Role::kDim) {
      return report.Reject(Level::kShape, "no input's shape names the dim \"{}\"{}", source.name(),
                           DidYouMean(source.name(), Collect(op_.dims, &Dim::name)));
    }
    op_.dims[symbol->index].fixed = source.fixed();
    op_.dims[symbol->index].sample = Optional(source.sample(), symbol->type, report, "sample");
  }

  Tolerance LowerTolerance(const v1::Tolerance& source, const Reporter& report) const {
    if (source.scale() == v1::Tolerance::SCALE_UNSET) return {};
    const double standard = source.standard();
    return {static_cast<Tolerance::Scale>(source.scale()),
            {source.has_exact() ? source.exact() : standard, standard,
             source.has_fast() ? source.fast() : standard},
            Optional(source.floor(), Type::kReal, report, "floor"),
            Optional(source.growth(), Type::kReal, report, "growth")};
  }

  void LowerInput(const v1::Operand& source, Input& input, const Reporter& report) const {
    input.optional = source.optional();
    input.variadic = source.variadic();
    input.shape =
        report.At("shape").Take(Level::kShape, ParseShapePattern(source.shape(), op_.symbols));
    input.sample_shape = Optional(source.sample_shape(), Type::kList, report, "sample_shape");
    const v1::Values& values = source.values();
    input.values = {Optional(values.min(), Type::kReal, report, "values.min"),
                    Optional(values.max(), Type::kReal, report, "values.max"),
                    Optional(values.also(), Type::kReal, report, "values.also"),
                    values.distinct(),
                    values.finite(),
                    values.checked()};
  }

  void LowerOutput(const v1::Operand& source, Output& output, const Reporter& report) const {
    output.partial = source.partial();
    output.tolerance = source.has_tolerance()
                           ? LowerTolerance(source.tolerance(), report.At("tolerance"))
                           : op_.tolerance;
    output.when = Optional(source.when(), Type::kBool, report, "when");
    const auto is_input = [&](int slot) { return op_.symbols[slot].role == Symbol::Role::kInput; };
    if (output.when && !std::ranges::all_of(output.when.slots(), is_input)) {
      report.At("when").Reject(
          Level::kShape, "`when` may only ask which inputs are present, as in \"has(weight)\"");
    }
    if (!source.has_updates()) {
      output.shape = Required(source.shape(), Type::kList, report.At("shape"));
      return;
    }
    const auto input = std::ranges::find(op_.inputs, source.updates(), &Input::name);
    if (input == op_.inputs.end() || input->optional || input->variadic) {
      return report.At("updates").Reject(Level::kSignature,
                                         "`updates` must name a single, required input, not \"{}\"",
                                         source.updates());
    }
    const int position = static_cast<int>(input - op_.inputs.begin());
    if (std::ranges::count(op_.outputs, position, &Output::updates) > 0) {
      return report.At("updates").Reject(Level::kSignature,
                                         "another output updates {} already; give this one a shape",
                                         input->name);
    }
    output.updates = position;
    output.shape = Required(input->name + ".shape", Type::kList, report);
  }

  void LowerAttribute(const v1::Attribute& source, Attribute& attribute,
                      const Reporter& report) const {
    attribute.type = TypeOf(source.type());
    attribute.keeps_integers = source.type() == v1::Attribute::NUMBER;
    attribute.optional = source.optional();
    attribute.sample = Optional(source.sample(), attribute.type, report, "sample");
    // A choice needs no quotes here.
    const bool bare = std::ranges::count(attribute.choices, source.default_()) > 0;
    attribute.fallback = Optional(bare ? "'" + source.default_() + "'" : source.default_(),
                                  attribute.type, report, "default");
  }

  void LowerSignatures() {
    const std::vector<std::string> names = op_.OperandNames();
    const size_t inputs = op_.inputs.size();
    const size_t problems = report_.problems();
    std::vector<DTypeUnion> main;
    for (size_t i = 0; i < names.size(); ++i) {
      const bool is_input = i < inputs;
      const int index = static_cast<int>(is_input ? i : i - inputs);
      const v1::Operand& operand = is_input ? source_.input(index) : source_.output(index);
      const std::string text =
          operand.has_updates() ? "same_as(" + operand.updates() + ")" : operand.dtype();
      main.push_back(report_.At(is_input ? "input" : "output", index)
                         .At("dtype")
                         .Take(Level::kDType, DTypeUnion::Parse(text, names, dtypes_)));
    }
    AddSignature(main, names, report_);
    if (report_.problems() > problems) return;
    for (int i = 0; i < source_.combination_size(); ++i) {
      const Reporter report = report_.At("combination", i);
      std::vector<DTypeUnion> unions = main;
      for (auto& [operand, dtypes] :
           report.Take(Level::kDType, ParseNamedUnions(source_.combination(i), names, dtypes_)))
        unions[operand] = std::move(dtypes);
      AddSignature(std::move(unions), names, report);
    }
  }

  void AddSignature(std::vector<DTypeUnion> unions, std::span<const std::string> names,
                    const Reporter& report) {
    for (size_t i = 0; i < op_.inputs.size(); ++i) {
      if (std::ranges::any_of(unions[i].references(),
                              [&](size_t other) { return other >= op_.inputs.size(); })) {
        return report.Reject(Level::kDType,
                             "the dtype of the input \"{}\" refers to an output; turn that around",
                             names[i]);
      }
    }
    op_.signatures.push_back(report.Take(Level::kDType, Signature::Make(std::move(unions), names)));
  }

  const v1::Op& source_;
  const DTypes& dtypes_;
  const Reporter& report_;
  const bool trusted_;
  // All of a trusted op's names, once they are known.
  std::shared_ptr<const std::vector<Symbol>> deferred_;
  Op op_;
};

}  // namespace

Op LowerOp(const v1::Op& source, const DTypes& dtypes, const Reporter& report, bool trusted) {
  return OpLowering(source, dtypes, report, trusted).Lower();
}

}  // namespace keyway::host
