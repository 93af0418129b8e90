#include "graph/planner.h"

namespace keyway::host {
namespace {

// All that a plan depends on, as bytes.
std::string PlanKey(const Call& call) {
  std::string key;
  const auto add = [&](const auto&... words) {
    (key.append(reinterpret_cast<const char*>(&words), sizeof words), ...);
  };
  const auto add_list = [&](Ints list) {
    add(list.size());
    for (const int64_t element : list) add(element);
  };
  add(reinterpret_cast<uintptr_t>(call.op), call.constants, call.inputs.size());
  for (const auto* operands : {&call.inputs, &call.outputs}) {
    for (const kw_tensor& operand : *operands) {
      add(operand.dtype, operand.device);
      add_list(Shape(operand));
      add_list(Strides(operand));
    }
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.IsConstant(i)) add(call.inputs[i].data);
  }
  for (const Value& value : call.attributes) {
    add(value.type, value.integer, value.real);
    add_list(value.list);
  }
  return key;
}

}  // namespace

Result<std::shared_ptr<const Plan>> Planner::PlanFor(const Call& call) {
  const auto [entry, added] = plans_.try_emplace(PlanKey(call));
  if (!added) return entry->second;
  const bool transfers = call.inputs.size() == 1 && Present(call.inputs[0]) &&
                         !SameDevice(call.inputs[0].device, DeviceOf(call));
  Result<std::unique_ptr<Plan>> made =
      transfers ? host_.MakeTransfer(call) : host_.MakePlan(call, policy_);
  if (!made) return entry->second = made.error();
  return entry->second = std::shared_ptr<const Plan>(*std::move(made));
}

Result<std::shared_ptr<const Plan>> Planner::Preview(Call call) {
  call.constants = 0;
  return PlanFor(Unmixed(call));
}

}  // namespace keyway::host
