#include "evidence/checker.h"

#include "evidence/definition.h"
#include "evidence/effort.h"
#include "evidence/judge.h"
#include "evidence/random.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::host {
namespace {

using Kind = Outcome::Kind;

// Past this effort, the reference computes only a sample of the results.
constexpr double kWholeEffort = 6e6;
// Past this many elements a kernel is likely to use threads, and is repeated at more counts.
constexpr int64_t kThreadedElements = 8192;

std::optional<std::string> Difference(const Op& op, const Operands& first, const Operands& second) {
  for (size_t i = 0; i < first.size(); ++i) {
    if (auto found = FirstDifference(op.outputs[i].name, first[i].view, second[i].view))
      return found;
  }
  return std::nullopt;
}

std::string Threads(int threads) {
  return threads == 0 ? "the pool" : threads == 1 ? "1 thread" : fmt::format("{} threads", threads);
}

}  // namespace

Outcome Checker::Run(const Kernel& kernel, const Case& test) {
  const Result<Outcome> outcome = Examine(kernel, test);
  return outcome ? *outcome : Outcome{Kind::kSkipped, outcome.error().message};
}

Result<Expected> Checker::Ask(const Call& call, const Operands& inputs) {
  in_reference_ = true;
  Result<Expected> expected = AskOracle(call, inputs, registry_, rig_.ServicesFor(1));
  in_reference_ = false;
  return expected;
}

Result<Operands> Checker::InputsOf(const Case& test, const Claim& claim) {
  Operands inputs = KW_TRY(Rig::InputsOf(test, claim));
  // Blocks that span every magnitude are just the random bytes that they start as.
  for (const OwnedTensor& x : inputs) {
    if (kw::IsBlock(x.view.dtype) && test.fill != Fill::kWide) codec_.Tame(x.view);
  }
  return inputs;
}

Checker::Fault Checker::Compare(const Call& call, const Claim& claim, Fill fill,
                                const Operands& inputs, const Expected& expected,
                                const Operands& actual) const {
  for (size_t i = 0; i < actual.size(); ++i) {
    if (call.op->outputs[i].tolerance.scale != Tolerance::Scale::kDecoded ||
        ByteSize(actual[i].view) == 0)
      continue;
    const kw_tensor source = inputs.empty() ? kw_tensor{} : inputs[0].view;
    if (Fault fault = codec_.Judge(call, claim, i, source, expected.values[i].view, actual[i].view))
      return fault;
  }
  return Judge(call, claim, fill, inputs, expected, actual);
}

Result<Outcome> Checker::Examine(const Kernel& kernel, const Case& test) {
  const Claim& claim = *kernel.claim;
  KW_TRY(rig_.Ready(kernel, test));
  const bool defines = IsDefinition(kernel, registry_);
  // Taming blocks would run a definition outside the guards, before it has been tried within them.
  const Operands inputs = KW_TRY(defines ? Rig::InputsOf(test, claim) : InputsOf(test, claim));
  // The reference goes first, so that no kernel is blamed for a call that it would refuse too.
  std::optional<Result<Expected>> expected;
  if (!defines && (Effort(test.call) <= kWholeEffort || test.fill == Fill::kStray))
    expected = Ask(test.call, inputs);
  const bool refused = expected && !*expected;
  if (refused && (expected->error().code != KW_OUT_OF_RANGE || test.fill != Fill::kStray)) {
    return expected->error();
  }

  const Result<Operands> outputs = rig_.Run(kernel, test, inputs);
  const kw_status status = outputs ? KW_OK : outputs.error().code;
  if (status == KW_DECLINED) return Outcome{Kind::kDeclined, outputs.error().message};
  if (status == KW_OUT_OF_MEMORY || status == KW_CANCELLED) return outputs.error();
  if (refused && status == KW_OUT_OF_RANGE) return Outcome{};
  if (refused && status == KW_OK) {
    return Outcome{Kind::kFailed,
                   "accepted a value that it must answer with KW_OUT_OF_RANGE, as in " +
                       expected->error().message};
  }
  if (status == KW_DEVICE_ERROR) return Outcome{Kind::kLostDevice, outputs.error().message};
  if (!outputs) return Outcome{Kind::kFailed, outputs.error().message};
  if (!test.call.HasResult()) return Outcome{Kind::kSkipped, "its outputs are empty"};

  Fault fault;
  if (defines) {
    fault = KW_TRY(CheckDefinition(kernel, test, inputs, *outputs, rig_, registry_.dtypes()));
  } else if (!expected && !KW_TRY(SampleIsRight(claim, test, inputs, *outputs))) {
    // A sample that disagrees proves nothing, as the op may mix the positions that were left out.
    expected = Ask(test.call, inputs);
  }
  if (expected) {
    if (!*expected) return expected->error();
    fault = Compare(test.call, claim, test.fill, inputs, **expected, *outputs);
  }
  if (!fault && (claim.deterministic || defines))
    fault = KW_TRY(CheckRepeats(kernel, test, inputs, *outputs));
  if (!fault && claim.batch_invariant) fault = KW_TRY(CheckBatch(kernel, test, inputs, *outputs));
  return fault ? Outcome{Kind::kFailed, *fault} : Outcome{};
}

