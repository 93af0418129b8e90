#include "graph/gradient/append.h"

namespace keyway::host {
namespace {

Argument ToDType(const Graph& graph, kw_dtype dtype) {
  return {"to", {}, graph.dtypes().Name(dtype)};
}

// An op with no inputs, which could not otherwise tell where to run.
Result<TensorId> AppendCreation(Graph& graph, std::string_view op, kw_device device,
                                std::vector<Argument> arguments) {
  const Request request{KW_TRY(graph.catalogue().Find(op)), {}, {}, std::move(arguments)};
  Call call = KW_TRY(Bind(request, graph.dtypes()));
  call.outputs[0].device = device;
  return KW_TRY(graph.AddCall(std::move(call), {}))[0];
}

std::vector<TensorId> TensorsAt(std::span<const int> values, std::span<const TensorId> tensors) {
  std::vector<TensorId> found;
  for (const int value : values) found.push_back(value < 0 ? kNoId : tensors[value]);
  return found;
}

}  // namespace

Result<TensorId> AppendOp(Graph& graph, std::string_view op, std::initializer_list<TensorId> inputs,
                          std::vector<Argument> arguments) {
  return KW_TRY(graph.Apply(op, {inputs.begin(), inputs.size()}, std::move(arguments)))[0];
}

Result<TensorId> AppendView(Graph& graph, TensorId source, const View& view) {
  if (view.kind == View::Kind::kReshape && view.shape == Dims(Shape(graph.geometry(source))))
    return source;
  Result<TensorId> viewed = graph.AddView(source, view);
  if (viewed || viewed.error().code != KW_DECLINED) return viewed;
  return graph.AddView(KW_TRY(AppendOp(graph, "contiguize", {source})), view);
}

Result<TensorId> AppendCast(Graph& graph, TensorId source, kw_dtype dtype) {
  if (graph.geometry(source).dtype == dtype) return source;
  return AppendOp(graph, "cast", {source}, {ToDType(graph, dtype)});
}

Result<TensorId> AppendZeros(Graph& graph, TensorId like, const Dims& shape) {
  const kw_tensor& model = graph.geometry(like);
  return AppendCreation(
      graph, "fill", model.device,
      {{"shape", Value::List(shape)}, {"value", Value::Int(0)}, ToDType(graph, model.dtype)});
}

Result<TensorId> AppendIndices(Graph& graph, TensorId like, int64_t start, int64_t step,
                               int64_t count) {
  const TensorId reals = KW_TRY(AppendCreation(graph, "arange", graph.geometry(like).device,
                                               {{"start", Value::Int(start)},
                                                {"stop", Value::Int(start + step * count)},
                                                {"step", Value::Int(step)},
                                                ToDType(graph, KW_F64)}));
  return AppendCast(graph, reals, KW_I64);
}

Result<std::vector<TensorId>> AppendExpansion(Graph& graph, const Expansion& expansion,
                                              std::vector<TensorId> given) {
  given.resize(expansion.values.size(), kNoId);
  for (const Expansion::Instruction& instruction : expansion.instructions) {
    std::vector<TensorId> inputs = TensorsAt(instruction.inputs, given), outputs;
    if (const View* const view = std::get_if<View>(&instruction.what)) {
      // An expansion counts these strides within a dense tensor, which a gradient may not be.
      if (view->kind == View::Kind::kStrided && !IsContiguous(graph.geometry(inputs[0])))
        inputs[0] = KW_TRY(AppendOp(graph, "contiguize", {inputs[0]}));
      outputs = {KW_TRY(AppendView(graph, inputs[0], *view))};
    } else {
      outputs = KW_TRY(graph.AddCall(std::get<Call>(instruction.what), inputs));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (instruction.outputs[i] >= 0) given[instruction.outputs[i]] = outputs[i];
    }
  }
  return TensorsAt(expansion.results, given);
}

}  // namespace keyway::host
