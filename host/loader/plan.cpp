// Making a plan, and its quick path. staging.cpp has the careful one.
#include "loader/plan.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace keyway::host {
namespace {

// Only concat can have more.
constexpr size_t kMostDirectInputs = 16;

uintptr_t Address(const kw_tensor* tensor) { return reinterpret_cast<uintptr_t>(tensor->data); }

// The struct's size and the rank, as one word.
uint64_t Head(const kw_tensor& tensor) {
  uint64_t word = 0;
  std::memcpy(&word, &tensor, sizeof word);
  return word;
}

}  // namespace

bool SameElements(const kw_tensor& a, const kw_tensor& b) {
  if (a.data != b.data || a.rank != b.rank || KW_BLOCK_BYTES(a.dtype) != KW_BLOCK_BYTES(b.dtype))
    return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.dims[axis] != b.dims[axis] || (a.dims[axis] != 1 && a.strides[axis] != b.strides[axis]))
      return false;
  }
  return true;
}

[[gnu::always_inline]] inline uint64_t Plan::Slot::Difference(const kw_tensor& given) const {
  if (Head(given) != Head(planned)) return 1;
  uint64_t difference =
      (given.dtype ^ planned.dtype) | given.packing |
      (std::bit_cast<uint64_t>(given.device) ^ std::bit_cast<uint64_t>(planned.device));
  for (int64_t axis = planned.rank; axis-- > 0;)
    difference |=
        (given.dims[axis] ^ planned.dims[axis]) | (given.strides[axis] ^ planned.strides[axis]);
  return difference;
}

bool Plan::Slot::Matches(const kw_tensor* given) const {
  return given == nullptr ? !Present(planned) : Difference(*given) == 0;
}

[[gnu::always_inline]] inline bool Plan::Slot::Usable(const kw_tensor* given) const {
  if (given == nullptr) [[unlikely]]
    return !Present(planned);
  return Difference(*given) == 0 && given->data != nullptr &&
         (Address(given) & alignment_mask) == 0;
}

inline bool Plan::Slot::Apart(const kw_tensor* given, const Slot& other,
                              const kw_tensor* others) const {
  return given == nullptr || others == nullptr ||
         Address(given) + extent.high <= Address(others) + other.extent.low ||
         Address(others) + other.extent.high <= Address(given) + extent.low;
}

Result<std::unique_ptr<Plan>> Plan::Make(const Kernel& kernel, const Call& call,
                                         const Context& context) {
  std::unique_ptr<Plan> plan(new Plan(call, context));
  plan->PlanOperands(*kernel.claim);
  if (IsOffload(kernel, call)) {
    plan->offloaded_ = std::make_unique<Offloaded>(
        KW_TRY(Offload::Prepare(kernel, call, context.services)), context.make_fallback);
  } else {
    KW_TRY(plan->Prepare(kernel));
  }
  plan->ChooseDirectPath();
  return plan;
}

std::unique_ptr<Plan> Plan::MakeTransfer(const Call& call, const Device& device,
                                         const Context& context) {
  std::unique_ptr<Plan> plan(new Plan(call, context));
  plan->carrier_ = device;
  plan->slots_.resize(2);
  plan->ChooseDirectPath();
  return plan;
}

// It takes the gaps between the elements along, since a view may reach into them.
Status Plan::Carry(const kw_tensor& from, const kw_tensor& to, void* stream) const {
  if (from.data == nullptr || to.data == nullptr)
    return Fail(KW_INVALID_ARGUMENT, "a tensor that is not empty has no data");
  const int32_t direction = IsCpu(to.device) ? KW_COPY_TO_HOST : KW_COPY_TO_DEVICE;
  KW_TRY(carrier_.Copy(LowestByte(to), LowestByte(from), ExtentOf(to).size(), direction, stream));
  return IsCpu(to.device) ? carrier_.Synchronize(stream) : Status();
}

bool Plan::native() const { return !transfers() && !kernel().provider->is_built_in(); }

void Plan::PlanOperands(const Claim& claim) {
  const auto add = [&](const kw_tensor& tensor, const Claim::Operand& operand) -> Slot& {
    const int64_t alignment = std::max(operand.alignment, Alignment(tensor.dtype));
    return slots_.emplace_back(
        Slot{tensor, ExtentOf(tensor), static_cast<uintptr_t>(alignment - 1), operand.layout});
  };
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    const Claim::Operand& operand = claim.inputs[call_.DeclaredInput(i)];
    add(call_.inputs[i], operand).may_be_output = operand.in_place ? 0 : -1;
  }
  for (size_t i = 0; i < call_.outputs.size(); ++i) {
    add(call_.outputs[i], claim.outputs[i]);
    if (const int input = call_.op->outputs[i].updates; input >= 0)
      slots_[input].updated_by = static_cast<int>(i);
  }
}

Result<Copier> Plan::MakeCopier(const Kernel& kernel, const kw_tensor& from,
                                const kw_tensor& to) const {
  return Copier::Make(from, to, *kernel.provider->host_devices, context_.services, context_.trust);
}

