#include "loader/recipe_routine.h"

#include <algorithm>
#include <memory_resource>

#include "contract/call_text.h"

namespace keyway::host {
namespace {

bool LieAsPlanned(const kw_tensor* const* given, std::span<const kw_tensor> planned) {
  return std::ranges::all_of(planned, [&](const kw_tensor& tensor) {
    const kw_tensor* const one = *given++;
    return one == nullptr || (std::ranges::equal(Shape(*one), Shape(tensor)) &&
                              std::ranges::equal(Strides(*one), Strides(tensor)));
  });
}

}  // namespace

Result<std::shared_ptr<const Routine>> RecipeRoutine::Make(Call call, const Catalogue& catalogue,
                                                           Planner planner) {
  // A plan hands over an updated input in the place of its output, which is no constant.
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const int updated = call.op->outputs[i].updates;
    if (updated < 0 || !Present(call.outputs[i])) continue;
    call.inputs[updated] = call.outputs[i];
    call.constants &= ~(uint64_t{1} << updated);
  }
  const std::shared_ptr<RecipeRoutine> routine(
      new RecipeRoutine(call, catalogue, std::move(planner)));
  routine->program_ = KW_TRY(RecipeProgram::Make(call, catalogue));
  size_t shared = 0;
  for (const RecipeProgram::Instruction& step : routine->program_.instructions) {
    routine->plans_.push_back(KW_TRY(routine->planner_(step.Placed(call, nullptr))));
    shared = std::max(shared, routine->plans_.back()->workspace_size());
  }
  routine->workspace_size_ = routine->program_.scratch_size + shared;
  return {routine};
}

std::vector<std::string> RecipeRoutine::Describe() const {
  std::vector<std::string> lines;
  for (const auto& plan : plans_) {
    lines.push_back(fmt::format("{} {} on {}", plan->call().op->name,
                                FormatCall(plan->call(), catalogue_.dtypes), plan->kernel_name()));
    for (const auto& inner : {plan->Copies(), plan->Steps()}) {
      for (const std::string& line : inner) lines.push_back("  " + line);
    }
  }
  return lines;
}

Status RecipeRoutine::Run(const kw_call& call) const {
  if (!LieAsPlanned(call.inputs, call_.inputs) || !LieAsPlanned(call.outputs, call_.outputs))
    return RunReshaped(call);
  for (size_t step = 0; step < plans_.size(); ++step) KW_TRY(RunStep(step, call));
  return {};
}

Status RecipeRoutine::RunStep(size_t step, const kw_call& call) const {
  const auto& [planned, places] = program_.instructions[step];
  const size_t inputs = planned.inputs.size();
  // Only a long concat outgrows this, and allocates.
  alignas(kw_tensor) std::byte stack[16 * (sizeof(kw_tensor) + sizeof(void*))];
  std::pmr::monotonic_buffer_resource memory(stack, sizeof stack);
  std::pmr::vector<kw_tensor> tensors(&memory);
  tensors.reserve(places.size());
  std::pmr::vector<const kw_tensor*> pointers(places.size(), &memory);
  for (size_t i = 0; i < places.size(); ++i) {
    kw_tensor& tensor = tensors.emplace_back(planned.operand(i));
    if (!Present(tensor)) continue;
    const size_t operand = places[i].operand;
    tensor.data =
        places[i].In(places[i].operand == RecipeProgram::Place::kScratch ? call.workspace
                     : operand < call.input_count ? call.inputs[operand]->data
                                                  : call.outputs[operand - call.input_count]->data);
    pointers[i] = &tensor;
  }
  return plans_[step]->Run(std::span(pointers).first(inputs), std::span(pointers).subspan(inputs),
                           static_cast<std::byte*>(call.workspace) + program_.scratch_size,
                           call.stream);
}

// The steps and their attributes may all depend on the shapes, so these get plans of their own.
Status RecipeRoutine::RunReshaped(kw_call call) const {
  Request request = call_.ToRequest();
  request.constants = 0;
  const auto take = [](const kw_tensor* const* given, std::vector<kw_tensor>& tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (given[i] != nullptr) tensors[i] = *given[i];
    }
  };
  take(call.inputs, request.inputs);
  take(call.outputs, request.outputs);
  const Call reshaped = KW_TRY(Bind(request, catalogue_.dtypes));
  const auto routine = KW_TRY(Make(reshaped, catalogue_, planner_));
  if (routine->workspace_size() <= workspace_size_) return routine->Run(call);
  if (!IsCpu(DeviceOf(reshaped)))
    return Fail(KW_INVALID_ARGUMENT,
                "these operands need more workspace; make another plan for them");
  const Buffer workspace = KW_TRY(Buffer::Allocate(routine->workspace_size()));
  call.workspace = workspace.data();
  return routine->Run(call);
}

}  // namespace keyway::host
