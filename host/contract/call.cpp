#include "contract/call.h"

#include "contract/bind.h"
#include "contract/suggest.h"
#include "core/text.h"

namespace keyway::host {
namespace {

Value Operand(std::span<const kw_tensor> tensors) {
  return Value::Tensors(tensors.empty() || !Present(tensors[0]) ? tensors.first(0) : tensors);
}

Status CheckOperand(const kw_tensor& tensor, const kw_device& device) {
  KW_TRY(CheckGeometry(tensor));
  if (tensor.device.kind == device.kind && tensor.device.index == device.index) return {};
  return Fail(KW_INVALID_ARGUMENT,
              "it is on {}:{} and another operand is on {}:{}; copy them to one device",
              DeviceName(tensor.device.kind), tensor.device.index, DeviceName(device.kind),
              device.index);
}

kw_device DeviceOf(std::span<const kw_tensor> inputs, std::span<const kw_tensor> outputs) {
  for (const auto tensors : {inputs, outputs}) {
    if (const auto found = std::ranges::find_if(tensors, Present); found != tensors.end())
      return found->device;
  }
  // An op with no inputs is placed by an output that is left to be inferred.
  return outputs.empty() ? kw_device{} : outputs[0].device;
}

Status PlaceOperands(const Request& request, Call& call) {
  const Op& op = *request.op;
  const auto takes = [&] {
    return Join(Collect(op.inputs, [](const Input& in) {
      return in.name + (in.optional ? "?" : in.variadic ? "..." : "");
    }));
  };
  call.inputs = request.inputs;
  while (call.inputs.size() > op.inputs.size() && !Present(call.inputs.back()))
    call.inputs.pop_back();
  if (call.inputs.size() > op.inputs.size() && (op.inputs.empty() || !op.inputs.back().variadic)) {
    return Fail(KW_INVALID_ARGUMENT, "{} inputs are too many; it takes ({})", call.inputs.size(),
                takes());
  }
  call.inputs.resize(std::max(call.inputs.size(), op.inputs.size()));
  if (request.outputs.size() > op.outputs.size()) {
    return Fail(KW_INVALID_ARGUMENT, "{} outputs are too many; it gives ({})",
                request.outputs.size(), Join(Collect(op.outputs, &Output::name)));
  }
  call.outputs.resize(op.outputs.size());

  const kw_device device = DeviceOf(request.inputs, request.outputs);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Input& input = op.inputs[call.DeclaredInput(i)];
    if (Present(call.inputs[i])) {
      KW_TRY(CheckOperand(call.inputs[i], device).In(input.name));
    } else if (!input.optional || i >= op.inputs.size()) {
      return Fail(KW_INVALID_ARGUMENT, "the input {} is missing; it takes ({})", input.name,
                  takes());
    }
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    call.outputs[i].device = device;
    if (i >= request.outputs.size() || !Present(request.outputs[i])) continue;
    KW_TRY(CheckOperand(request.outputs[i], device).In(op.outputs[i].name));
  }
  return {};
}

// "axes=[5], x=[2,3]"
std::string Mentioned(const Expr& expr, const Call& call) {
  std::vector<std::string> values;
  for (const int slot : expr.slots()) {
    if (const Result<Value> value = call.Get(slot))
      values.push_back(call.op->symbols[slot].name + "=" + Format(*value));
  }
  return Join(values);
}

Status CheckRules(const Call& call) {
  for (const Expr& rule : call.op->rules) {
    const Result<Value> holds = rule.Eval(call);
    if (holds && holds->integer != 0) continue;
    return Fail(holds ? KW_INVALID_ARGUMENT : holds.error().code,
                "the rule \"{}\" is broken by {}{}", rule.text(), Mentioned(rule, call),
                holds ? "" : ": " + holds.error().message);
  }
  return {};
}

Status InferOutput(const Output& output, const kw_tensor* given, const Call& call,
                   kw_tensor& tensor) {
  const Result<Value> shape = output.shape.Eval(call);
  if (!shape) return shape.error().In(fmt::format("its shape is \"{}\"", output.shape.text()));
  if (given == nullptr) {
    const kw_device device = tensor.device;
    tensor = KW_TRY(MakeTensor(tensor.dtype, shape->list));
    tensor.device = device;
    return {};
  }
  if (Dims(Shape(*given)) != shape->list) {
    return Fail(KW_INVALID_ARGUMENT, "it is {}, but must be \"{}\", which is {}",
                Format(Shape(*given)), output.shape.text(), Format(*shape));
  }
  if (MayOverlapItself(*given)) {
    return Fail(KW_INVALID_ARGUMENT,
                "with strides {}, its elements may share memory; give each a place of its own",
                Format(Strides(*given)));
  }
  tensor = *given;
  return {};
}

// The steps before which a wrong call is explained well enough without a search.
Status BindNames(const Request& request, const DTypes& dtypes, Call& call) {
  call.op = request.op;
  call.constants = request.constants;
  KW_TRY(PlaceOperands(request, call));
  KW_TRY(BindDTypes(request, dtypes, call));
  KW_TRY(BindDims(call));
  return BindAttributes(request, call);
}

Status BindShapes(const Request& request, Call& call) {
  KW_TRY(CheckRules(call));
  KW_TRY(CheckComputedDims(call));
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (!Present(call.outputs[i])) continue;
    const bool given = i < request.outputs.size() && Present(request.outputs[i]);
    const Output& output = call.op->outputs[i];
    KW_TRY(InferOutput(output, given ? &request.outputs[i] : nullptr, call, call.outputs[i])
               .In(output.name));
  }
  return {};
}

}  // namespace

Result<Value> Call::Get(int slot) const {
  const Symbol& symbol = op->symbols[slot];
  const size_t i = symbol.index;
  switch (symbol.role) {
    case Symbol::Role::kInput:
      return Operand(std::span(inputs).subspan(i, op->inputs[i].variadic ? inputs.size() - i : 1));
    case Symbol::Role::kOutput: return Operand(std::span(outputs).subspan(i, 1));
    case Symbol::Role::kAttribute: return attributes[i];
    case Symbol::Role::kDim: return dims[i];
    case Symbol::Role::kLet: break;
  }
  return op->lets[i].Eval(*this);
}

Key Call::key() const {
  Key key{op, DeviceOf(inputs, outputs).kind};
  for (size_t i = 0; i < op->inputs.size(); ++i) key.dtypes.push_back(inputs[i].dtype);
  for (const kw_tensor& output : outputs) key.dtypes.push_back(output.dtype);
  return key;
}

Request Call::ToRequest() const {
  Request request{op, inputs, outputs, {}, constants};
  for (size_t i = 0; i < attributes.size(); ++i) {
    if ((defaulted >> i & 1) == 0)
      request.arguments.push_back({op->attributes[i].name, attributes[i]});
  }
  return request;
}

Result<Call> BindQuietly(const Request& request, const DTypes& dtypes) {
  Call call;
  KW_TRY(BindNames(request, dtypes, call).In(request.op->name));
  KW_TRY(BindShapes(request, call).In(request.op->name));
  return call;
}

Result<Call> Bind(const Request& request, const DTypes& dtypes) {
  Call call;
  KW_TRY(BindNames(request, dtypes, call).In(request.op->name));
  const Status bound = BindShapes(request, call);
  if (bound) return call;
  return Fail(bound.error().code, "{}: {}{}", request.op->name, bound.error().message,
              SuggestValidCall(request, call, dtypes));
}

}  // namespace keyway::host
