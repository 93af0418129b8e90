#include "contract/expansion_builder.h"

#include <algorithm>

#include "contract/bind.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::host {
namespace {

constexpr std::string_view kCastOp = "cast", kCopyOp = "contiguize", kSumToOp = "reduce_sum_to";

bool ChangesNothing(const View& view, const kw_tensor& source) {
  if (view.shape != Dims(Shape(source))) return false;
  switch (view.kind) {
    case View::Kind::kPermute: return std::ranges::is_sorted(view.axes);
    case View::Kind::kSlice: return view.step == 1;
    default: return view.kind != View::Kind::kStrided;
  }
}

}  // namespace

int ExpansionBuilder::Given(kw_tensor tensor) {
  tensor.data = nullptr;
  expansion_.values.push_back(tensor);
  return Present(tensor) ? static_cast<int>(expansion_.values.size()) - 1 : -1;
}

Result<Call> ExpansionBuilder::BindOp(std::string_view name, std::span<const int> inputs,
                                      std::vector<Argument> arguments) const {
  Request request{KW_TRY(catalogue_.Find(name)), {}, {}, std::move(arguments)};
  for (const int input : inputs) request.inputs.push_back(input < 0 ? kw_tensor{} : (*this)[input]);
  Call call = KW_TRY(BindQuietly(request, catalogue_.dtypes));
  for (kw_tensor& output : call.outputs) output.device = device_;
  return call;
}

std::vector<int> ExpansionBuilder::Add(Call call, std::vector<int> inputs) {
  inputs.resize(call.inputs.size(), -1);
  std::vector<int> outputs;
  for (const kw_tensor& output : call.outputs)
    outputs.push_back(Present(output) ? Given(output) : -1);
  expansion_.instructions.push_back({std::move(call), std::move(inputs), outputs});
  return outputs;
}

Result<int> ExpansionBuilder::Copy(int value) {
  return Add(KW_TRY(BindOp(kCopyOp, {&value, 1}, {})), {value})[0];
}

Result<int> ExpansionBuilder::Cast(int value, kw_dtype dtype) {
  if ((*this)[value].dtype == dtype) return value;
  const Argument to{std::string(kTo), {}, catalogue_.dtypes.Name(dtype)};
  return Add(KW_TRY(BindOp(kCastOp, {&value, 1}, {to})), {value})[0];
}

kw_dtype ExpansionBuilder::Wide(kw_dtype dtype) const {
  return kw::IsFloat(dtype) && KW_BLOCK_BYTES(dtype) < KW_BLOCK_BYTES(least_) ? least_ : dtype;
}

Result<int> ExpansionBuilder::Widen(int value) {
  return value < 0 ? value : Cast(value, Wide((*this)[value].dtype));
}

// In f64, a step that says f32 means "wide enough", but an op may have no such key. A narrower
// float is a rounding that the recipe means.
Result<Call> ExpansionBuilder::BindAsWideAsItGoes(std::string_view name, std::vector<int>& inputs,
                                                  std::vector<Argument> arguments) {
  Result<Call> call = BindOp(name, inputs, arguments);
  if (least_ != KW_F64 || (call && call->outputs[0].dtype != KW_F32)) return call;
  std::erase_if(arguments, [&](const Argument& argument) {
    return argument.name == kTo && (call || argument.text == "f64");
  });
  if (call) {
    arguments.push_back({std::string(kTo), {}, "f64"});
  } else {
    for (int& input : inputs) {
      if (input >= 0 && (*this)[input].dtype == KW_F64) input = KW_TRY(Cast(input, KW_F32));
    }
  }
  Result<Call> other = BindOp(name, inputs, std::move(arguments));
  return other ? other : call;
}

