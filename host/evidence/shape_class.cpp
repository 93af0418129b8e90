#include "evidence/shape_class.h"

#include <cmath>
#include <limits>

#include "contract/layout.h"
#include "contract/location.h"

namespace keyway::host {
namespace {

constexpr int64_t kVector = 16;

char Letter(const kw_tensor& tensor, bool constant) {
  constexpr std::pair<Layout, const char*> kLetters[] = {{Layout::kContiguous, "cC"},
                                                         {Layout::kInnerContiguous, "rR"},
                                                         {Layout::kChannelsLast, "lL"},
                                                         {Layout::kMatrix, "tT"}};
  if (!Present(tensor)) return '-';
  for (const auto& [layout, letters] : kLetters) {
    if (HasLayout(tensor, layout)) return letters[constant];
  }
  return constant ? 'S' : 's';
}

}  // namespace

ShapeClass ShapeClass::Of(const Call& call) {
  ShapeClass result;
  // The first tensor of a variadic input stands for all. Their number shows in the outputs.
  for (size_t i = 0; i < call.op->inputs.size(); ++i) {
    const kw_tensor& tensor = call.inputs[i];
    result.layouts += Letter(tensor, call.IsConstant(i));
    const auto& entries = call.op->inputs[i].shape.entries;
    Ints left = Shape(tensor);
    if (!Present(tensor)) continue;
    // A "..." counts as one axis, so calls of different ranks can be neighbours.
    for (const ShapePattern::Entry& entry : entries) {
      const size_t axes =
          entry.kind == ShapePattern::Entry::kRest ? tensor.rank + 1 - entries.size() : 1;
      result.lengths.push_back(Product(left.first(axes)));
      left = left.subspan(axes);
    }
    if (entries.empty()) result.lengths.push_back(Product(left));
  }
  for (const kw_tensor& output : call.outputs) result.lengths.push_back(Product(Shape(output)));
  if (!IsCpu(DeviceOf(call))) result.layouts += '@';
  return result;
}

double ShapeClass::DistanceTo(const ShapeClass& other) const {
  if (layouts != other.layouts || lengths.size() != other.lengths.size()) {
    return std::numeric_limits<double>::infinity();
  }
  double squares = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    const auto log = [](int64_t length) {
      return std::log2(std::max(static_cast<double>(length), 0.5));
    };
    squares += std::pow(log(lengths[i]) - log(other.lengths[i]), 2);
    // A short length that ends in part of a vector can cost as much as one twice as long.
    const auto ragged = [](int64_t length) { return length % kVector != 0; };
    const bool is_short = std::min(lengths[i], other.lengths[i]) < 32 * kVector;
    if (is_short && ragged(lengths[i]) != ragged(other.lengths[i])) squares += 1;
  }
  return std::sqrt(squares);
}

}  // namespace keyway::host
