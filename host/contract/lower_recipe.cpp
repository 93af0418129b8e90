#include "contract/lower_recipe.h"

#include <algorithm>
#include <utility>

#include "contract/bind.h"
#include "contract/step_text.h"
#include "core/text.h"
#include "keyway/contracts.pb.h"

namespace keyway::host {
namespace {

enum class Direction : bool { kForward, kGradient };

// Appends "dNAME" for each output and then each input, or "d_NAME" where that is taken.
void NameGradients(size_t input_count, std::vector<std::string>& variables) {
  const size_t operands = variables.size();
  for (size_t i = 0; i < operands; ++i) {
    std::string name = "d" + variables[(i + input_count) % operands];
    while (std::ranges::count(variables, name) > 0) name.insert(1, "_");
    variables.push_back(std::move(name));
  }
}

class RecipeLowering {
 public:
  RecipeLowering(const v1::Op& op, std::span<const Symbol> symbols, Direction direction)
      : op_(op), symbols_(symbols.begin(), symbols.end()), direction_(direction) {
    for (const v1::Operand& input : op.input()) recipe_.variables.push_back(input.name());
    for (const v1::Operand& output : op.output()) recipe_.variables.push_back(output.name());
    assigned_.assign(op.input_size(), true);
    if (direction == Direction::kGradient) {
      NameGradients(op.input_size(), recipe_.variables);
      assigned_.assign(op.input_size() + 2 * op.output_size(), true);
    }
    first_result_ = assigned_.size();
    assigned_.resize(recipe_.variables.size());
  }

  Recipe Lower(const v1::Recipe& source, const Reporter& report) && {
    if (source.step_size() > kMaxRecipeSteps) {
      report.Add(Level::kSchema, Fail(KW_LIMIT, "{} steps are over the limit of {}",
                                      source.step_size(), kMaxRecipeSteps));
      return {};
    }
    const size_t problems = report.problems();
    if (source.has_when())
      recipe_.when = report.At("when").Take(Level::kShape, Condition(source.when()));
    if (direction_ == Direction::kGradient && !op_.input().empty() &&
        op_.input().rbegin()->variadic()) {
      symbols_.push_back({kPartIndex, Type::kInt, Symbol::Role::kDim, 0});
      symbols_.push_back({kPartOffset, Type::kList, Symbol::Role::kDim, 0});
    }
    // What follows a broken step would only echo it.
    for (int i = 0; i < source.step_size() && report.problems() == problems; ++i) {
      const std::string context = fmt::format("the step \"{:.200}\"", source.step(i));
      recipe_.steps.push_back(
          report.At("step", i).Take(Level::kShape, LowerStep(source.step(i)).In(context)));
    }
    if (report.problems() > problems) return {};
    if (direction_ == Direction::kGradient) {
      CheckGradients(source, report);
    } else {
      CheckOutputs(source, report);
    }
    return std::move(recipe_);
  }

 private:
  Result<Expr> Condition(std::string_view text) const {
    return Expr::Parse(text, symbols_, Type::kBool);
  }

  // The number of variables if there is none of that name.
  size_t Find(std::string_view name) const {
    return std::ranges::find(recipe_.variables, name) - recipe_.variables.begin();
  }

  Result<int> Read(std::string_view name) const {
    if (name == "-") return -1;
    const size_t variable = Find(name);
    if (variable < assigned_.size() && assigned_[variable]) return static_cast<int>(variable);
    return Fail(KW_BAD_DATA, "it reads {}, which no step before it assigns{}", name,
                variable < assigned_.size() ? "" : DidYouMean(name, recipe_.variables));
  }

  int Assign(std::string_view name) {
    if (name == "-") return -1;
    const size_t variable = Find(name);
    if (variable == assigned_.size()) recipe_.variables.emplace_back(name);
    assigned_.resize(recipe_.variables.size());
    assigned_[variable] = true;
    return static_cast<int>(variable);
  }

  Result<Step::Attribute> LowerAttribute(std::string_view name, std::string_view text) const {
    Step::Attribute attribute{std::string(name)};
    if (name != kTo) {
      attribute.value = KW_TRY(Expr::Parse(text, symbols_, Type::kUnset));
      const auto symbol = std::ranges::find(symbols_, text, &Symbol::name);
      if (symbol != symbols_.end() && symbol->role == Symbol::Role::kAttribute)
        attribute.copies = symbol->index;
    } else if (Find(text) < assigned_.size()) {
      // An output has its declared dtype until a step assigns it.
      const int variable = static_cast<int>(Find(text));
      const bool operand = variable < op_.input_size() + op_.output_size();
      attribute.dtype_of = operand ? variable : KW_TRY(Read(text));
    } else {
      attribute.value = KW_TRY(Expr::Parse(fmt::format("'{}'", text), {}, Type::kEnum)
                                   .In("`to` takes a dtype or a variable, without quotes"));
    }
    return attribute;
  }

