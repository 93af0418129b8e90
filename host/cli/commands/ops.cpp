// keyway ops: the catalogue, or one op's page.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/output.h"
#include "contract/lower_recipe.h"
#include "core/text.h"
#include "dispatch/reports.h"

namespace keyway::cli {
namespace {

using host::Op;

std::string StatusText(const Op& op) { return op.implemented ? "implemented" : "spec_only"; }

std::string ProvidersOf(const Op& op, const host::Registry& registry) {
  std::vector<std::string> names;
  for (const host::Kernel* kernel : registry.KernelsOf(op)) {
    const std::string& name = kernel->provider->name;
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return host::Join(names);
}

void PrintCatalogue(const host::Registry& registry) {
  std::vector<const Op*> ops;
  for (const auto& [name, op] : registry.catalogue().ops) ops.push_back(op.get());
  std::ranges::stable_sort(ops, {}, &Op::family);
  Table table({"NAME", "FAMILY", "STATUS", "PROVIDERS"});
  for (const Op* op : ops)
    table.Add({op->name, op->family, StatusText(*op), ProvidersOf(*op, registry)});
  table.Print();
}

void PrintSection(std::string_view title, const std::vector<Table::Row>& rows) {
  if (rows.empty()) return;
  Print("\n{}", title);
  Table table({}, "  ");
  for (const Table::Row& row : rows) table.Add(row);
  table.Print();
}

template <class Items, class ToRow>
void PrintSection(std::string_view title, const Items& items, ToRow to_row) {
  std::vector<Table::Row> rows;
  for (const auto& item : items) rows.push_back(to_row(item));
  PrintSection(title, rows);
}

void PrintOperands(const Op& op) {
  auto dtype = op.signatures.front().unions.begin();
  PrintSection("Inputs", op.inputs, [&](const host::Input& input) -> Table::Row {
    const char* note = input.variadic ? "one or more" : input.optional ? "optional" : "";
    return {input.name, (dtype++)->text(), input.shape.text, note, input.doc};
  });
  PrintSection("Outputs", op.outputs, [&](const host::Output& output) -> Table::Row {
    std::string note = output.when ? "if " + output.when.text() : "";
    if (output.updates >= 0) note = "updates " + op.inputs[output.updates].name;
    return {output.name, (dtype++)->text(), output.shape ? output.shape.text() : "", note,
            output.doc};
  });
  // A combination is shown as what it changes.
  const std::vector<std::string> names = op.OperandNames();
  PrintSection("Other dtypes", std::span(op.signatures).subspan(1), [&](const auto& signature) {
    std::vector<std::string> changes;
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string& text = signature.unions[i].text();
      if (text != op.signatures.front().unions[i].text()) changes.push_back(names[i] + ": " + text);
    }
    return Table::Row{host::Join(changes)};
  });
}

Table::Row AttributeRow(const host::Attribute& attribute) {
  const std::string type = attribute.choices.empty() ? std::string(Describe(attribute.type))
                                                     : host::Join(attribute.choices, " | ");
  const std::string note = attribute.fallback   ? "default " + attribute.fallback.text()
                           : attribute.optional ? "optional"
                                                : "required";
  return {attribute.name, type, note, attribute.doc};
}

std::string Describe(const host::Tolerance& tolerance) {
  using Scale = host::Tolerance::Scale;
  if (tolerance.scale == Scale::kExact) return "exact";
  if (tolerance.scale == Scale::kDecoded) {
    return fmt::format(
        "once decoded, {} (exact), {} (standard) or {} (fast) per cent more error than the "
        "reference{}",
        tolerance.caps[0], tolerance.caps[1], tolerance.caps[2],
        tolerance.growth ? ", times " + tolerance.growth.text() : "");
  }
  constexpr std::array kScales = {"the result", "the op on magnitudes", "the row's largest",
                                  "the tensor's largest"};
  const size_t scale = static_cast<size_t>(tolerance.scale) - static_cast<size_t>(Scale::kResult);
  return fmt::format(
      "{} (exact), {} (standard) or {} (fast) epsilons of {}{}{}", tolerance.caps[0],
      tolerance.caps[1], tolerance.caps[2], kScales.at(scale),
      tolerance.floor ? ", or of " + tolerance.floor.text() + " if that is more" : "",
      tolerance.growth ? ", times " + tolerance.growth.text() : "");
}

void PrintRecipes(std::string_view title, const host::Recipes& recipes, const Op& op) {
  for (const host::Recipe& recipe : recipes)
    PrintSection(title, LinesOf(recipe, op),
                 [](const std::string& line) { return Table::Row{line}; });
}

void PrintPage(const Op& op, const host::Registry& registry) {
  Print("{}", op.name);
  Table doc({}, "  ");
  doc.Add({op.doc});
  doc.Print();
  PrintOperands(op);
  PrintSection("Attributes", op.attributes, AttributeRow);
  std::vector<Table::Row> lets;
  for (const host::Symbol& symbol : op.symbols) {
    if (symbol.role != host::Symbol::Role::kLet) continue;
    lets.push_back({symbol.name, "= " + op.lets[symbol.index].text()});
  }
  PrintSection("Where", lets);
  PrintSection("Rules", op.rules, [](const host::Expr& rule) { return Table::Row{rule.text()}; });
  PrintRecipes("Recipe", op.recipes, op);
  PrintRecipes("Gradient", op.gradients, op);
  PrintSection("Tolerance", op.outputs, [](const host::Output& output) {
    return Table::Row{output.name, Describe(output.tolerance)};
  });
  PrintSection("Workloads", op.workloads, [](const host::Workload& workload) {
    return Table::Row{workload.name, workload.call};
  });
  PrintSection("About", {{"family", op.family},
                         {"kernel class", op.kernel_class},
                         {"status", StatusText(op)},
                         {"same as", op.reference_api},
                         {"providers", ProvidersOf(op, registry)}});
}

Result<Exit> ListOps(const Arguments& arguments) {
  const auto dispatcher = KW_TRY(OpenHost(arguments, Lockfiles::kIgnored));
  const host::Registry& registry = dispatcher->registry();
  if (arguments.Has("--json")) {
    PrintJson(KW_TRY(host::OpsReport(registry.catalogue(), arguments.Text("OP"))));
  } else if (arguments.Has("OP")) {
    PrintPage(*KW_TRY(registry.catalogue().Find(arguments.Text("OP"))), registry);
  } else {
    PrintCatalogue(registry);
  }
  return Exit::kSuccess;
}

const Registration kOps({"ops",
                         Group::kExplore,
                         "List the ops, or describe one.",
                         ListOps,
                         {{"OP", "The op to describe."}, JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