Status Plan::Prepare(const Kernel& kernel) {
  // The call as the kernel will see it.
  Call seen = call_;
  const size_t inputs = seen.inputs.size();
  std::vector<OwnedTensor> copies;
  copiers_.resize(slots_.size());
  for (size_t i = slots_.size(); i-- > 0;) {
    Slot& slot = slots_[i];
    kw_tensor& tensor = seen.operand(i);
    if (slot.updated_by >= 0) {
      tensor = seen.outputs[slot.updated_by];
      continue;
    }
    if (!HasLayout(tensor, slot.layout)) {
      slot.staged_at = 0;
      tensor = InLayout(tensor, slot.layout);
      copiers_[i] = KW_TRY(
          MakeCopier(kernel, i < inputs ? slot.planned : tensor, i < inputs ? tensor : slot.planned)
              .In(fmt::format("it needs the {} layout", Name(slot.layout))));
    }
    // pack() reads a constant now, and is owed the same layout and alignment as run().
    const bool packs = i < inputs && call_.IsConstant(i) &&
                       kernel.claim->inputs[call_.DeclaredInput(i)].packs &&
                       slot.planned.data != nullptr;
    if (packs && (slot.staged_at >= 0 || (Address(&tensor) & slot.alignment_mask) != 0)) {
      const Device device = KW_TRY(kernel.provider->host_devices->Open(tensor.device));
      tensor = copies.emplace_back(KW_TRY(device.Allocate(InLayout(tensor, slot.layout)))).view;
      KW_TRY(KW_TRY(MakeCopier(kernel, slot.planned, tensor)).Run(slot.planned, tensor, nullptr));
    }
  }
  launch_ = KW_TRY(context_.routine
                       ? Launch::Around(*context_.routine, kernel, seen, context_.services)
                       : Launch::Prepare(kernel, seen, context_.services, context_.constants));

  workspace_size_ = launch_->workspace_size();
  for (size_t i = 0; i < slots_.size(); ++i) {
    Slot& slot = slots_[i];
    if (i < inputs) slot.packed = launch_->packed(i);
    if (slot.packed != nullptr) slot.staged_at = -1;
    if (slot.staged_at < 0) continue;
    slot.staged_at = RoundUp(static_cast<int64_t>(workspace_size_), Buffer::kAlignment);
    workspace_size_ = slot.staged_at + ByteSize(slot.planned);
    if (workspace_size_ >> 56 != 0)
      return Fail(KW_LIMIT, "its copies are over the limit of 2^56 bytes");
  }
  return {};
}

std::vector<std::string> Plan::Copies() const {
  if (offloaded_) return offloaded_->Describe();
  std::vector<std::string> copies;
  const size_t inputs = call_.inputs.size();
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].staged_at < 0) continue;
    copies.push_back(fmt::format("copies {} {} the {} layout ({} bytes)", call_.OperandName(i),
                                 i < inputs ? "to" : "from", Name(slots_[i].layout),
                                 ByteSize(slots_[i].planned)));
  }
  return copies;
}

template <size_t kInputs>
kw_status Plan::RunDirectly(const Plan& plan, OperandPointers inputs,
                            const kw_tensor* const* outputs, void* workspace, void* stream,
                            char* message) {
  const size_t input_count = kInputs > 0 ? kInputs : plan.input_count_;
  const int output_count = kInputs > 0 ? 1 : static_cast<int>(plan.output_count_);
  const Slot* const slots = plan.slots_.data();
  const Slot* const results = slots + input_count;
  if (plan.workspace_size_ > 0 &&
      (workspace == nullptr || reinterpret_cast<uintptr_t>(workspace) % Buffer::kAlignment != 0))
    return kNotDirect;
  for (int o = 0; o < output_count; ++o) {
    if (!results[o].Usable(outputs[o])) [[unlikely]]
      return kNotDirect;
    for (int earlier = 0; earlier < o; ++earlier) {
      if (!results[o].Apart(outputs[o], results[earlier], outputs[earlier])) return kNotDirect;
    }
  }

  const kw_tensor* operands[kInputs > 0 ? kInputs : kMostDirectInputs];
#pragma GCC unroll 3
  for (size_t i = 0; i < input_count; ++i) {
    const Slot& slot = slots[i];
    if (slot.packed != nullptr) [[unlikely]] {
      operands[i] = slot.packed;
      continue;
    }
    const kw_tensor* const given = operands[i] = i < inputs.size() ? inputs[i] : nullptr;
    if (!slot.Usable(given)) [[unlikely]]
      return kNotDirect;
    for (int o = 0; o < output_count; ++o) {
      if (o != slot.updated_by && slot.Apart(given, results[o], outputs[o])) [[likely]]
        continue;
      if ((o != slot.updated_by && o != slot.may_be_output) || !SameElements(*given, *outputs[o]))
        return kNotDirect;
    }
  }
  const kw_status status = plan.launch_->Run(operands, outputs, workspace, stream, message);
  // Whatever a kernel returns, it must not be run a second time.
  return status == kNotDirect ? KW_FAILED : status;
}

void Plan::ChooseDirectPath() {
  const bool copies =
      std::ranges::any_of(slots_, [](const Slot& slot) { return slot.staged_at >= 0; });
  if (copies || !call_.HasResult() || !launch_ || context_.trace ||
      input_count_ > kMostDirectInputs) {
    run_directly_ = [](const Plan&, OperandPointers, const kw_tensor* const*, void*, void*, char*) {
      return kNotDirect;
    };
    return;
  }
  const std::array unrolled = {RunDirectly<0>, RunDirectly<1>, RunDirectly<2>, RunDirectly<3>};
  run_directly_ = unrolled[output_count_ == 1 && input_count_ < unrolled.size() ? input_count_ : 0];
}

Status Plan::Run(const Call& call, void* workspace) const {
  return Run(PointersTo(call.inputs), PointersTo(call.outputs), workspace);
}

}  // namespace keyway::host
