#include "contract/view.h"

#include <algorithm>

#include "core/text.h"

namespace keyway::host {
namespace {

// The arguments of one view, each of which must be taken.
class ViewArguments {
 public:
  explicit ViewArguments(std::span<const Argument> arguments) : arguments_(arguments) {}

  Result<std::optional<int64_t>> Integer(std::string_view name) {
    const Value value = Take(name);
    if (value.type == Type::kUnset) return std::optional<int64_t>();
    if (value.type == Type::kInt) return std::optional(value.integer);
    return Fail(KW_INVALID_ARGUMENT, "{} must be an integer", name);
  }

  Result<Dims> List(std::string_view name) {
    const Value value = Take(name);
    if (value.type == Type::kInt) return Dims{value.integer};
    if (value.type != Type::kList)
      return Fail(KW_INVALID_ARGUMENT, "{} is required, as a list of integers", name);
    if (value.list.size() > KW_MAX_RANK)
      return Fail(KW_LIMIT, "{} is over the limit of {} axes", name, KW_MAX_RANK);
    return value.list;
  }

  Status CheckAllTaken() const {
    for (const Argument& argument : arguments_) {
      if (std::ranges::count(known_, argument.name) == 0)
        return Fail(KW_INVALID_ARGUMENT, "there is no attribute \"{}\"; it takes {}", argument.name,
                    known_.empty() ? "none" : Join(known_));
      if (std::ranges::count(arguments_, argument.name, &Argument::name) > 1)
        return Fail(KW_INVALID_ARGUMENT, "{} is given twice; give it once", argument.name);
    }
    return {};
  }

 private:
  Value Take(std::string_view name) {
    known_.emplace_back(name);
    const auto found = std::ranges::find(arguments_, name, &Argument::name);
    if (found == arguments_.end()) return {};
    return found->text ? Value::Enum(*found->text) : found->value;
  }

