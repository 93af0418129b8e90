#include "evidence/resize.h"

#include <algorithm>
#include <map>

namespace keyway::host {
namespace {

// The slot of the dim that an axis binds alone, or -1.
int DimAt(const ShapePattern& pattern, int rank, int axis) {
  const auto& entries = pattern.entries;
  const auto rest =
      std::ranges::find(entries, ShapePattern::Entry::kRest, &ShapePattern::Entry::kind);
  const int before = static_cast<int>(rest - entries.begin());
  const int entry = axis < before ? axis : static_cast<int>(entries.size()) - (rank - axis);
  if (pattern.whole || (axis >= before && entry <= before)) return -1;
  return entries[entry].kind == ShapePattern::Entry::kDim ? entries[entry].slot : -1;
}

// The one axis at which two shapes differ: -1 if there is none, and nothing if there are more.
std::optional<int> ChangedAxis(const kw_tensor& whole, const kw_tensor& part, int64_t from,
                               int64_t to) {
  if (whole.rank != part.rank) return std::nullopt;
  int changed = -1;
  for (int axis = 0; axis < whole.rank; ++axis) {
    if (whole.dims[axis] == part.dims[axis]) continue;
    const bool in_blocks = Steps(whole, axis) != whole.dims[axis];
    if (changed >= 0 || in_blocks || whole.dims[axis] != from || part.dims[axis] != to) {
      return std::nullopt;
    }
    changed = axis;
  }
  return changed;
}

kw_tensor SliceOf(kw_tensor tensor, int axis, int64_t position) {
  tensor.data = static_cast<std::byte*>(tensor.data) + position * tensor.strides[axis];
  tensor.dims[axis] = 1;
  return tensor;
}

Result<std::vector<OwnedTensor>> Gather(std::vector<OwnedTensor> tensors,
                                        const std::vector<int>& axes, Ints positions) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int axis = axes[i];
    if (axis < 0) continue;
    kw_tensor geometry = tensors[i].view;
    geometry.dims[axis] = std::ssize(positions);
    SetContiguousStrides(geometry);
    OwnedTensor part = KW_TRY(OwnedTensor::Allocate(geometry));
    for (int64_t at = 0; at < std::ssize(positions); ++at) {
      CopyTensor(SliceOf(tensors[i].view, axis, positions[at]), SliceOf(part.view, axis, at));
    }
    tensors[i] = std::move(part);
  }
  return tensors;
}

}  // namespace

bool SameAttributes(const Call& a, const Call& b) {
  return std::ranges::equal(a.attributes, b.attributes, [](const Value& x, const Value& y) {
    return x.type == y.type && x.integer == y.integer && x.real == y.real && x.list == y.list;
  });
}

std::optional<kw_tensor> Reshaped(const kw_tensor& tensor, kw_dtype dtype, Ints shape) {
  Result<kw_tensor> reshaped = MakeTensor(dtype, shape);
  if (!reshaped) return std::nullopt;
  if (IsContiguous(tensor)) return *reshaped;
  std::vector<int> inner_first;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) inner_first.push_back(axis);
  // An axis of length one may have any stride.
  const auto span = [&](int axis) { return std::abs(std::max(tensor.strides[axis], -INT64_MAX)); };
  std::ranges::stable_sort(inner_first, {}, span);
  int64_t was = KW_BLOCK_BYTES(tensor.dtype), now = KW_BLOCK_BYTES(dtype);
  for (const int axis : inner_first) {
    const int64_t stride = tensor.strides[axis];
    if (span(axis) > was && Steps(tensor, axis) > 1) now *= 2;
    reshaped->strides[axis] = stride == 0 ? 0 : stride < 0 ? -now : now;
    if (stride == 0) continue;
    was = std::max(was, span(axis) * Steps(tensor, axis));
    now *= std::max<int64_t>(Steps(*reshaped, axis), 1);
  }
  return *reshaped;
}

std::optional<Call> BindAt(Request request, const Key& key, const DTypes& dtypes) {
  request.outputs.clear();
  Result<Call> call = BindQuietly(request, dtypes);
  for (size_t i = 0; call && i < call->outputs.size(); ++i) {
    const kw_dtype wanted = key.dtypes[key.op->inputs.size() + i];
    if (call->outputs[i].dtype == wanted) continue;
    std::erase_if(request.arguments, [](const Argument& given) { return given.name == "to"; });
    request.arguments.push_back({"to", {}, dtypes.Name(wanted)});
    call = BindQuietly(request, dtypes);
  }
  if (!call || call->key().dtypes != key.dtypes) return std::nullopt;
  return *std::move(call);
}

