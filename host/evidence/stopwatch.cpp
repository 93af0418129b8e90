#include "evidence/stopwatch.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "contract/recipe_program.h"
#include "evidence/inputs.h"
#include "evidence/recipe_steps.h"
#include "evidence/resize.h"
#include "loader/copier.h"
#include "loader/offload.h"

namespace keyway::host {
namespace {

// A call whose operands have memory.
struct Operation {
  static Result<Operation> Make(const Call& call, const Kernel& kernel) {
    const Device device = KW_TRY(kernel.provider->host_devices->Open(DeviceOf(call)));
    Operation operation{call, device, KW_TRY(device.OwnStream()), {}};
    const Operands values =
        KW_TRY(MakeInputs(MovedTo(call, {}), *kernel.claim, Fill::kOrdinary, 0));
    for (size_t i = 0; i < values.size(); ++i) {
      kw_tensor& x = operation.call.inputs[i];
      if (!Present(x)) continue;
      const bool ready = device.is_cpu() && IsContiguous(x);
      x = ready ? operation.memory.emplace_back(values[i]).view : KW_TRY(operation.Allocate(x));
      if (!ready) KW_TRY(device.Upload(values[i].view, x, operation.stream.get()));
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      kw_tensor& y = operation.call.outputs[i];
      const int updated = call.op->outputs[i].updates;
      if (!Present(y)) continue;
      y = updated >= 0 ? operation.call.inputs[updated] : KW_TRY(operation.Allocate(y));
    }
    KW_TRY(device.Synchronize(operation.stream.get()));
    return operation;
  }

  // Zeroed, so that no kernel is timed touching a page for the first time.
  Result<kw_tensor> Allocate(const kw_tensor& geometry) {
    const kw_tensor tensor = memory.emplace_back(KW_TRY(device.Allocate(geometry))).view;
    KW_TRY(device.Fill(LowestByte(tensor), 0, ExtentOf(tensor).size(), stream.get()));
    return tensor;
  }

  Call call;
  Device device;
  Handle stream;
  Operands memory;
};

// One kernel, ready to run the call again and again.
class Runner {
 public:
  Status Prepare(const Kernel& kernel, const Operation& operation, const Services& services,
                 std::span<const Kernel* const> steps) {
    const Claim& claim = *kernel.claim;
    const Call& call = operation.call;
    own_ = operation;
    if (kernel.provider->is_recipe())
      return PrepareSteps(kernel.provider->host_devices->registry(), services, steps);
    if (IsOffload(kernel, call)) {
      offload_ = KW_TRY(Offload::Prepare(kernel, call, services));
      return {};
    }
    const auto copy = [&](const kw_tensor& from, const kw_tensor& to) -> Result<Copy> {
      const auto any = [](const Kernel&) { return true; };
      return Copy{from, to,
                  KW_TRY(Copier::Make(from, to, *kernel.provider->host_devices, services, any))};
    };
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const kw_tensor& x = call.inputs[i];
      const Layout layout = ClaimFor(claim, call, i).layout;
      if (!Present(x) || HasLayout(x, layout)) continue;
      own_.call.inputs[i] = KW_TRY(own_.Allocate(InLayout(x, layout)));
      const Copy staging = KW_TRY(copy(x, own_.call.inputs[i]));
      KW_TRY(staging.Run(own_.stream.get()));
      if (!call.IsConstant(i)) before_.push_back(staging);
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const kw_tensor& y = call.outputs[i];
      kw_tensor& own = own_.call.outputs[i];
      if (const int updated = call.op->outputs[i].updates; updated >= 0) {
        own = own_.call.inputs[updated];
      } else if (Present(y) && !HasLayout(y, claim.outputs[i].layout)) {
        own = KW_TRY(own_.Allocate(InLayout(y, claim.outputs[i].layout)));
      }
      if (own.data != y.data) after_.push_back(KW_TRY(copy(own, y)));
    }
    KW_TRY(own_.device.Synchronize(own_.stream.get()));
    launch_ = KW_TRY(Launch::Prepare(kernel, own_.call, services));
    workspace_ = KW_TRY(own_.device.Allocate(launch_->workspace_size()));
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
  Result<Outcome> Sample() {
    if (offload_) return SampleOffload();
    // A device's batch also hides the wait for its first launch.
    const double shortest = own_.device.is_cpu() ? 30e-6 : 1e-3;
    const int64_t calls = batch_;
    const double seconds = KW_TRY(own_.device.Time(own_.stream.get(), [&] { return Run(calls); }));
    KW_TRY(own_.device.Synchronize(own_.stream.get()));
    if (seconds < shortest) batch_ *= 4;
    return Outcome{.seconds = seconds / static_cast<double>(calls)};
  }