  std::span<const Argument> arguments_;
  std::vector<std::string> known_;
};

Result<View> BindReshape(ViewArguments& arguments, const kw_tensor& source) {
  const Dims asked = KW_TRY(arguments.List("shape"));
  Dims shape = asked;
  const int64_t count = Product(Shape(source));
  int64_t* const open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  KW_TRY(MakeTensor(KW_U8, shape));
  if (open != shape.end() && Product(shape) > 0) *open = count / Product(shape);
  if (Product(shape) != count)
    return Fail(KW_INVALID_ARGUMENT, "{} cannot hold the {} elements of {}", Format(asked), count,
                Format(Shape(source)));
  return View{View::Kind::kReshape, shape};
}

Result<View> Permutation(Dims axes, const kw_tensor& source) {
  const Dims asked = axes;
  Dims shape;
  for (int64_t& axis : axes) axis += axis < 0 ? source.rank : 0;
  if (!std::ranges::is_permutation(axes, AxesOf(source)))
    return Fail(KW_INVALID_ARGUMENT, "axes is {}, but must name each axis of {} once",
                Format(asked), Format(Shape(source)));
  for (const int64_t axis : axes) shape.push_back(source.dims[axis]);
  return View{View::Kind::kPermute, shape, axes};
}

Result<View> BindPermute(ViewArguments& arguments, const kw_tensor& source) {
  return Permutation(KW_TRY(arguments.List("axes")), source);
}

Result<View> BindTranspose(ViewArguments&, const kw_tensor& source) {
  if (source.rank < 2)
    return Fail(KW_INVALID_ARGUMENT, "{} has no two axes to swap", Format(Shape(source)));
  Dims axes = AxesOf(source);
  std::swap(axes[source.rank - 2], axes[source.rank - 1]);
  return Permutation(axes, source);
}

Result<View> BindSlice(ViewArguments& arguments, const kw_tensor& source) {
  const std::optional<int64_t> axis = KW_TRY(arguments.Integer("axis"));
  const std::optional<int64_t> start = KW_TRY(arguments.Integer("start"));
  const std::optional<int64_t> stop = KW_TRY(arguments.Integer("stop"));
  const int64_t step = KW_TRY(arguments.Integer("step")).value_or(1);
  if (!axis || *axis < -source.rank || *axis >= source.rank)
    return Fail(KW_INVALID_ARGUMENT, "axis must name an axis of {}", Format(Shape(source)));
  if (step == 0) return Fail(KW_INVALID_ARGUMENT, "step must not be 0");

  View view{View::Kind::kSlice, Shape(source)};
  view.axis = *axis + (*axis < 0 ? source.rank : 0);
  const int64_t length = source.dims[view.axis];
  const int64_t low = step > 0 ? 0 : -1, high = low + length;
  const auto bound = [&](std::optional<int64_t> given, int64_t otherwise) {
    return given ? std::clamp(*given + (*given < 0 ? length : 0), low, high) : otherwise;
  };
  const int64_t first = bound(start, step > 0 ? low : high);
  const int64_t distance = bound(stop, step > 0 ? high : low) - first;
  const bool any = step > 0 ? distance > 0 : distance < 0;
  const int64_t count = any ? (distance - (step > 0 ? 1 : -1)) / step + 1 : 0;
  view.shape[view.axis] = count;
  view.start = any ? first : 0;
  view.step = count > 1 ? step : 1;
  return view;
}

Result<View> BindBroadcast(ViewArguments& arguments, const kw_tensor& source) {
  const Dims shape = KW_TRY(arguments.List("shape"));
  const auto stretches = [](int64_t from, int64_t to) { return from == to || from == 1; };
  if (std::ssize(shape) < source.rank ||
      !std::ranges::equal(Shape(source), Ints(shape).last(source.rank), stretches))
    return Fail(KW_INVALID_ARGUMENT, "{} does not broadcast to {}", Format(Shape(source)),
                Format(shape));
  return View{View::Kind::kBroadcast, shape};
}

Result<View> BindStrided(ViewArguments& arguments, const kw_tensor&) {
  View view{View::Kind::kStrided, KW_TRY(arguments.List("shape"))};
  view.strides = KW_TRY(arguments.List("strides"));
  view.offset = KW_TRY(arguments.Integer("offset")).value_or(0);
  if (view.strides.size() != view.shape.size())
    return Fail(KW_INVALID_ARGUMENT, "the shape {} and the strides {} differ in length",
                Format(view.shape), Format(view.strides));
  return view;
}

struct ViewBinder {
  const char* name;
  Result<View> (*bind)(ViewArguments&, const kw_tensor&);
};
// In the order of View::Kind.
constexpr ViewBinder kViewBinders[] = {
    {"reshape", BindReshape},     {"permute", BindPermute}, {"slice", BindSlice},
    {"broadcast", BindBroadcast}, {"view", BindStrided},    {"transpose", BindTranspose},
};

// Deals each run of source axes that is dense within itself out to the axes of `result`, from the
// innermost on. False if an axis of the result would straddle two runs.
bool Restride(const kw_tensor& source, kw_tensor& result) {
  int next = source.rank;
  int64_t left = 1, stride = KW_BLOCK_BYTES(source.dtype);
  for (int axis = result.rank; axis-- > 0;) {
    const int64_t steps = Steps(result, axis);
    while (left % steps != 0) {
      if (--next < 0) return false;
      if (Steps(source, next) == 1) continue;
      if (left == 1) stride = source.strides[next];
      if (source.strides[next] != stride * left) return false;
      left *= Steps(source, next);
    }
    result.strides[axis] = stride;
    left /= steps;
    stride *= steps;
  }
  return true;
}

// Whether the view leaves each block of a block type whole, and along the last axis.
bool KeepsBlocks(const View& view, const kw_tensor& source) {
  const int64_t block = KW_BLOCK_LENGTH(source.dtype), last = source.rank - 1;
  if (block == 1) return true;
  if (view.kind == View::Kind::kPermute) return view.axes[last] == last;
  if (view.kind != View::Kind::kSlice || view.axis != last) return true;
  return view.step == 1 && view.start % block == 0;
}

}  // namespace

bool IsView(std::string_view name) {
  return std::ranges::count(kViewBinders, name, &ViewBinder::name) > 0;
}

const char* Name(View::Kind kind) { return kViewBinders[static_cast<size_t>(kind)].name; }

Result<View> BindView(std::string_view name, std::span<const Argument> arguments,
                      const kw_tensor& source) {
  ViewArguments taken(arguments);
  View view = KW_TRY(
      std::ranges::find(kViewBinders, name, &ViewBinder::name)->bind(taken, source).In(name));
  KW_TRY(taken.CheckAllTaken().In(name));
  return view;
}

std::vector<Argument> ArgumentsOf(const View& view) {
  const Argument shape{"shape", Value::List(view.shape)};
  switch (view.kind) {
    case View::Kind::kPermute: return {{"axes", Value::List(view.axes)}};
    case View::Kind::kStrided:
      return {shape, {"strides", Value::List(view.strides)}, {"offset", Value::Int(view.offset)}};
    case View::Kind::kSlice: {
      const int64_t stop = view.start + view.step * view.shape[view.axis];
      return {{"axis", Value::Int(view.axis)},
              {"start", Value::Int(view.start)},
              {"stop", stop < 0 ? Value() : Value::Int(stop)},
              {"step", Value::Int(view.step)}};
    }
    default: return {shape};
  }
}

Result<Viewed> Look(const View& view, const kw_tensor& source) {
  const char* const name = Name(view.kind);
  if (!KeepsBlocks(view, source))
    return Fail(KW_INVALID_ARGUMENT, "{}: it would split blocks of {} elements; dequantize first",
                name, KW_BLOCK_LENGTH(source.dtype));
  Viewed viewed{KW_TRY(MakeTensor(source.dtype, view.shape).In(name)), 0};
  kw_tensor& result = viewed.tensor;
  result.device = source.device;
  switch (view.kind) {
    case View::Kind::kReshape:
      if (ByteSize(source) == 0 || IsContiguous(source) || Restride(source, result)) break;
      return Fail(KW_DECLINED,
                  "reshape: {} with strides {} cannot be seen as {}; contiguize it first",
                  Format(Shape(source)), Format(Strides(source)), Format(view.shape));
    case View::Kind::kPermute:
      for (int axis = 0; axis < result.rank; ++axis)
        result.strides[axis] = source.strides[view.axes[axis]];
      break;
    case View::Kind::kSlice: {
      std::ranges::copy(Strides(source), result.strides);
      const int64_t block = view.axis + 1 == source.rank ? KW_BLOCK_LENGTH(source.dtype) : 1;
      viewed.offset = view.start / block * source.strides[view.axis];
      result.strides[view.axis] *= view.step;
      break;
    }
    case View::Kind::kBroadcast:
      for (int axis = 0, from = source.rank - result.rank; axis < result.rank; ++axis, ++from) {
        const bool kept = from >= 0 && source.dims[from] == result.dims[axis];
        result.strides[axis] = kept ? source.strides[from] : 0;
      }
      break;
    case View::Kind::kStrided: {
      std::ranges::copy(view.strides, result.strides);
      viewed.offset = view.offset;
      const int64_t alignment = Alignment(source.dtype);
      const auto odd = [&](int64_t bytes) { return bytes % alignment != 0; };
      if (odd(view.offset) || std::ranges::any_of(view.strides, odd))
        return Fail(KW_INVALID_ARGUMENT,
                    "view: strides and offset count bytes, and must be multiples of {}", alignment);
      KW_TRY(CheckGeometry(result).In(name));
    }
  }
  if (source.data != nullptr) result.data = static_cast<std::byte*>(source.data) + viewed.offset;
  return viewed;
}

}  // namespace keyway::host
