#include "evidence/rig.h"

#include <algorithm>
#include <numeric>

#include "core/float_mode.h"
#include "evidence/effort.h"
#include "evidence/judge.h"
#include "evidence/random.h"
#include "evidence/resize.h"
#include "loader/launch.h"

namespace keyway::host {
namespace {

// Around an input lies NaN, which spoils any result made from it. Around an output lies something
// else, so that writing such a result there shows too.
constexpr uint8_t kInputCanary = 0xFF, kOutputCanary = 0xA5;

// Workers that take turns on the calling thread, in an order that depends on how many they are. A
// result that depends on the schedule then differs every time, where real threads would need luck.
Executor TakingTurns(int threads) {
  return [threads](int64_t count, kw_task task, void* context) {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (threads > 1) Random(threads).Shuffle(order);
    for (int64_t turn = 0; turn < count; ++turn) {
      task(context, order[turn], threads - 1 - static_cast<int32_t>(turn % threads));
    }
  };
}

bool NoSmaller(const kw_tensor& larger, const kw_tensor& smaller) {
  return std::ranges::equal(Shape(larger), Shape(smaller), std::greater_equal());
}

// Whether a plan for `larger` may run `call`.
bool Covers(const Call& larger, const Call& call, const Claim& claim) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.IsConstant(i) && !NoSmaller(call.inputs[i], larger.inputs[i])) return false;
  }
  const auto kept = [&](int dim) {
    const Value &a = larger.dims[dim], &b = call.dims[dim];
    return a.integer == b.integer && a.list == b.list;
  };
  return std::ranges::all_of(claim.fixed_dims, kept) && SameAttributes(larger, call) &&
         std::ranges::equal(larger.outputs, call.outputs, NoSmaller) && claim.Admits(larger);
}

std::string InputName(const Call& call, size_t i) {
  const Input& input = call.op->inputs[call.DeclaredInput(i)];
  return input.variadic ? fmt::format("{}{}", input.name, i - call.DeclaredInput(i)) : input.name;
}

Status CheckInputsKept(const Case& test, const Call& placed, const Operands& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const kw_tensor& now = placed.inputs[i];
    const auto is_this = [&](const kw_tensor& output) { return output.data == now.data; };
    if (ByteSize(now) == 0 || std::ranges::any_of(placed.outputs, is_this)) continue;
    const OwnedTensor dense = IsContiguous(now) ? OwnedTensor{now} : KW_TRY(DenseCopy(now));
    if (const auto change = FirstDifference(InputName(test.call, i), inputs[i].view, dense.view)) {
      return Fail(KW_FAILED, "changed an input: {}", *change);
    }
  }
  return {};
}

}  // namespace

Result<Operands> Rig::InputsOf(const Case& test, const Claim& claim) {
  Operands inputs = KW_TRY(MakeInputs(test.call, claim, test.fill, test.seed));
  const Call arranged = ArrangedCall(test, claim);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (ByteSize(inputs[i].view) == 0 || !MayOverlapItself(arranged.inputs[i])) continue;
    kw_tensor repeating = inputs[i].view;
    for (int axis = 0; axis < repeating.rank; ++axis) {
      if (arranged.inputs[i].strides[axis] == 0) repeating.strides[axis] = 0;
    }
    inputs[i] = KW_TRY(DenseCopy(repeating));
  }
  return inputs;
}

const Services& Rig::ServicesFor(int threads) {
  if (threads == 0) return pool_;
  std::unique_ptr<Services>& services = simulated_[threads];
  if (!services) {
    Settings settings;
    settings.threads = threads;
    settings.executor = TakingTurns(threads);
    services = std::make_unique<Services>(settings);
  }
  return *services;
}

Result<Call> Rig::Place(GuardedMemory& memory, const Case& test, const Claim& claim,
                        const Operands& inputs) {
  memory.Clear();
  Call call = ArrangedCall(test, claim);
  const size_t count = call.inputs.size();
  const auto alignment = [&](size_t operand, const kw_tensor& tensor) {
    return std::max(Alignment(tensor.dtype), ClaimFor(claim, call, operand).alignment);
  };
  for (size_t i = 0; i < count; ++i) {
    kw_tensor& x = call.inputs[i];
    if (!Present(x)) continue;
    int64_t needed = alignment(i, x);
    for (size_t output = 0; output < call.outputs.size(); ++output) {
      if (SharedInput(test, output) == static_cast<int>(i))
        needed = std::max(needed, alignment(count + output, x));
    }
    x = KW_TRY(memory.Place(InputName(call, i), x, needed, test.edge, kInputCanary));
    CopyTensor(inputs[i].view, x);
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    kw_tensor& y = call.outputs[i];
    if (!Present(y)) continue;
    if (const int shared = SharedInput(test, i); shared >= 0) {
      y = call.inputs[shared];
      continue;
    }
    y = KW_TRY(memory.Place(call.op->outputs[i].name, y, alignment(count + i, y), test.edge,
                            kOutputCanary));
    Poison(y);
  }
  return call;
}

