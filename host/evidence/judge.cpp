#include "evidence/judge.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "evidence/effort.h"
#include "evidence/formats.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::host {
namespace {

using Scale = Tolerance::Scale;

// Tensors here are contiguous, and an "element" of a block type is a block.
const std::byte* At(const kw_tensor& tensor, int64_t i) {
  return static_cast<const std::byte*>(tensor.data) + i * KW_BLOCK_BYTES(tensor.dtype);
}
double ValueAt(const kw_tensor& tensor, int64_t i) { return kw::Load(tensor.dtype, At(tensor, i)); }
int64_t CountOf(const kw_tensor& tensor) { return ByteSize(tensor) / KW_BLOCK_BYTES(tensor.dtype); }

bool SameBits(const kw_tensor& a, const kw_tensor& b, int64_t i) {
  return std::memcmp(At(a, i), At(b, i), KW_BLOCK_BYTES(a.dtype)) == 0;
}

bool Identical(const kw_tensor& a, const kw_tensor& b) {
  return ByteSize(a) == 0 || (a.dtype == b.dtype && std::memcmp(a.data, b.data, ByteSize(a)) == 0);
}

std::string Show(const kw_tensor& tensor, int64_t i) {
  if (kw::IsBlock(tensor.dtype)) {
    std::string hex;
    for (const std::byte byte : std::span(At(tensor, i), KW_BLOCK_BYTES(tensor.dtype))) {
      hex += fmt::format("{:02x}", static_cast<int>(byte));
    }
    return hex;
  }
  if (tensor.dtype == KW_F64) return fmt::format("{}", ValueAt(tensor, i));
  if (kw::IsFloat(tensor.dtype)) return fmt::format("{:.9g}", ValueAt(tensor, i));
  return std::to_string(
      kw::LoadInteger(tensor.dtype == KW_BOOL ? KW_U8 : tensor.dtype, At(tensor, i)));
}

// "y[2,5]"
std::string Position(std::string_view name, const kw_tensor& tensor, int64_t i) {
  Dims index = Shape(tensor);
  i *= KW_BLOCK_LENGTH(tensor.dtype);
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    index[axis] = i % tensor.dims[axis];
    i /= tensor.dims[axis];
  }
  return fmt::format("{}{}", name, Format(index));
}

// How far NaN and infinity must agree. Once an input holds one, which of the two a sound kernel
// gives can depend on the order of its arithmetic, and so can whether a masked term spreads it.
enum class NonFinite : uint8_t { kMustMatch, kEitherKind, kIgnored };

NonFinite NonFiniteRule(const Call& call, Fill fill, Scale scale) {
  if (fill != Fill::kSpecial || scale == Scale::kExact) return NonFinite::kMustMatch;
  const std::string& kind = call.op->kernel_class;
  if (kind == "convolution" || kind == "attention" || kind == "scan") return NonFinite::kIgnored;
  const bool one_input = std::ranges::count_if(call.inputs, kw::IsFloat, &kw_tensor::dtype) == 1;
  const bool plain = scale == Scale::kAbsolute || (one_input && kind == "elementwise");
  return plain ? NonFinite::kMustMatch : NonFinite::kEitherKind;
}

// The bound on the error of one float output.
class Bound {
 public:
  Bound(const Call& call, const Claim& claim, Fill fill, size_t output, const Expected& expected)
      : tolerance_(call.op->outputs[output].tolerance),
        dtype_(call.outputs[output].dtype),
        format_(FloatFormatOf(dtype_)),
        values_(expected.values[output].view),
        non_finite_(NonFiniteRule(call, fill, tolerance_.scale)),
        flushes_(claim.flushes_subnormals) {
    if (tolerance_.scale == Scale::kExact) return;
    const FloatFormat working = FloatFormatOf(dtype_ == KW_F64 ? KW_F64 : KW_F32);
    epsilon_ = working.epsilon * EvalOr(tolerance_.growth, call, 1);
    // Below the normal range, errors are no longer relative.
    floor_ = std::max(EvalOr(tolerance_.floor, call, 0), working.smallest_normal);
    // An output with a tolerance of its own is held to its cap for the kernel's tier.
    const bool own = tolerance_.caps != call.op->tolerance.caps;
    claimed_ = own ? tolerance_.cap(claim.tier()) : claim.epsilons;
    slack_ = claimed_ * epsilon_;
    if (dtype_ == KW_F64) slack_ += (expected.epsilons + ReferenceDrift(call)) * epsilon_;

    if (tolerance_.scale == Scale::kAbsolute) magnitudes_ = &expected.magnitudes[output].view;
    if (tolerance_.scale == Scale::kRowMax || tolerance_.scale == Scale::kTensorMax)
      FindRowMaxima();
  }