Result<bool> Checker::SampleIsRight(const Claim& claim, const Case& test, Operands inputs,
                                    Operands outputs) {
  constexpr int64_t kPositions = 6;
  Random random(test.seed);
  Call call = test.call;
  for (size_t group = 0; Effort(call) > kWholeEffort / 2; ++group) {
    const std::vector<AxisGroup> groups = AxisGroups(call);
    if (group >= groups.size()) break;
    const int64_t length = groups[group].length;
    if (length <= kPositions) continue;
    // Both ends, where tiles are cut short, and one position from each stretch between them.
    std::vector<int64_t> positions = {0, length - 1};
    for (int64_t stretch = 0, stretches = kPositions - 2; stretch < stretches; ++stretch) {
      positions.insert(positions.end() - 1, random.Between(length * stretch / stretches,
                                                           length * (stretch + 1) / stretches - 1));
    }
    const auto part = Part::Of(call, groups[group], std::move(positions), registry_.dtypes());
    if (!part) continue;
    inputs = KW_TRY(part->Inputs(inputs));
    outputs = KW_TRY(part->Outputs(outputs));
    call = part->call;
  }
  if (Elements(call) == Elements(test.call)) return false;
  const Result<Expected> expected = Ask(call, inputs);
  return expected && !Compare(call, claim, test.fill, inputs, *expected, outputs);
}

Result<Checker::Fault> Checker::CheckRepeats(const Kernel& kernel, Case test,
                                             const Operands& inputs, const Operands& outputs) {
  const int first = test.threads;
  std::vector<int> counts = {first == 1 ? 4 : 1};
  if (Elements(test.call) > kThreadedElements) counts.push_back(first == 8 ? 2 : 8);
  for (const int threads : counts) {
    test.threads = threads;
    const Result<Operands> again = rig_.Run(kernel, test, inputs);
    if (!again && again.error().code == KW_DECLINED) continue;
    if (!again && again.error().code == KW_OUT_OF_MEMORY) return again.error();
    if (!again)
      return Fault(fmt::format("when repeated on {}: {}", Threads(threads), again.error().message));
    if (const auto difference = Difference(*test.call.op, outputs, *again)) {
      return Fault(fmt::format("{} be deterministic, but on {} and then {}, {}",
                               kernel.claim->deterministic ? "claims to" : "must", Threads(first),
                               Threads(threads), *difference));
    }
  }
  return Fault();
}

Result<Checker::Fault> Checker::CheckBatch(const Kernel& kernel, Case test, const Operands& inputs,
                                           const Operands& outputs) {
  const Claim& claim = *kernel.claim;
  // The first axis of a vector may be the one that the op works along.
  const bool rows = !test.call.inputs.empty() && test.call.inputs[0].rank > 1;
  if (!rows || test.call.inputs[0].dims[0] < 2) return Fault();
  const int64_t position = Random(test.seed).Between(0, test.call.inputs[0].dims[0] - 1);
  // A group may take in another axis of the same length, so one that gives the same bits settles
  // it.
  Fault fault;
  for (const AxisGroup& group : AxisGroups(test.call)) {
    if (group.places[0] != AxisGroup::Place{0, 0}) continue;
    const auto part = Part::Of(test.call, group, {position}, registry_.dtypes());
    if (!part || !claim.Admits(part->call) || part->output_axes[0] != 0) continue;

    Case alone = test;
    alone.call = part->call;
    const Operands own_inputs = KW_TRY(part->Inputs(inputs)),
                   among = KW_TRY(part->Outputs(outputs));
    const Result<Operands> by_itself = rig_.Run(kernel, alone, own_inputs);
    if (!by_itself) continue;
    const Fault difference = Difference(*test.call.op, among, *by_itself);
    if (!difference) return Fault();
    // With these attributes the first axis may be no batch, as in a cumsum along it.
    const Result<Expected> expected = Ask(alone.call, own_inputs);
    if (!expected || Compare(alone.call, claim, test.fill, own_inputs, *expected, among)) continue;
    fault = Fault(fmt::format(
        "claims to be batch-invariant, but for index {} in the batch and then alone, {}", position,
        *difference));
  }
  return fault;
}

}  // namespace keyway::host