  Result<Step> LowerStep(const std::string& text) {
    const StepText words = KW_TRY(SplitStep(text));
    if (words.inputs.size() + words.outputs.size() + words.attributes.size() > kMostWords)
      return Fail(KW_LIMIT, "it is over the limit of {} operands and attributes", kMostWords);
    Step step{std::string(Trim(text))};
    step.callee = words.callee;
    if (step.callee == "view" && direction_ == Direction::kForward)
      return Fail(KW_BAD_DATA,
                  "`view` counts bytes, and a recipe runs at other widths; use another view");
    if (!words.condition.empty()) step.when = KW_TRY(Condition(words.condition));
    for (const std::string_view name : words.inputs) step.inputs.push_back(KW_TRY(Read(name)));
    for (const auto& [name, value] : words.attributes) {
      if (std::ranges::count(step.attributes, name, &Step::Attribute::name) > 0)
        return Fail(KW_BAD_DATA, "{} is given twice; give it once", name);
      step.attributes.push_back(KW_TRY(LowerAttribute(name, value)));
    }
    for (const std::string_view name : words.outputs) {
      if (name != "-" && std::ranges::count(words.outputs, name) > 1)
        return Fail(KW_BAD_DATA, "it assigns {} twice; give each output its own name", name);
      step.outputs.push_back(Assign(name));
    }
    return step;
  }

  void CheckOutputs(const v1::Recipe& source, const Reporter& report) const {
    if (!source.zero().empty())
      report.At("zero", 0).Reject(Level::kSchema, "`zero` is only for a gradient");
    for (int i = 0; i < op_.output_size(); ++i) {
      const std::string& name = op_.output(i).name();
      if (!assigned_[first_result_ + i])
        report.Reject(Level::kShape, "no step of the recipe assigns the output {}; add one", name);
      if (op_.output(i).partial())
        report.Reject(Level::kSchema, "a recipe writes all of {}, so it cannot be `partial`", name);
    }
  }

  void CheckGradients(const v1::Recipe& source, const Reporter& report) {
    using Gives = Recipe::Gives;
    for (int i = 0; i < op_.input_size(); ++i)
      recipe_.gives.push_back(assigned_[first_result_ + i] ? Gives::kGradient : Gives::kNothing);
    for (int i = 0; i < source.zero_size(); ++i) {
      const size_t input = Find(source.zero(i));
      if (input >= recipe_.gives.size()) {
        report.At("zero", i).Reject(Level::kShape, "`zero` must name an input, not \"{}\"",
                                    source.zero(i));
      } else if (std::exchange(recipe_.gives[input], Gives::kZero) == Gives::kGradient) {
        report.At("zero", i).Reject(Level::kShape, "a step assigns {}, so it cannot be `zero`",
                                    recipe_.variables[first_result_ + input]);
      }
    }
    if (std::ranges::count(recipe_.gives, Gives::kNothing) == op_.input_size()) {
      report.Reject(Level::kShape, "the gradient gives nothing; assign one of ({}), or use `zero`",
                    Join(std::span(recipe_.variables).subspan(first_result_, op_.input_size())));
    }
  }

  static constexpr size_t kMostWords = 128;

  const v1::Op& op_;
  std::vector<Symbol> symbols_;
  const Direction direction_;
  Recipe recipe_;
  std::vector<bool> assigned_;  // By variable.
  size_t first_result_;
};

const auto& SourcesOf(const v1::Op& op, Direction direction) {
  return direction == Direction::kGradient ? op.gradient() : op.recipe();
}

std::vector<Recipe> LowerAll(const v1::Op& op, std::span<const Symbol> symbols, Direction direction,
                             const Reporter& report) {
  std::vector<Recipe> recipes;
  for (const v1::Recipe& source : SourcesOf(op, direction)) {
    const Reporter at =
        report.At(direction == Direction::kGradient ? "gradient" : "recipe", recipes.size());
    recipes.push_back(RecipeLowering(op, symbols, direction).Lower(source, at));
  }
  return recipes;
}

}  // namespace

bool IsSpelling(const Recipe& recipe, const Op& op) {
  return recipe.gives.empty() && &recipe != op.recipes.begin() &&
         std::ranges::count(recipe.steps, op.name, &Step::callee) > 0;
}

std::vector<std::string> LinesOf(const Recipe& recipe, const Op& op) {
  std::vector<std::string> lines = Collect(recipe.steps, &Step::text);
  if (recipe.when) lines.insert(lines.begin(), "when " + recipe.when.text());
  for (size_t i = 0; i < recipe.gives.size(); ++i) {
    if (recipe.gives[i] == Recipe::Gives::kZero) lines.push_back("zero " + op.inputs[i].name);
  }
  return lines;
}

void LowerRecipes(const v1::Op& source, const std::shared_ptr<const std::vector<Symbol>>& deferred,
                  const Reporter& report, Op& op) {
  const auto lower = [&](Direction direction) -> Recipes {
    const size_t size = SourcesOf(source, direction).size();
    if (size == 0) return {};
    if (!deferred)
      return {size,
              [recipes = LowerAll(source, op.symbols, direction, report)] { return recipes; }};
    return {size, [&source, deferred, direction] {
              std::vector<Finding> none;
              return LowerAll(source, *deferred, direction, Reporter(none, "", ""));
            }};
  };
  op.recipes = lower(Direction::kForward);
  op.gradients = lower(Direction::kGradient);
  op.commutative = source.commutative();
  if (op.commutative && (op.inputs.size() < 2 || op.inputs[0].optional || op.inputs[1].optional))
    report.At("commutative").Reject(Level::kSchema, "`commutative` needs two required inputs");
}

}  // namespace keyway::host