  bool Admits(int64_t i, double actual) const {
    const double exact = ValueAt(values_, i);
    if (actual == exact || (std::isnan(actual) && std::isnan(exact))) return true;
    if (!std::isfinite(actual) || !std::isfinite(exact)) {
      if (non_finite_ == NonFinite::kIgnored) return true;
      if (non_finite_ == NonFinite::kEitherKind && !std::isfinite(actual) && !std::isfinite(exact))
        return true;
      if (std::isnan(actual) || std::isnan(exact)) return false;
    }
    if (flushes_ && actual == 0 && std::abs(exact) < format_.smallest_normal) return true;
    if (tolerance_.scale == Scale::kExact) return actual == Rounded(exact);

    const double slack = slack_ * ScaleAt(i, exact);
    // A reference with no f64 key has rounded its result too.
    const double roundings = values_.dtype == KW_F64 ? 1 : 2;
    if (std::isfinite(exact) && std::abs(actual - exact) <= slack + roundings * HalfUlp(exact))
      return true;
    // What is left is the edge of the dtype's range, where a small error decides an overflow.
    if (std::isinf(exact) && values_.dtype != dtype_) return actual == Rounded(exact);
    if (std::isinf(exact)) return actual * std::copysign(1 + slack_, exact) >= format_.largest;
    return Rounded(exact - slack) <= actual && actual <= Rounded(exact + slack);
  }

  // ", an error of 200 epsilons where the kernel claims 2"
  std::string Excess(int64_t i, double actual) const {
    const double exact = ValueAt(values_, i);
    const double error =
        (std::abs(actual - exact) - HalfUlp(exact)) / (epsilon_ * ScaleAt(i, exact));
    if (!std::isfinite(error)) return {};
    return fmt::format(", an error of {:.3g} epsilons where the kernel claims {}", error, claimed_);
  }

 private:
  // A plain f64 sum of n terms drifts by about sqrt(n) epsilons, which only an f64 kernel can see.
  static double ReferenceDrift(const Call& call) {
    int64_t longest = 1;
    for (const kw_tensor& x : call.inputs) {
      for (const int64_t length : Shape(x)) longest = std::max(longest, length);
    }
    const double results = static_cast<double>(std::max<int64_t>(kw_numel(&call.outputs[0]), 1));
    const double terms = EvalOr(call.op->flops, call, 0) / results;
    const bool elementwise = call.op->kernel_class == "elementwise";
    return elementwise ? 1 : std::sqrt(std::max(terms, static_cast<double>(longest)));
  }

  void FindRowMaxima() {
    const bool rows = tolerance_.scale == Scale::kRowMax && values_.rank > 0;
    row_length_ = rows ? values_.dims[values_.rank - 1] : CountOf(values_);
    row_maxima_.resize(CountOf(values_) / row_length_);
    int64_t i = 0;
    for (double& largest : row_maxima_) {
      for (const int64_t end = i + row_length_; i < end; ++i) {
        const double size = std::abs(ValueAt(values_, i));
        if (std::isfinite(size)) largest = std::max(largest, size);
      }
    }
  }

  double ScaleAt(int64_t i, double exact) const {
    double scale = std::max(floor_, std::abs(exact));
    if (magnitudes_ != nullptr) scale = std::fmax(scale, std::abs(ValueAt(*magnitudes_, i)));
    return row_maxima_.empty() ? scale : std::max(scale, row_maxima_[i / row_length_]);
  }

