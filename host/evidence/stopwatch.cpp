#include "evidence/stopwatch.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "evidence/inputs.h"
#include "evidence/recipe_steps.h"
#include "loader/recipe_routine.h"

namespace keyway::host {
namespace {

// A call whose operands have memory.
struct Operation {
  static Result<Operation> Make(const Call& call, const Kernel& kernel) {
    const Device device = KW_TRY(kernel.provider->host_devices->Open(DeviceOf(call)));
    const auto stream = KW_TRY(device.OwnStream());
    Operation operation{call, device, stream, {}};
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

// As a host would plan it, so that the same copies are timed. A recipe runs on `steps`.
Result<std::unique_ptr<Plan>> PlanOn(const Kernel& kernel, const Call& call,
                                     const Services& services,
                                     std::span<const Kernel* const> steps) {
  const Registry& registry = kernel.provider->host_devices->registry();
  Plan::Context context{registry.dtypes(), services, nullptr, kernel.entry_point().c_str(),
                        [](const Kernel&) { return true; }};
  if (kernel.provider->is_recipe()) {
    const auto planner = [&, steps](const Call& step) -> Result<std::unique_ptr<Plan>> {
      const Kernel* const chosen = KernelForStep(step, steps, registry);
      if (chosen == nullptr) return Fail(KW_DECLINED, "its step {} has no kernel", step.op->name);
      return PlanOn(*chosen, step, services, steps);
    };
    context.routine = KW_TRY(RecipeRoutine::Make(call, registry.catalogue(), planner));
  }
  return Plan::Make(kernel, call, context);
}

// One kernel, ready to run the call again and again.
class Runner {
 public:
  explicit Runner(const Operation& operation)
      : operation_(operation),
        inputs_(PointersTo(operation.call.inputs)),
        outputs_(PointersTo(operation.call.outputs)) {}

  Status Prepare(const Kernel& kernel, const Services& services,
                 std::span<const Kernel* const> steps) {
    if (IsOffload(kernel, operation_.call)) {
      offload_ = KW_TRY(Offload::Prepare(kernel, operation_.call, services));
      return {};
    }
    plan_ = KW_TRY(PlanOn(kernel, operation_.call, services, steps));
    workspace_ = KW_TRY(operation_.device.Allocate(plan_->workspace_size()));
    return {};
  }

  // The mean time of a batch of calls that is long enough for the clock.
  Result<Outcome> Sample() {
    if (offload_) return SampleOffload();
    const Device& device = operation_.device;
    void* const stream = operation_.stream.get();
    const int64_t calls = batch_;
    const double seconds = KW_TRY(device.Time(stream, [&]() -> Status {
      for (int64_t i = 0; i < calls; ++i)
        KW_TRY(plan_->Run(inputs_, outputs_, workspace_.get(), stream));
      return {};
    }));
    KW_TRY(device.Synchronize(stream));
    // A device's batch also hides the wait for its first launch.
    if (seconds < (device.is_cpu() ? 30e-6 : 1e-3)) batch_ *= 4;
    return Outcome{.seconds = seconds / static_cast<double>(calls)};
  }

 private:
  Result<Outcome> SampleOffload() const {
    const Call& call = operation_.call;
    std::vector<kw_tensor> operands = call.inputs;
    operands.insert(operands.end(), call.outputs.begin(), call.outputs.end());
    Offload::Report report;
    const double start = Now();
    KW_TRY(offload_->Run(operands, report, true));
    return Outcome{.seconds = Now() - start, .kernel_seconds = report.kernel_seconds};
  }

  const Operation& operation_;
  std::vector<const kw_tensor*> inputs_, outputs_;
  std::unique_ptr<Plan> plan_;
  std::unique_ptr<Offload> offload_;  // In the place of a plan, since it can time its own kernel.
  Memory workspace_;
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
  if (!call.HasResult())
    return {kernels.size(), {Outcome::Kind::kSkipped, "its outputs are empty"}};
  const Result<Operation> operation = Operation::Make(call, *kernels[0]);
  if (!operation) return {kernels.size(), NotTimed(operation.error())};

  std::vector<Runner> runners;
  std::vector<Outcome> outcomes(kernels.size(), {Outcome::Kind::kPassed, {}, kNever});
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Status prepared = runners.emplace_back(*operation).Prepare(*kernels[i], services, steps);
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
