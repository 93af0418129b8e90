// The checks of an op that lowering does not need: its schema, and its workloads.
#include <algorithm>
#include <cmath>
#include <set>

#include "contract/bind.h"
#include "contract/call_text.h"
#include "contract/lexer.h"
#include "contract/location.h"
#include "contract/lower_op.h"
#include "keyway/contracts.pb.h"

namespace keyway::host {
namespace {

// Calls keep a bit for each input and attribute.
constexpr int kMostNames = 64;
// Every expression searches these, so they must not be as many as the expressions can be.
constexpr int kMostLets = 256, kMostChoices = 256;

void Require(bool present, std::string_view field, const Reporter& report) {
  if (!present) report.Reject(Level::kSchema, "`{}` is missing; add it", field);
}

void Forbid(bool present, std::string_view field, std::string_view why, const Reporter& report) {
  if (present) report.At(field).Reject(Level::kSchema, "`{}` {}", field, why);
}

bool CheckCount(int count, int most, std::string_view field, const Reporter& report) {
  if (count <= most) return true;
  report.Add(Level::kSchema, Fail(KW_LIMIT, "`{}` is over the limit of {} entries", field, most));
  return false;
}

void CheckTolerance(const v1::Tolerance& tolerance, const Reporter& report) {
  Require(tolerance.scale() != v1::Tolerance::SCALE_UNSET, "scale", report);
  if (tolerance.scale() == v1::Tolerance::EXACT) return;
  Require(tolerance.has_standard(), "standard", report);
  const double standard = tolerance.standard();
  Forbid(!(standard >= 0 && std::isfinite(standard)), "standard", "must be finite and not negative",
         report);
  Forbid(!(tolerance.exact() >= 0 && tolerance.exact() <= standard), "exact",
         "must lie between 0 and `standard`", report);
  Forbid(tolerance.has_fast() && !(tolerance.fast() >= standard && std::isfinite(tolerance.fast())),
         "fast", "must be finite, and at least `standard`", report);
}

void CheckInput(const v1::Operand& input, bool last, const Reporter& report) {
  Require(input.has_dtype(), "dtype", report);
  Require(input.has_shape(), "shape", report);
  Forbid(input.variadic() && (!last || input.optional()), "variadic",
         "is only for the last input, which is then required", report);
  Forbid(input.has_when(), "when", "is only for outputs; use `optional`", report);
  Forbid(input.has_updates(), "updates", "is only for outputs", report);
  Forbid(input.partial(), "partial", "is only for outputs", report);
  Forbid(input.has_tolerance(), "tolerance", "is only for outputs", report);
}

void CheckOutput(const v1::Operand& output, const Reporter& report) {
  Require(output.has_dtype() || output.has_updates(), "dtype", report);
  Require(output.has_shape() || output.has_updates(), "shape", report);
  Forbid(output.optional(), "optional", "is only for inputs; use `when`", report);
  Forbid(output.variadic(), "variadic", "is only for inputs", report);
  Forbid(output.has_values(), "values", "is only for inputs", report);
  Forbid(output.has_sample_shape(), "sample_shape", "is only for inputs", report);
  if (output.has_tolerance()) CheckTolerance(output.tolerance(), report.At("tolerance"));
}

void CheckAttribute(const v1::Attribute& attribute, const Reporter& report) {
  Require(attribute.type() != v1::Attribute::TYPE_UNSET, "type", report);
  const bool is_enum = attribute.type() == v1::Attribute::ENUM;
  Require(!is_enum || !attribute.choices().empty(), "choices", report);
  Forbid(!is_enum && !attribute.choices().empty(), "choices", "is only for an ENUM", report);
  CheckCount(attribute.choices_size(), kMostChoices, "choices", report);
  Forbid(attribute.optional() && attribute.has_default_(), "optional",
         "and `default` exclude each other", report);
}

// Checks the name of each item, and then the rest of it.
template <class Items, class Check>
void CheckNamed(const Items& items, std::string_view field, std::set<std::string>& taken,
                const Reporter& report, Check check) {
  if (!CheckCount(items.size(), kMostNames, field, report)) return;
  for (int i = 0; i < items.size(); ++i) {
    const Reporter at = report.At(field, i);
    const std::string& name = items[i].name();
    if (!IsIdentifier(name)) {
      at.Reject(Level::kSchema, "the name \"{}\" must be letters, digits and underscores", name);
    } else if (!taken.insert(name).second) {
      at.Reject(Level::kSchema, "the name \"{}\" is taken or reserved; choose another", name);
    }
    check(items[i], i + 1 == items.size(), at);
  }
}

void CheckCall(const Op& op, const std::string& text, const DTypes& dtypes,
               const Reporter& report) {
  const Result<Call> call = ParseCall(op, text, dtypes);
  if (!call)
    return report.Reject(Level::kBench, "the call \"{}\" is not valid: {}", text,
                         call.error().message);
  for (const Expr* cost : {&op.flops, &op.bytes}) {
    if (!*cost) continue;
    const Result<Value> value = cost->Eval(*call);
    if (value && value->real >= 0) continue;
    report.Reject(Level::kBench, "the roofline \"{}\" fails on \"{}\": {}", cost->text(), text,
                  value ? "it is not a count" : value.error().message);
  }
}

}  // namespace

bool UsesLaterFields(const v1::Op& op) {
  using std::ranges::any_of;
  const auto later = [](const auto& message) { return !message.unknown_fields().empty(); };
  const auto in_operand = [&](const v1::Operand& operand) {
    return later(operand) || later(operand.values()) || later(operand.tolerance());
  };
  return later(op) || later(op.tolerance()) || any_of(op.input(), in_operand) ||
         any_of(op.output(), in_operand) || any_of(op.attribute(), later) ||
         any_of(op.dim(), later) || any_of(op.recipe(), later) || any_of(op.gradient(), later);
}

bool CheckOpSchema(const v1::Op& source, const Reporter& report) {
  Require(!source.family().empty(), "family", report);
  Require(source.status() != v1::Op::STATUS_UNSET, "status", report);
  Require(source.kernel_class() != v1::Op::KERNEL_CLASS_UNSET, "kernel_class", report);
  Require(!source.output().empty(), "output", report);
  Require(!source.workload().empty(), "workload", report);
  Require(source.roofline().has_flops(), "roofline { flops }", report.At("roofline"));
  Require(source.roofline().has_bytes(), "roofline { bytes }", report.At("roofline"));
  Require(!source.reference_api().empty(), "reference_api", report);
  if (source.has_tolerance()) {
    CheckTolerance(source.tolerance(), report.At("tolerance"));
  } else if (source.status() != v1::Op::SPEC_ONLY) {
    Require(std::ranges::all_of(source.output(), &v1::Operand::has_tolerance), "tolerance", report);
  }
  if (source.doc().empty())
    report.Add(Level::kSchema, Finding::Kind::kWarning, "it has no `doc`; say what it computes");

  const size_t problems = report.problems();
  std::set<std::string> taken = {std::string(kTo), std::string(kDeviceWord), "true", "false",
                                 "inf"};
  CheckNamed(source.input(), "input", taken, report, CheckInput);
  CheckNamed(source.output(), "output", taken, report,
             [](auto& output, bool, auto& at) { CheckOutput(output, at); });
  CheckNamed(source.attribute(), "attribute", taken, report,
             [](auto& attribute, bool, auto& at) { CheckAttribute(attribute, at); });
  CheckNamed(source.dim(), "dim", taken, report, [](auto&, bool, auto&) {});
  CheckCount(source.let_size(), kMostLets, "let", report);
  const bool sound = report.problems() == problems && !source.output().empty();

  std::set<std::string> workloads;
  for (int i = 0; i < source.workload_size(); ++i) {
    const v1::Workload& workload = source.workload(i);
    Require(!workload.name().empty(), "name", report.At("workload", i));
    Require(workload.has_call(), "call", report.At("workload", i));
    Forbid(!workloads.insert(workload.name()).second, "name", "is that of another workload",
           report.At("workload", i));
  }
  return sound;
}

void CheckWorkloads(const Op& op, const DTypes& dtypes, const Reporter& report) {
  for (size_t i = 0; i < op.workloads.size(); ++i)
    CheckCall(op, op.workloads[i].call, dtypes, report.At("workload", i));
  for (size_t i = 0; i < op.examples.size(); ++i)
    CheckCall(op, op.examples[i], dtypes, report.At("example", i));
}

}  // namespace keyway::host
