// Making a plan, and its quick path. staging.cpp has the careful one.
#include "dispatch/plan.h"

#include <algorithm>

#include "dispatch/reports.h"

namespace keyway::host {
namespace {

// Only concat can have more.
constexpr size_t kMostDirectOperands = 16;

size_t Padded(size_t bytes) {
  return (bytes + Buffer::kAlignment - 1) / Buffer::kAlignment * Buffer::kAlignment;
}

uintptr_t Address(const kw_tensor* tensor) { return reinterpret_cast<uintptr_t>(tensor->data); }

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

bool Plan::Slot::Matches(const kw_tensor* given) const {
  if (given == nullptr || !Present(planned)) return given == nullptr && !Present(planned);
  if (given->struct_size < sizeof(kw_tensor) || given->rank != planned.rank) return false;
  uint64_t difference = (given->dtype ^ planned.dtype) | given->packing |
                        (given->device.kind ^ planned.device.kind) |
                        (given->device.index ^ planned.device.index);
  for (int axis = 0; axis < planned.rank; ++axis)
    difference |=
        (given->dims[axis] ^ planned.dims[axis]) | (given->strides[axis] ^ planned.strides[axis]);
  return difference == 0;
}

Result<std::unique_ptr<Plan>> Plan::Make(const Kernel& kernel, const Call& call,
                                         const Context& context) {
  std::unique_ptr<Plan> plan(new Plan(call, context));
  plan->PlanOperands(*kernel.claim);
  KW_TRY(plan->Prepare(kernel));
  if (context.trace != nullptr) plan->trace_label_ = TraceLabel(call, kernel, context.dtypes);
  return plan;
}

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

Status Plan::Prepare(const Kernel& kernel) {
  // The call as the kernel will see it.
  Call seen = call_;
  const size_t inputs = seen.inputs.size();
  std::vector<OwnedTensor> copies;
  for (size_t i = slots_.size(); i-- > 0;) {
    Slot& slot = slots_[i];
    kw_tensor& tensor = i < inputs ? seen.inputs[i] : seen.outputs[i - inputs];
    if (slot.updated_by >= 0) {
      tensor = seen.outputs[slot.updated_by];
      continue;
    }
    if (!HasLayout(tensor, slot.layout)) {
      if (tensor.device.kind != KW_DEVICE_CPU)
        return Fail(KW_DECLINED, "it needs the {} layout, and the host cannot copy on a device",
                    Name(slot.layout));
      slot.staged_at = 0;
      tensor = InLayout(tensor, slot.layout);
    }
    // pack() reads a constant now, and is owed the same layout and alignment as run().
    const bool packs = i < inputs && call_.IsConstant(i) &&
                       kernel.claim->inputs[call_.DeclaredInput(i)].packs &&
                       slot.planned.data != nullptr;
    if (packs && (slot.staged_at >= 0 || (Address(&tensor) & slot.alignment_mask) != 0)) {
      tensor =
          copies.emplace_back(KW_TRY(OwnedTensor::Allocate(InLayout(tensor, slot.layout)))).view;
      CopyTensor(slot.planned, tensor);
    }
  }
  launch_ = KW_TRY(Launch::Prepare(kernel, seen, context_.services, &context_.constants));

  workspace_size_ = launch_->workspace_size();
  direct_ = context_.trace == nullptr && slots_.size() <= kMostDirectOperands &&
            std::ranges::any_of(call_.outputs,
                                [](const kw_tensor& output) { return ByteSize(output) > 0; });
  for (size_t i = 0; i < slots_.size(); ++i) {
    Slot& slot = slots_[i];
    if (i < inputs) slot.packed = launch_->packed(i);
    if (slot.packed != nullptr) slot.staged_at = -1;
    if (slot.staged_at < 0) continue;
    slot.staged_at = static_cast<int64_t>(Padded(workspace_size_));
    workspace_size_ = slot.staged_at + ByteSize(slot.planned);
    if (workspace_size_ >> 56 != 0)
      return Fail(KW_LIMIT, "its copies are over the limit of 2^56 bytes");
    direct_ = false;
  }
  return {};
}

std::vector<std::string> Plan::Copies() const {
  std::vector<std::string> copies;
  const size_t inputs = call_.inputs.size();
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].staged_at < 0) continue;
    const std::string& name = i < inputs ? call_.op->inputs[call_.DeclaredInput(i)].name
                                         : call_.op->outputs[i - inputs].name;
    copies.push_back(fmt::format("copies {} {} the {} layout ({} bytes)", name,
                                 i < inputs ? "to" : "from", Name(slots_[i].layout),
                                 ByteSize(slots_[i].planned)));
  }
  return copies;
}

Status Plan::Run(Operands inputs, Operands outputs, void* workspace, void* stream) const {
  const size_t input_count = call_.inputs.size(), output_count = call_.outputs.size();
  const Slot* const output_slots = slots_.data() + input_count;
  const kw_tensor* operands[kMostDirectOperands];
  const kw_tensor** const results = operands + input_count;

  const auto usable = [](const Slot& slot, const kw_tensor* given) {
    return slot.Matches(given) &&
           (given == nullptr ||
            (given->data != nullptr && (Address(given) & slot.alignment_mask) == 0));
  };
  const auto apart = [&](const Slot& slot, const kw_tensor* given, size_t output) {
    const kw_tensor* const result = results[output];
    return given == nullptr || result == nullptr ||
           Address(given) + slot.extent.high <= Address(result) + output_slots[output].extent.low ||
           Address(result) + output_slots[output].extent.high <= Address(given) + slot.extent.low;
  };
  const auto gather = [&] {
    if (!direct_ || inputs.size() > input_count || outputs.size() > output_count) return false;
    if (workspace_size_ > 0 &&
        (workspace == nullptr || reinterpret_cast<uintptr_t>(workspace) % Buffer::kAlignment != 0))
      return false;
    for (size_t o = 0; o < output_count; ++o) {
      results[o] = o < outputs.size() ? outputs[o] : nullptr;
      if (!usable(output_slots[o], results[o])) return false;
      for (size_t earlier = 0; earlier < o; ++earlier) {
        if (!apart(output_slots[o], results[o], earlier)) return false;
      }
    }
    for (size_t i = 0; i < input_count; ++i) {
      const Slot& slot = slots_[i];
      const kw_tensor* const given = i < inputs.size() ? inputs[i] : nullptr;
      operands[i] = slot.packed != nullptr ? slot.packed : given;
      if (slot.packed != nullptr) continue;
      if (!usable(slot, given)) return false;
      for (int o = 0; o < output_count; ++o) {
        if (o != slot.updated_by && apart(slot, given, o)) continue;
        if ((o != slot.updated_by && o != slot.may_be_output) || !SameElements(*given, *results[o]))
          return false;
      }
    }
    return true;
  };
  if (!gather()) [[unlikely]]
    return RunCarefully(inputs, outputs, workspace, stream);

  char message[KW_MESSAGE_SIZE];
  const kw_status status = launch_->Run(operands, results, workspace, stream, message);
  if (status != KW_OK) [[unlikely]]
    return launch_->Failure(status, message);
  return {};
}

Status Plan::Run(const Call& call, void* workspace) const {
  return Run(PointersTo(call.inputs), PointersTo(call.outputs), workspace);
}

}  // namespace keyway::host
