#include "evidence/stopwatch.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>

#include "evidence/inputs.h"
#include "evidence/resize.h"
#include "loader/launch.h"

namespace keyway::host {
namespace {

// A call whose operands have memory.
struct Operation {
  static Result<Operation> Make(const Call& call, const Claim& claim) {
    Operation operation{call, {}};
    const Operands values = KW_TRY(MakeInputs(call, claim, Fill::kOrdinary, 0));
    for (size_t i = 0; i < values.size(); ++i) {
      kw_tensor& x = operation.call.inputs[i];
      if (!Present(x)) continue;
      const bool dense = IsContiguous(x);
      x = operation.Keep(dense ? values[i] : KW_TRY(OwnedTensor::Allocate(x)));
      if (!dense) CopyTensor(values[i].view, x);
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      kw_tensor& y = operation.call.outputs[i];
      const int updated = call.op->outputs[i].updates;
      if (!Present(y)) continue;
      y = updated >= 0 ? operation.call.inputs[updated]
                       : operation.Keep(KW_TRY(OwnedTensor::Allocate(y)));
    }
    return operation;
  }

  kw_tensor Keep(OwnedTensor tensor) { return memory.emplace_back(std::move(tensor)).view; }

  Call call;
  Operands memory;
};

// One kernel, ready to run the call again and again.
class Runner {
 public:
  Status Prepare(const Kernel& kernel, const Call& call, const Services& services) {
    const Claim& claim = *kernel.claim;
    own_.call = call;
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const kw_tensor& x = call.inputs[i];
      const Layout layout = ClaimFor(claim, call, i).layout;
      if (!Present(x) || HasLayout(x, layout)) continue;
      own_.call.inputs[i] = own_.Keep(KW_TRY(OwnedTensor::Allocate(InLayout(x, layout))));
      CopyTensor(x, own_.call.inputs[i]);
      if (!call.IsConstant(i)) before_.emplace_back(x, own_.call.inputs[i]);
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const kw_tensor& y = call.outputs[i];
      kw_tensor& own = own_.call.outputs[i];
      if (const int updated = call.op->outputs[i].updates; updated >= 0) {
        own = own_.call.inputs[updated];
      } else if (Present(y) && !HasLayout(y, claim.outputs[i].layout)) {
        own = own_.Keep(KW_TRY(OwnedTensor::Allocate(InLayout(y, claim.outputs[i].layout))));
      }
      if (own.data != y.data) after_.emplace_back(own, y);
    }
    launch_ = KW_TRY(Launch::Prepare(kernel, own_.call, services));
    workspace_ = KW_TRY(Buffer::Allocate(launch_->workspace_size()));
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const kw_tensor* packed = launch_->packed(i);
      inputs_.push_back(packed != nullptr         ? packed
                        : Present(call.inputs[i]) ? &own_.call.inputs[i]
                                                  : nullptr);
    }
    for (const kw_tensor& y : own_.call.outputs) outputs_.push_back(Present(y) ? &y : nullptr);
    return {};
  }

  // The mean time of a batch of calls that is long enough for the clock.
  Result<double> Sample() {
    constexpr double kShortest = 30e-6;
    std::array<char, KW_MESSAGE_SIZE> message{};
    const int64_t calls = batch_;
    const double start = Now();
    for (int64_t i = 0; i < calls; ++i) {
      for (const auto& [from, to] : before_) CopyTensor(from, to);
      const kw_status status =
          launch_->Run(inputs_.data(), outputs_.data(), workspace_.data(), nullptr, message.data());
      if (status != KW_OK) return launch_->Failure(status, message.data());
      for (const auto& [from, to] : after_) CopyTensor(from, to);
    }
    const double seconds = Now() - start;
    if (seconds < kShortest) batch_ *= 4;
    return seconds / static_cast<double>(calls);
  }

 private:
  Operation own_;
  std::vector<std::pair<kw_tensor, kw_tensor>> before_, after_;
  std::unique_ptr<Launch> launch_;
  Buffer workspace_;
  std::vector<const kw_tensor*> inputs_, outputs_;
  int64_t batch_ = 1;
};

Outcome NotTimed(const Error& error) {
  return {error.code == KW_DECLINED ? Outcome::Kind::kDeclined : Outcome::Kind::kSkipped,
          error.message};
}

}  // namespace

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::vector<Outcome> TimeKernels(std::span<const Kernel* const> kernels, const Call& call,
                                 double seconds, const Services& services) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  constexpr int kFewestRounds = 4, kMostRounds = 400;
  if (!HasResult(call)) return {kernels.size(), {Outcome::Kind::kSkipped, "its outputs are empty"}};
  const Result<Operation> operation = Operation::Make(call, *kernels[0]->claim);
  if (!operation) return {kernels.size(), NotTimed(operation.error())};

  std::vector<Runner> runners(kernels.size());
  std::vector<Outcome> outcomes(kernels.size(), {Outcome::Kind::kPassed, {}, kNever});
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Status prepared = runners[i].Prepare(*kernels[i], operation->call, services);
    if (!prepared) outcomes[i] = NotTimed(prepared.error());
  }

  double fastest = kNever;
  const double end = Now() + seconds;
  for (int round = 0; round < kFewestRounds || (round < kMostRounds && Now() < end); ++round) {
    for (size_t i = 0; i < kernels.size(); ++i) {
      Outcome& outcome = outcomes[i];
      // More turns would not bring one this far behind into the race, only use up the time.
      const bool hopeless = outcome.seconds > 8 * fastest && outcome.seconds * round > seconds / 4;
      if (outcome.kind != Outcome::Kind::kPassed || (round >= 2 && hopeless)) continue;
      const Result<double> sample = runners[i].Sample();
      if (!sample) {
        outcome = NotTimed(sample.error());
        continue;
      }
      outcome.seconds = std::min(outcome.seconds, *sample);
      fastest = std::min(fastest, *sample);
    }
  }
  return outcomes;
}

}  // namespace keyway::host
