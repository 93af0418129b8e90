#include "contract/suggest.h"

#include <algorithm>
#include <cmath>

namespace keyway::host {
namespace {

// Integers that rules often turn on, nearest to `given` first: its neighbours, small ones, and
// dims.
std::vector<int64_t> IntegersNear(int64_t given, const Call& call) {
  constexpr int64_t kReach = 8;
  std::vector<int64_t> near;
  for (int64_t step = -kReach; step <= kReach; ++step) {
    near.push_back(step);
    near.push_back(std::clamp(given, INT64_MIN + kReach, INT64_MAX - kReach) + step);
  }
  for (const kw_tensor& input : call.inputs)
    near.insert(near.end(), input.dims, input.dims + input.rank);
  std::ranges::sort(near);
  near.erase(std::unique(near.begin(), near.end()), near.end());
  std::ranges::stable_sort(near, {}, [&](int64_t i) {
    return std::fabs(static_cast<double>(i) - static_cast<double>(given));
  });
  return near;
}

std::vector<Value> ValuesNear(const Value& given, const Call& call) {
  std::vector<Value> near;
  if (given.type == Type::kInt) {
    for (const int64_t i : IntegersNear(given.integer, call)) near.push_back(Value::Int(i));
  } else if (given.type == Type::kReal) {
    for (const Value& other : call.attributes) {
      if (other.type == Type::kReal) near.push_back(other);
    }
    for (const double real : {0.0, 1.0, -given.real}) near.push_back(Value::Real(real));
    std::erase_if(near, [](const Value& value) { return std::isnan(value.real); });
    if (std::isfinite(given.real))
      std::ranges::stable_sort(
          near, {}, [&](const Value& value) { return std::fabs(value.real - given.real); });
  }
  // Last first, since a list that repeats itself goes wrong at the end.
  for (size_t i = given.list.size(); i-- > 0;) {
    for (const int64_t element : IntegersNear(given.list[i], call)) {
      near.push_back(given);
      near.back().list[i] = element;
    }
  }
  if (!given.list.empty())
    near.push_back(Value::List(Ints(given.list).first(given.list.size() - 1)));
  if (!given.list.empty() && given.list.size() < Dims::kCapacity) {
    near.push_back(given);
    near.back().list.push_back(given.list[given.list.size() - 1]);
  }
  return near;
}

std::string ChangeAnAttribute(const Request& request, const Call& call, const DTypes& dtypes) {
  for (size_t i = 0; i < call.attributes.size(); ++i) {
    const std::string& name = call.op->attributes[i].name;
    Request changed = request;
    const auto argument = std::ranges::find(changed.arguments, name, &Argument::name);
    if (argument == changed.arguments.end()) continue;
    for (const Value& value : ValuesNear(call.attributes[i], call)) {
      *argument = {name, value};
      if (BindQuietly(changed, dtypes)) return fmt::format("{}={}", name, Format(value));
    }
  }
  return {};
}

std::string ChangeAShape(const Request& request, const Call& call, const DTypes& dtypes) {
  for (size_t i = request.inputs.size(); i-- > 0;) {
    if (!Present(request.inputs[i])) continue;
    Request changed = request;
    for (const Value& shape : ValuesNear(Value::List(Shape(request.inputs[i])), call)) {
      Result<kw_tensor> tensor = MakeTensor(request.inputs[i].dtype, shape.list);
      if (!tensor || ByteSize(*tensor) == 0) continue;
      tensor->device = request.inputs[i].device;
      changed.inputs[i] = *tensor;
      if (BindQuietly(changed, dtypes))
        return fmt::format("{} of shape {}", call.op->inputs[call.DeclaredInput(i)].name,
                           Format(shape));
    }
  }
  return {};
}

}  // namespace

std::string SuggestValidCall(const Request& request, const Call& call, const DTypes& dtypes) {
  // The search binds hundreds of calls for each input.
  constexpr size_t kMostInputs = 16;
  if (request.inputs.size() > kMostInputs) return {};
  std::string change = ChangeAnAttribute(request, call, dtypes);
  if (change.empty()) change = ChangeAShape(request, call, dtypes);
  return change.empty() ? change : "; the nearest valid choice is " + change;
}

}  // namespace keyway::host