  double HalfUlp(double value) const {
    constexpr uint64_t kExponent = uint64_t{0x7FF} << 52;
    const auto power = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & kExponent);
    return std::max(power, format_.smallest_normal) * format_.epsilon / 2;
  }

  double Rounded(double value) const {
    std::array<std::byte, sizeof(double)> stored{};
    kw::Store(dtype_, stored.data(), value);
    return kw::Load(dtype_, stored.data());
  }

  const Tolerance& tolerance_;
  kw_dtype dtype_;
  FloatFormat format_;
  const kw_tensor& values_;
  NonFinite non_finite_;
  bool flushes_;
  double epsilon_ = 0, claimed_ = 0, slack_ = 0, floor_ = 0;
  const kw_tensor* magnitudes_ = nullptr;
  std::vector<double> row_maxima_;
  int64_t row_length_ = 1;
};

// ", for x = 2" where an output element has a place in each input.
std::string InputsAt(const Call& call, const Operands& inputs, const kw_tensor& output, int64_t i) {
  std::string text;
  for (size_t input = 0; input < inputs.size() && call.op->kernel_class == "elementwise"; ++input) {
    const kw_tensor& x = inputs[input].view;
    if (!Present(x) || kw::IsBlock(x.dtype) || !std::ranges::equal(Shape(x), Shape(output)))
      continue;
    text += fmt::format("{} {} = {}", text.empty() ? " for" : ",",
                        call.op->inputs[call.DeclaredInput(input)].name, Show(x, i));
  }
  return text;
}

bool IsPoison(const kw_tensor& tensor, int64_t i) {
  const std::span bytes(At(tensor, i), KW_BLOCK_BYTES(tensor.dtype));
  return std::ranges::count(bytes, std::byte{PoisonByte(tensor.dtype)}) == std::ssize(bytes);
}

}  // namespace

std::optional<std::string> Judge(const Call& call, const Claim& claim, Fill fill,
                                 const Operands& inputs, const Expected& expected,
                                 const Operands& actual) {
  for (size_t output = 0; output < actual.size(); ++output) {
    const kw_tensor &got = actual[output].view, &want = expected.values[output].view;
    if (Identical(got, want) || call.op->outputs[output].tolerance.scale == Scale::kDecoded)
      continue;
    std::optional<Bound> bound;
    if (kw::IsFloat(got.dtype)) bound.emplace(call, claim, fill, output, expected);
    const auto right = [&](int64_t i) {
      if (bound) return bound->Admits(i, ValueAt(got, i));
      // A true that was neither 0 nor 1 in an input may be moved, or made 1.
      const bool loose = got.dtype == KW_BOOL && fill == Fill::kSpecial && !IsPoison(got, i);
      return loose ? ValueAt(got, i) == ValueAt(want, i) : SameBits(got, want, i);
    };

    const int64_t count = CountOf(got);
    int64_t first = 0, wrong = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (!right(i) && wrong++ == 0) first = i;
    }
    if (wrong == 0) continue;
    const bool poison = IsPoison(got, first);
    return fmt::format(
        "wrong result: {} is {}{}, expected {}{}{} ({} of {} elements wrong)",
        Position(call.op->outputs[output].name, got, first), Show(got, first),
        poison ? " (unwritten, or made from memory that is not the kernel's to read)" : "",
        Show(want, first), InputsAt(call, inputs, got, first),
        bound ? bound->Excess(first, ValueAt(got, first)) : "", wrong, count);
  }
  return std::nullopt;
}

std::optional<std::string> FirstDifference(std::string_view name, const kw_tensor& first,
                                           const kw_tensor& second) {
  if (Identical(first, second)) return std::nullopt;
  for (int64_t i = 0; i < CountOf(first); ++i) {
    if (SameBits(first, second, i)) continue;
    if (kw::IsFloat(first.dtype) && std::isnan(ValueAt(first, i)) && std::isnan(ValueAt(second, i)))
      continue;
    return fmt::format("{} is {} and then {}", Position(name, first, i), Show(first, i),
                       Show(second, i));
  }
  return std::nullopt;
}

}  // namespace keyway::host
