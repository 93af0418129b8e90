#include "graph/gradient/view_gradient.h"

#include "graph/gradient/append.h"

namespace keyway::host {
namespace {

Result<TensorId> Unpermute(Graph& graph, const View& view, TensorId source, TensorId gradient) {
  View inverse{View::Kind::kPermute, Shape(graph.geometry(source)), view.axes};
  for (int64_t axis = 0; axis < std::ssize(view.axes); ++axis) inverse.axes[view.axes[axis]] = axis;
  return AppendView(graph, gradient, inverse);
}

Result<TensorId> Unslice(Graph& graph, const View& view, TensorId source, TensorId gradient) {
  const Dims shape = Shape(graph.geometry(source));
  const int64_t count = view.shape[view.axis];
  if (view.step != 1) {
    const TensorId zeros = KW_TRY(AppendZeros(graph, gradient, shape));
    const TensorId indices = KW_TRY(AppendIndices(graph, gradient, view.start, view.step, count));
    return AppendOp(graph, "index_add", {zeros, indices, gradient},
                    {{"axis", Value::Int(view.axis)}});
  }
  if (count == shape[view.axis]) return gradient;
  Dims pads;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    pads.push_back(axis == view.axis ? view.start : 0);
    pads.push_back(axis == view.axis ? shape[axis] - view.start - count : 0);
  }
  return AppendOp(graph, "pad", {gradient}, {{"pads", Value::List(pads)}});
}

Result<TensorId> Unbroadcast(Graph& graph, TensorId source, TensorId gradient) {
  const Dims shape = Shape(graph.geometry(source));
  if (kw_numel(&graph.geometry(source)) == kw_numel(&graph.geometry(gradient)))
    return AppendView(graph, gradient, {View::Kind::kReshape, shape});
  return AppendOp(graph, "reduce_sum_to", {gradient}, {{"shape", Value::List(shape)}});
}

// Sums the gradient into a flat image of the shown tensor's memory, and looks at that as the shown
// tensor looks at the original. The same view of 0, 1, 2, ... says where each element belongs.
Result<TensorId> Unstride(Graph& graph, TensorId view_id, TensorId shown_id, TensorId gradient) {
  const kw_tensor view = graph.geometry(view_id), shown = graph.geometry(shown_id);
  if (MayOverlapItself(shown) || KW_BLOCK_LENGTH(shown.dtype) != 1) {
    return Fail(KW_INVALID_ARGUMENT,
                "view has no gradient for {}, whose elements share memory; contiguize that first",
                graph.Label(shown_id));
  }
  const Extent extent = ExtentOf(shown);
  const int64_t width = KW_BLOCK_BYTES(shown.dtype), size = extent.size() / width;
  const auto in_indices = [&](int64_t bytes) { return bytes / width * KW_BLOCK_BYTES(KW_I64); };

  View places{View::Kind::kStrided, Shape(view)};
  for (const int64_t stride : Strides(view)) places.strides.push_back(in_indices(stride));
  places.offset =
      in_indices(graph.tensor(view_id).offset - graph.tensor(shown_id).offset - extent.low);
  const View flat{View::Kind::kReshape, {kw_numel(&view)}};
  TensorId indices = KW_TRY(AppendIndices(graph, gradient, 0, 1, size));
  indices = KW_TRY(AppendView(graph, KW_TRY(AppendView(graph, indices, places)), flat));

  const TensorId terms = KW_TRY(AppendView(graph, gradient, flat));
  const TensorId zeros = KW_TRY(AppendZeros(graph, gradient, {size}));
  const TensorId image =
      KW_TRY(AppendOp(graph, "index_add", {zeros, indices, terms}, {{"axis", Value::Int(0)}}));
  return AppendView(graph, image,
                    {.kind = View::Kind::kStrided,
                     .shape = Shape(shown),
                     .strides = Strides(shown),
                     .offset = -extent.low});
}

}  // namespace

TensorId ShownBy(const Graph& graph, const Node& view) {
  if (view.view->kind != View::Kind::kStrided) return view.inputs[0];
  const GraphTensor &source = graph.tensor(view.inputs[0]), &result = graph.tensor(view.outputs[0]);
  const Extent extent = ExtentOf(result.geometry);
  const int64_t offset = result.offset - source.offset;
  const bool inside = IsContiguous(source.geometry) && offset + extent.low >= 0 &&
                      offset + extent.high <= ByteSize(source.geometry);
  return inside ? view.inputs[0] : source.root;
}

Result<TensorId> AppendViewGradient(Graph& graph, const Node& view, TensorId gradient) {
  const TensorId shown = ShownBy(graph, view);
  switch (view.view->kind) {
    case View::Kind::kPermute: return Unpermute(graph, *view.view, shown, gradient);
    case View::Kind::kSlice: return Unslice(graph, *view.view, shown, gradient);
    case View::Kind::kStrided: return Unstride(graph, view.outputs[0], shown, gradient);
    // A reshape is like a broadcast that repeats nothing.
    default: return Unbroadcast(graph, shown, gradient);
  }
}

}  // namespace keyway::host