 private:
  struct Copy {
    Status Run(void* stream) const { return copier.Run(from, to, stream); }

    kw_tensor from, to;
    Copier copier;
  };

  Status PrepareSteps(const Registry& registry, const Services& services,
                      std::span<const Kernel* const> kernels) {
    const RecipeProgram program = KW_TRY(RecipeProgram::Make(own_.call, registry.catalogue()));
    workspace_ = KW_TRY(own_.device.Allocate(program.scratch_size));
    steps_ = std::vector<Runner>(program.instructions.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Call step = program.instructions[i].Placed(own_.call, workspace_.get());
      const Kernel* const kernel = KernelForStep(step, kernels, registry);
      if (kernel == nullptr) return Fail(KW_DECLINED, "its step {} has no kernel", step.op->name);
      if (HasResult(step))
        KW_TRY(steps_[i].Prepare(*kernel, {step, own_.device, own_.stream, {}}, services, kernels));
    }
    return {};
  }

  Status Run(int64_t calls) const {
    char message[KW_MESSAGE_SIZE];
    void* const stream = own_.stream.get();
    for (int64_t i = 0; i < calls; ++i) {
      for (const Runner& step : steps_) KW_TRY(step.Run(1));
      if (!launch_) continue;
      for (const Copy& copy : before_) KW_TRY(copy.Run(stream));
      const kw_status status =
          launch_->Run(inputs_.data(), outputs_.data(), workspace_.get(), stream, message);
      if (status != KW_OK) return launch_->Failure(status, message);
      for (const Copy& copy : after_) KW_TRY(copy.Run(stream));
    }
    return {};
  }

  Result<Outcome> SampleOffload() const {
    std::vector<kw_tensor> operands = own_.call.inputs;
    operands.insert(operands.end(), own_.call.outputs.begin(), own_.call.outputs.end());
    Offload::Report report;
    const double start = Now();
    KW_TRY(offload_->Run(operands, report, true));
    return Outcome{.seconds = Now() - start, .kernel_seconds = report.kernel_seconds};
  }

  Operation own_;
  std::vector<Copy> before_, after_;
  std::unique_ptr<Offload> offload_;
  std::unique_ptr<Launch> launch_;
  std::vector<Runner> steps_;  // Of a recipe, in the place of a launch.
  Memory workspace_;
  std::vector<const kw_tensor*> inputs_, outputs_;
  int64_t batch_ = 1;
};

Outcome NotTimed(const Error& error) {
  if (error.code == KW_DEVICE_ERROR)
    return {Outcome::Kind::kLostDevice, "failed: " + error.message};
  return {error.code == KW_DECLINED ? Outcome::Kind::kDeclined : Outcome::Kind::kSkipped,
          error.message};
}

}  // namespace

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::vector<Outcome> TimeKernels(std::span<const Kernel* const> kernels, const Call& call,
                                 double seconds, const Services& services,
                                 std::span<const Kernel* const> steps) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  constexpr int kFewestRounds = 4, kMostRounds = 400;
  if (!HasResult(call)) return {kernels.size(), {Outcome::Kind::kSkipped, "its outputs are empty"}};
  const Result<Operation> operation = Operation::Make(call, *kernels[0]);
  if (!operation) return {kernels.size(), NotTimed(operation.error())};

  std::vector<Runner> runners(kernels.size());
  std::vector<Outcome> outcomes(kernels.size(), {Outcome::Kind::kPassed, {}, kNever});
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Status prepared = runners[i].Prepare(*kernels[i], *operation, services, steps);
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
      const Result<Outcome> sample = runners[i].Sample();
      if (!sample) {
        outcome = NotTimed(sample.error());
        continue;
      }
      if (sample->seconds < outcome.seconds) outcome = *sample;
      fastest = std::min(fastest, sample->seconds);
    }
  }
  return outcomes;
}

}  // namespace keyway::host
