#include "evidence/conformance.h"

#include <algorithm>
#include <chrono>

#include "contract/call_text.h"
#include "evidence/definition.h"
#include "evidence/oracle.h"
#include "evidence/resize.h"

namespace keyway::host {
namespace {

using Kind = Outcome::Kind;
using Clock = std::chrono::steady_clock;

// Cases that are each simpler in one way, the boldest first.
std::vector<Case> Simpler(const Case& test, const Claim& claim, const DTypes& dtypes) {
  std::vector<Case> simpler;
  const auto reset = [&](auto field, auto plain) {
    if (field(test) == plain) return;
    field(simpler.emplace_back(test)) = plain;
  };
  reset(
      [](auto& c) -> auto& { return c.roomy; }, false);
  reset(
      [](auto& c) -> auto& { return c.in_place; }, -1);
  reset(
      [](auto& c) -> auto& { return c.call.constants; }, uint64_t{0});
  reset(
      [](auto& c) -> auto& { return c.threads; }, 1);
  reset(
      [](auto& c) -> auto& { return c.edge; }, Edge::kBack);
  reset(
      [](auto& c) -> auto& { return c.fill; }, Fill::kOrdinary);
  for (size_t i = 0; i < test.arrangements.size(); ++i) {
    reset(
        [i](auto& c) -> auto& { return c.arrangements[i]; }, Arrangement::kDense);
  }

  const auto add = [&](const std::optional<Call>& call) {
    if (!call || !claim.Admits(*call) || !CanFill(*call)) return;
    const std::vector<Fill> fills = FairFills(claim, *call);
    if (std::ranges::count(fills, test.fill) > 0) simpler.emplace_back(test).call = *call;
  };
  add(WithoutFirstAxis(test.call, dtypes));
  const std::vector<AxisGroup> groups = AxisGroups(test.call);
  for (const AxisGroup& group : groups) {
    if (group.length > 1) add(Resized(test.call, group, 1, dtypes));
  }
  for (const AxisGroup& group : groups) {
    for (int64_t cut = group.length / 2; cut > 0 && cut < group.length - 1; cut /= 2) {
      add(Resized(test.call, group, group.length - cut, dtypes));
    }
  }
  const Request request = test.call.ToRequest();
  for (size_t i = 0; i < request.arguments.size(); ++i) {
    Request fewer = request;
    fewer.arguments.erase(fewer.arguments.begin() + static_cast<ptrdiff_t>(i));
    const std::optional<Call> call = BindAt(std::move(fewer), test.call.key(), dtypes);
    if (call && !SameAttributes(*call, test.call)) add(call);
  }
  return simpler;
}

// Takes the first simpler case that still fails, again and again.
void Shrink(const Kernel& kernel, Examiner& examiner, Clock::duration patience, Case& test,
            Outcome& outcome) {
  const Clock::time_point end = Clock::now() + patience;
  while (outcome.kind == Kind::kFailed && Clock::now() < end) {
    const std::vector<Case> simpler = Simpler(test, *kernel.claim, examiner.registry().dtypes());
    if (simpler.empty()) return;
    const Result<std::vector<Outcome>> outcomes = examiner.Try(kernel, simpler);
    if (!outcomes || outcomes->back().kind != Kind::kFailed) return;
    test = simpler[outcomes->size() - 1];
    outcome = outcomes->back();
  }
}

std::string OneLine(std::string text) {
  std::ranges::replace(text, '\n', ' ');
  return text;
}

Result<Conformance> Run(const Kernel& kernel, std::span<const Case> cases, Clock::duration patience,
                        Examiner& examiner) {
  const DTypes& dtypes = examiner.registry().dtypes();
  const std::vector<Outcome> outcomes = KW_TRY(examiner.Try(kernel, cases));
  Conformance result;
  for (size_t i = 0; i < outcomes.size(); ++i) {
    result.passed += outcomes[i].kind == Kind::kPassed;
    if (outcomes[i].kind == Kind::kDeclined && result.declined++ == 0) {
      result.first_decline =
          fmt::format("{} ({})", FormatCall(cases[i].call, dtypes), outcomes[i].detail);
    }
  }

  if (Outcome outcome = outcomes.back(); outcome.failed()) {
    Case test = cases[outcomes.size() - 1];
    Shrink(kernel, examiner, patience, test, outcome);
    examiner.Stop();
    result.failing_case = Format(test, dtypes);
    result.fault = OneLine(outcome.detail);
    result.verdict = {State::kFailed, fmt::format("on {}: {}", result.failing_case, result.fault)};
  } else if (result.passed > 0) {
    result.verdict.state = State::kVerified;
  } else if (result.declined > 0) {
    result.verdict.reason = OneLine("it declined every case, such as " + result.first_decline);
  } else {
    return Fail(KW_FAILED, "no case could be checked: {}", OneLine(outcomes[0].detail));
  }
  return result;
}

Status CheckExaminable(const Kernel& kernel, const Registry& registry) {
  if (kernel.claim->describe_only) return Fail(KW_UNAVAILABLE, "it is describe-only");
  const int32_t kind = kernel.claim->device;
  if (kind != KW_DEVICE_CPU && registry.devices().DriverOf(kind) == nullptr)
    return registry.devices().NoDriver(kind);
  return IsDefinition(kernel, registry) ? Status() : CheckOracle(kernel.key(), registry);
}

// A verdict stands for every device of its kind, so each model of device runs all the cases.
std::vector<Case> OnEveryModel(std::vector<Case> cases, std::span<const DeviceInfo> models) {
  const size_t count = cases.size();
  for (size_t model = 1; model < models.size(); ++model) {
    for (size_t i = 0; i < count; ++i)
      cases.emplace_back(Case(cases[i])).device = models[model].id.index;
  }
  return cases;
}

}  // namespace

Result<Conformance> Examine(const Kernel& kernel, Depth depth, Examiner& examiner) {
  KW_TRY(CheckExaminable(kernel, examiner.registry()));
  KW_TRY(examiner.Start());
  const Registry& registry = examiner.registry();
  const std::vector<Case> cases = OnEveryModel(GenerateCases(kernel, depth, registry.dtypes()),
                                               registry.devices().Models(kernel.claim->device));
  if (cases.empty()) {
    return Conformance{{State::kUnverified,
                        "no call was found that both its op's rules and its `when` admit; give the "
                        "op an `example`, or state sizes in `when` as plain integers"}};
  }
  // An application is waiting for the gate.
  const std::chrono::milliseconds patience(depth == Depth::kQuick ? 200 : 3000);
  return Run(kernel, cases, patience, examiner);
}

Result<Conformance> Replay(const Kernel& kernel, const Case& test, Examiner& examiner) {
  KW_TRY(CheckExaminable(kernel, examiner.registry()));
  return Run(kernel, std::span(&test, 1), {}, examiner);
}

}  // namespace keyway::host
