#include "evidence/case.h"

#include <algorithm>
#include <array>

#include "contract/call_text.h"
#include "contract/location.h"
#include "core/text.h"

namespace keyway::host {
namespace {

using Names = std::span<const std::string_view>;

constexpr std::array<std::string_view, 8> kFills = {"ordinary", "same_sign", "ties", "special",
                                                    "wide",     "large",     "tiny", "stray"};
constexpr std::array<std::string_view, kArrangementCount> kArrangements = {
    "dense",    "unit_axes", "padded",  "transposed", "rotated",
    "reversed", "backward",  "stepped", "broadcast",  "splat"};
constexpr std::array<std::string_view, 3> kEdges = {"back", "front", "offset"};
constexpr int kMostThreads = 64;

template <class Enum>
std::string_view NameIn(Names names, Enum value) {
  return names[static_cast<size_t>(value)];
}

template <class Enum>
Result<Enum> FindIn(Names names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  return Fail(KW_INVALID_ARGUMENT, "\"{}\" is not one of {}", name,
              Join(Collect(names, std::identity())));
}

Result<uint32_t> ReadCount(std::string_view text, uint32_t most) {
  const std::optional<uint32_t> count = ParseNumber<uint32_t>(text);
  if (count && *count <= most) return *count;
  return Fail(KW_INVALID_ARGUMENT, "\"{}\" is not an integer from 0 to {}", text, most);
}

Status ReadWord(std::string_view word, Case& test) {
  const std::string_view name = word.substr(0, word.find('='));
  const std::string_view value = word.substr(std::min(word.size(), name.size() + 1));
  if (name == "fill") {
    test.fill = KW_TRY(FindIn<Fill>(kFills, value));
  } else if (name == "edge") {
    test.edge = KW_TRY(FindIn<Edge>(kEdges, value));
  } else if (name == "layouts") {
    for (const std::string_view item : Split(value, ",")) {
      test.arrangements.push_back(KW_TRY(FindIn<Arrangement>(kArrangements, item)));
    }
  } else if (name == "threads") {
    test.threads = value == "pool" ? 0 : static_cast<int>(KW_TRY(ReadCount(value, kMostThreads)));
  } else if (name == "in_place") {
    const std::vector<std::string> inputs = Collect(test.call.op->inputs, &Input::name);
    const std::vector<std::string_view> names(inputs.begin(), inputs.end());
    test.in_place = KW_TRY(FindIn<int>(names, value));
  } else if (name == "seed") {
    test.seed = KW_TRY(ReadCount(value, UINT32_MAX));
  } else if (name == "device") {
    test.device = static_cast<int32_t>(KW_TRY(ReadCount(value, UINT16_MAX)));
  } else if (word == "roomy") {
    test.roomy = true;
  } else {
    return Fail(
        KW_INVALID_ARGUMENT,
        "a case has only @layouts, @fill, @edge, @threads, @in_place, @roomy, @seed and @device");
  }
  return {};
}

// Lays the axes out in `order`, outermost first, with a gap after each but the innermost.
void SetPaddedStrides(kw_tensor& tensor, const Dims& order) {
  int64_t stride = KW_BLOCK_BYTES(tensor.dtype);
  for (size_t i = order.size(); i-- > 0;) {
    const int axis = static_cast<int>(order[i]);
    tensor.strides[axis] = stride;
    stride = stride * Steps(tensor, axis) + 3 * KW_BLOCK_BYTES(tensor.dtype);
  }
}

// `tensor` is dense, and has an axis.
void Rearrange(kw_tensor& tensor, Arrangement arrangement) {
  const int last = tensor.rank - 1;
  const std::span strides(tensor.strides, tensor.rank);
  Dims order = AxesOf(tensor);
  switch (arrangement) {
    case Arrangement::kDense: break;
    case Arrangement::kUnitAxes:
      for (int axis = 0; axis <= last; ++axis) {
        if (Steps(tensor, axis) == 1) strides[axis] = (axis % 2) * 7 * KW_BLOCK_BYTES(tensor.dtype);
      }
      break;
    case Arrangement::kTransposed:
      if (last > 0) std::swap(order[last - 1], order[last]);
      [[fallthrough]];
    case Arrangement::kPadded: SetPaddedStrides(tensor, order); break;
    case Arrangement::kRotated:
      if (last > 0) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
      SetDenseStrides(tensor, order);
      break;
    case Arrangement::kReversed:
      for (int64_t& stride : strides.first(last)) stride = -stride;
      break;
    case Arrangement::kBackward: strides[last] = -strides[last]; break;
    case Arrangement::kStepped:
      for (int64_t& stride : strides) stride *= 2;
      break;
    case Arrangement::kBroadcast: {
      const auto axis = std::ranges::find_if(order, [&](int64_t i) { return tensor.dims[i] > 1; });
      if (axis != order.end()) strides[*axis] = 0;
      break;
    }
    case Arrangement::kSplat: strides[last] = 0; break;
  }
}

// Whether an operand may have that geometry, as may an output that shares its memory.
bool Takes(const Case& test, const Claim& claim, size_t operand, const kw_tensor& tensor) {
  const Call& call = test.call;
  bool distinct =
      operand >= call.inputs.size() || call.op->inputs[call.DeclaredInput(operand)].values.distinct;
  for (size_t output = 0; output < call.outputs.size(); ++output) {
    if (SharedInput(test, output) != static_cast<int>(operand)) continue;
    if (!HasLayout(tensor, claim.outputs[output].layout)) return false;
    distinct = true;
  }
  return HasLayout(tensor, ClaimFor(claim, call, operand).layout) &&
         !(distinct && MayOverlapItself(tensor));
}

kw_tensor Dense(const Case& test, const Claim& claim, size_t operand) {
  const kw_tensor& tensor = test.call.operand(operand);
  if (!Present(tensor)) return tensor;
  const kw_tensor dense = InLayout(tensor, ClaimFor(claim, test.call, operand).layout);
  // A strided input may share its memory with an output that needs channels last.
  return Takes(test, claim, operand, dense) ? dense : InLayout(tensor, claim.outputs[0].layout);
}

}  // namespace

std::string Format(const Case& test, const DTypes& dtypes) {
  std::string text = FormatCall(test.call, dtypes);
  std::span<const Arrangement> shown = test.arrangements;
  while (!shown.empty() && shown.back() == Arrangement::kDense)
    shown = shown.first(shown.size() - 1);
  if (!shown.empty()) {
    const auto name = [](Arrangement arrangement) { return NameIn(kArrangements, arrangement); };
    text += " @layouts=" + Join(Collect(shown, name), ",");
  }
  if (test.fill != Fill::kOrdinary) text += fmt::format(" @fill={}", NameIn(kFills, test.fill));
  if (test.edge != Edge::kBack) text += fmt::format(" @edge={}", NameIn(kEdges, test.edge));
  if (test.threads == 0) text += " @threads=pool";
  if (test.threads > 1) text += fmt::format(" @threads={}", test.threads);
  if (test.in_place >= 0) text += " @in_place=" + test.call.op->inputs[test.in_place].name;
  if (test.roomy) text += " @roomy";
  if (test.seed != 0) text += fmt::format(" @seed={}", test.seed);
  if (test.device != 0) text += fmt::format(" @device={}", test.device);
  return text;
}

Result<Case> ParseCase(const Op& op, std::string_view text, const DTypes& dtypes) {
  const size_t words = std::min(text.find('@'), text.size());
  Case test{MovedTo(KW_TRY(ParseCall(op, text.substr(0, words), dtypes)), {})};
  for (const std::string_view word : Split(text.substr(words), "@")) {
    KW_TRY(ReadWord(word, test).In(fmt::format("@{}", word)));
  }
  return test;
}

const Claim::Operand& ClaimFor(const Claim& claim, const Call& call, size_t operand) {
  return operand < call.inputs.size() ? claim.inputs[call.DeclaredInput(operand)]
                                      : claim.outputs[operand - call.inputs.size()];
}

int SharedInput(const Case& test, size_t output) {
  const int updated = test.call.op->outputs[output].updates;
  if (updated >= 0 || output > 0 || test.in_place < 0) return updated;
  const kw_tensor& from = test.call.inputs[test.in_place];
  const kw_tensor& to = test.call.outputs[0];
  return from.dtype == to.dtype && std::ranges::equal(Shape(from), Shape(to)) ? test.in_place : -1;
}

std::optional<kw_tensor> Arranged(const Case& test, const Claim& claim, size_t operand,
                                  Arrangement arrangement) {
  const kw_tensor dense = Dense(test, claim, operand);
  const size_t inputs = test.call.inputs.size();
  if (ByteSize(dense) == 0 || dense.rank == 0) return std::nullopt;
  if (operand >= inputs && SharedInput(test, operand - inputs) >= 0) return std::nullopt;
  kw_tensor tensor = dense;
  Rearrange(tensor, arrangement);
  bool differs = false;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const bool counts = Steps(tensor, axis) > 1 || arrangement == Arrangement::kUnitAxes;
    differs |= counts && tensor.strides[axis] != dense.strides[axis];
  }
  if (!differs || !Takes(test, claim, operand, tensor)) return std::nullopt;
  return tensor;
}

Call ArrangedCall(const Case& test, const Claim& claim) {
  const auto geometry = [&](size_t operand) {
    const auto arranged = Arranged(test, claim, operand, test.arrangement(operand));
    return arranged ? *arranged : Dense(test, claim, operand);
  };
  Call call = test.call;
  for (size_t i = 0; i < call.inputs.size(); ++i) call.inputs[i] = geometry(i);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const int shared = Present(call.outputs[i]) ? SharedInput(test, i) : -1;
    call.outputs[i] = shared >= 0 ? call.inputs[shared] : geometry(call.inputs.size() + i);
  }
  return call;
}

}  // namespace keyway::host