Call Rig::PreparedCall(const Case& test, const Claim& claim, const Call& placed) const {
  Case larger = test;
  Random random(test.seed);
  // A group may be many axes, and the time to fill a vast workspace would count as a hang.
  const int64_t most_elements = 8 * Elements(test.call) + (1 << 20);
  for (int step = 0; test.roomy && step < 3; ++step) {
    const std::vector<AxisGroup> groups = AxisGroups(larger.call);
    if (groups.empty()) break;
    const AxisGroup group = random.Pick(groups);
    const auto grown =
        Resized(larger.call, group, 2 * group.length + random.Between(0, 1) * 32, dtypes_);
    if (grown && Elements(*grown) <= most_elements && Covers(*grown, test.call, claim))
      larger.call = *grown;
  }
  Call call = MovedTo(ArrangedCall(larger, claim), DeviceOf(placed));
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.IsConstant(i)) call.inputs[i] = placed.inputs[i];
  }
  return call;
}

Status Rig::PrepareAndRun(const Kernel& kernel, const Case& test, const Call& call,
                          Mirror* mirror) {
  const auto launch = KW_TRY(
      Launch::Prepare(kernel, PreparedCall(test, *kernel.claim, call), ServicesFor(test.threads)));
  const Dims size{static_cast<int64_t>(launch->workspace_size())};
  kw_tensor workspace = KW_TRY(MakeTensor(KW_U8, size));
  if (mirror != nullptr) {
    workspace.data = KW_TRY(mirror->Workspace(size[0], PoisonByte(KW_F32), kOutputCanary));
  } else {
    workspace = KW_TRY(
        memory_.Place("the workspace", workspace, Buffer::kAlignment, test.edge, kOutputCanary));
    FillBytes(workspace, PoisonByte(KW_F32));
  }
  Status status = launch->Run(call, workspace.data, mirror != nullptr ? mirror->stream() : nullptr);
  // While the launch lasts, since the kernel may still be using what prepare() made.
  if (mirror != nullptr) KW_TRY(mirror->Fetch(mirrored_));
  if (status || status.error().code != KW_DECLINED) return status;
  return Fail(KW_FAILED, "declined in run(), which only prepare() may do: {}",
              status.error().message);
}

Status Rig::Ready(const Kernel& kernel, const Case& test) {
  const kw_device id{kernel.claim->device, test.device};
  if (IsCpu(id) || mirrors_.contains({id.kind, id.index})) return {};
  Mirror mirror = KW_TRY(Mirror::Open(KW_TRY(kernel.provider->host_devices->Open(id))));
  mirrors_[{id.kind, id.index}] = std::move(mirror);
  return {};
}

Status Rig::RunOnDevice(const Kernel& kernel, const Case& test, const Call& call) {
  KW_TRY(Ready(kernel, test));
  Mirror& mirror = mirrors_[{kernel.claim->device, test.device}];
  return PrepareAndRun(kernel, test, KW_TRY(mirror.Send(mirrored_, call)), &mirror);
}

Result<Operands> Rig::Run(const Kernel& kernel, const Case& test, const Operands& inputs) {
  const bool on_host = kernel.claim->device == KW_DEVICE_CPU;
  GuardedMemory& memory = on_host ? memory_ : mirrored_;
  const Call call = KW_TRY(Place(memory, test, *kernel.claim, inputs));
  const FloatMode mode = FloatMode::Current();
  const Status status =
      on_host ? PrepareAndRun(kernel, test, call, nullptr) : RunOnDevice(kernel, test, call);
  if (FloatMode::Current() != mode) {
    mode.Restore();
    return Fail(KW_FAILED, "left the floating-point mode changed");
  }

  Operands outputs;
  for (const kw_tensor& y : call.outputs) outputs.push_back(KW_TRY(DenseCopy(y)));
  const Status kept = CheckInputsKept(test, call, inputs);
  if (const auto damage = memory.CheckCanaries()) return Error{KW_FAILED, *damage};
  KW_TRY(kept);
  KW_TRY(status);
  return outputs;
}

}  // namespace keyway::host