std::vector<AxisGroup> AxisGroups(const Call& call) {
  struct Axis {
    AxisGroup::Place place;
    int64_t length;
    int dim, from_end;
  };
  std::vector<Axis> axes;
  for (int axis = 0; axis < KW_MAX_RANK; ++axis) {
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const kw_tensor& tensor = call.inputs[i];
      if (!Present(tensor) || axis >= tensor.rank) continue;
      const int dim = DimAt(call.op->inputs[call.DeclaredInput(i)].shape, tensor.rank, axis);
      axes.push_back({{i, axis}, tensor.dims[axis], dim, tensor.rank - axis});
    }
  }

  std::vector<AxisGroup> groups;
  const auto add = [&](const Axis& first, auto belongs) {
    AxisGroup group{first.length, {}};
    for (const Axis& other : axes) {
      if (other.length == first.length && belongs(other)) group.places.push_back(other.place);
    }
    if (std::ranges::find(groups, group.places, &AxisGroup::places) == groups.end()) {
      groups.push_back(std::move(group));
    }
  };
  // Equal lengths may be equal by chance, so the narrow readings come first.
  for (const Axis& axis : axes) {
    add(axis, [&](const Axis& other) {
      return other.dim == axis.dim && (axis.dim >= 0 || other.place.axis == axis.place.axis);
    });
    add(axis, [&](const Axis& other) {
      return (axis.dim >= 0 && other.dim == axis.dim) ||
             (other.dim < 0 && other.from_end == axis.from_end) || other.place == axis.place;
    });
  }
  for (const Axis& axis : axes) add(axis, [](const Axis&) { return true; });
  return groups;
}

std::optional<Call> Resized(const Call& call, const AxisGroup& group, int64_t length,
                            const DTypes& dtypes) {
  std::map<size_t, Dims> shapes;
  for (const AxisGroup::Place& place : group.places) {
    shapes.try_emplace(place.input, Shape(call.inputs[place.input])).first->second[place.axis] =
        length;
  }
  Request request = call.ToRequest();
  for (const auto& [input, shape] : shapes) {
    const std::optional<kw_tensor> reshaped =
        Reshaped(call.inputs[input], call.inputs[input].dtype, shape);
    if (!reshaped) return std::nullopt;
    request.inputs[input] = *reshaped;
  }
  if (std::optional<Call> resized = BindAt(request, call.key(), dtypes)) return resized;

  // An attribute may repeat the length, as a target shape does.
  bool repeated = false;
  for (Argument& argument : request.arguments) {
    repeated |= std::ranges::count(argument.value.list, group.length) > 0;
    std::ranges::replace(argument.value.list, group.length, length);
  }
  return repeated ? BindAt(std::move(request), call.key(), dtypes) : std::nullopt;
}

std::optional<Call> WithoutFirstAxis(const Call& call, const DTypes& dtypes) {
  Request request = call.ToRequest();
  int rank = 0;
  for (const kw_tensor& tensor : request.inputs) rank = std::max(rank, tensor.rank);
  if (rank == 0) return std::nullopt;
  for (kw_tensor& tensor : request.inputs) {
    if (tensor.rank != rank) continue;
    const Result<kw_tensor> lower = MakeTensor(tensor.dtype, Shape(tensor).subspan(1));
    if (!lower) return std::nullopt;
    tensor = *lower;
  }
  return BindAt(std::move(request), call.key(), dtypes);
}

std::optional<Part> Part::Of(const Call& whole, const AxisGroup& group,
                             std::vector<int64_t> positions, const DTypes& dtypes) {
  const int64_t length = std::ssize(positions);
  std::optional<Call> call = Resized(whole, group, length, dtypes);
  if (!call || !SameAttributes(*call, whole)) return std::nullopt;
  Part part{*std::move(call), std::move(positions), {}, {}};
  for (size_t i = 0; i < whole.inputs.size(); ++i) {
    const auto axis = ChangedAxis(whole.inputs[i], part.call.inputs[i], group.length, length);
    if (!axis) return std::nullopt;
    part.input_axes.push_back(*axis);
  }
  for (size_t i = 0; i < whole.outputs.size(); ++i) {
    const auto axis = ChangedAxis(whole.outputs[i], part.call.outputs[i], group.length, length);
    if (!axis || (*axis < 0 && Present(whole.outputs[i]))) return std::nullopt;
    part.output_axes.push_back(*axis);
  }
  return part;
}

Result<std::vector<OwnedTensor>> Part::Inputs(const std::vector<OwnedTensor>& whole) const {
  return Gather(whole, input_axes, positions);
}

Result<std::vector<OwnedTensor>> Part::Outputs(const std::vector<OwnedTensor>& whole) const {
  return Gather(whole, output_axes, positions);
}

}  // namespace keyway::host