Result<int> ExpansionBuilder::AddView(std::string_view name, int source,
                                      std::span<const Argument> arguments) {
  const View view = KW_TRY(BindView(name, arguments, (*this)[source]));
  if (ChangesNothing(view, (*this)[source])) return source;
  // A recipe cannot know its inputs' strides, so "view" counts within a dense tensor.
  const bool strided = view.kind == View::Kind::kStrided;
  Result<Viewed> viewed = Look(view, (*this)[source]);
  if (viewed ? strided && !IsContiguous((*this)[source]) : viewed.error().code == KW_DECLINED) {
    source = KW_TRY(Copy(source));
    viewed = Look(view, (*this)[source]);
  }
  if (!viewed) return viewed.error();
  const Extent extent = ExtentOf(viewed->tensor);
  if (strided && extent.size() > 0 &&
      (view.offset < -extent.low || view.offset > ByteSize((*this)[source]) - extent.high))
    return Fail(KW_INVALID_ARGUMENT, "the view reaches outside its input");
  const int value = Given(viewed->tensor);
  expansion_.instructions.push_back({view, {source}, {value}});
  return value;
}

Result<std::vector<int>> ExpansionBuilder::Apply(std::string_view callee, std::vector<int> inputs,
                                                 std::vector<Argument> arguments) {
  if (IsView(callee)) {
    if (inputs.size() != 1 || inputs[0] < 0)
      return Fail(KW_INVALID_ARGUMENT, "{} needs one tensor that is present", callee);
    return std::vector{KW_TRY(AddView(callee, inputs[0], arguments))};
  }
  Call call = KW_TRY(BindAsWideAsItGoes(callee, inputs, std::move(arguments)));
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const int updated = call.op->outputs[i].updates;
    if (updated < 0 || !Present(call.outputs[i])) continue;
    inputs[updated] = KW_TRY(Copy(inputs[updated]));
    call.inputs[updated] = (*this)[inputs[updated]];
  }
  if ((callee == kCastOp && call.outputs[0].dtype == call.inputs[0].dtype) ||
      (callee == kCopyOp && IsContiguous(call.inputs[0])) ||
      (callee == kSumToOp && Dims(Shape(call.outputs[0])) == Shape(call.inputs[0])))
    return std::vector{inputs[0]};
  std::vector<int> outputs = Add(std::move(call), std::move(inputs));
  for (int& output : outputs) output = KW_TRY(Widen(output));
  return outputs;
}

void ExpansionBuilder::DropUnread() {
  std::vector<bool> read(expansion_.values.size());
  const auto note = [&](std::span<const int> values) {
    for (const int value : values) {
      if (value >= 0) read[value] = true;
    }
  };
  const auto unread = [&](const Expansion::Instruction& instruction) {
    return std::ranges::none_of(instruction.outputs, [&](int v) { return v >= 0 && read[v]; });
  };
  note(expansion_.results);
  for (size_t i = expansion_.instructions.size(); i-- > 0;) {
    if (!unread(expansion_.instructions[i])) note(expansion_.instructions[i].inputs);
  }
  std::erase_if(expansion_.instructions, unread);
}

// Every update was given a copy to work on. An op's result that nothing else reads needs none.
void ExpansionBuilder::DropNeedlessCopies() {
  // Shifted by one, so that an absent operand has a place.
  std::vector<int> readers(expansion_.values.size() + 1);
  std::vector<const Expansion::Instruction*> ops(readers.size());
  for (const int result : expansion_.results) ++readers[result + 1];
  for (const Expansion::Instruction& instruction : expansion_.instructions) {
    for (const int input : instruction.inputs) ++readers[input + 1];
    if (!std::holds_alternative<Call>(instruction.what)) continue;
    for (const int output : instruction.outputs) ops[output + 1] = &instruction;
  }
  for (Expansion::Instruction& instruction : expansion_.instructions) {
    const Call* const call = std::get_if<Call>(&instruction.what);
    for (size_t i = 0; call != nullptr && i < call->outputs.size(); ++i) {
      const int updated = call->op->outputs[i].updates;
      if (updated < 0 || instruction.outputs[i] < 0) continue;
      const int original = ops[instruction.inputs[updated] + 1]->inputs[0];
      if (ops[original + 1] != nullptr && readers[original + 1] == 1)
        instruction.inputs[updated] = original;
    }
  }
}

Expansion ExpansionBuilder::Finish(std::vector<int> results) && {
  expansion_.results = std::move(results);
  DropUnread();
  DropNeedlessCopies();
  DropUnread();
  return std::move(expansion_);
}

}  // namespace keyway::host
