#include "evidence/inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <unordered_set>

#include "evidence/effort.h"
#include "evidence/formats.h"
#include "evidence/random.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::host {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// What a contract lets one input hold, for one call.
struct Domain {
  Domain(const Call& call, size_t input)
      : dtype(call.inputs[input].dtype),
        values(call.op->inputs[call.DeclaredInput(input)].values),
        min(EvalOr(values.min, call, -kInfinity)),
        max(EvalOr(values.max, call, kInfinity)),
        also(EvalOr(values.also, call, kNan)),
        integers(IntegerRangeOf(dtype)) {
    // Beyond 2^53 a bound is as good as none.
    const auto whole = [](double bound) {
      return static_cast<int64_t>(std::clamp(bound, -0x1p53, 0x1p53));
    };
    if (values.min) integers.min = std::max(integers.min, whole(std::ceil(min)));
    if (values.max) integers.max = std::min(integers.max, whole(std::floor(max)));
  }

  bool bounded() const { return values.min || values.max; }
  bool Holds(int64_t count) const {
    if (count == 0 || kw::IsBlock(dtype)) return true;
    if (kw::IsFloat(dtype)) return min <= max;
    const double choices =
        static_cast<double>(integers.max) - static_cast<double>(integers.min) + 1;
    return choices >= static_cast<double>(values.distinct ? count : 1);
  }

  kw_dtype dtype;
  const Input::Values& values;
  double min, max, also;
  IntegerRange integers;
};

// Draws the elements of one input.
class Filler {
 public:
  Filler(const Domain& domain, const Claim& claim, Fill fill, int64_t count, Random& random)
      : domain_(domain),
        format_(FloatFormatOf(domain.dtype)),
        fill_(fill),
        random_(random),
        non_finite_(!claim.needs_finite_inputs && !domain.values.finite && !domain.bounded()),
        subnormal_(!claim.flushes_subnormals),
        // One NaN spoils a whole sum, so where elements meet, most sums should have none.
        special_share_(claim.op->kernel_class == "elementwise" ||
                               claim.op->kernel_class == "movement"
                           ? 0.4
                           : std::min(0.3, 2.0 / static_cast<double>(count))) {}

  void Write(std::byte* place) {
    if (kw::IsFloat(domain_.dtype)) return WriteFloat(place);
    if (domain_.dtype == KW_BOOL && fill_ == Fill::kSpecial && !domain_.bounded()) {
      *place = static_cast<std::byte>(random_.Pick(std::array{0, 0, 0, 1, 2, 0x80, 0xFF}));
      return;
    }
    kw::StoreInteger(domain_.dtype, place, Integer());
  }

  // A value beyond all that Write() gives, if the domain leaves room for one.
  void WriteOutlier(std::byte* place) {
    if (!kw::IsFloat(domain_.dtype) || domain_.bounded() || fill_ != Fill::kOrdinary) return;
    kw::Store(domain_.dtype, place, 4.5 * random_.Sign());
  }

 private:
  bool TakesAlso() { return !std::isnan(domain_.also) && random_.Chance(0.15); }

  int64_t Integer() {
    const auto [min, max] = domain_.integers;
    const IntegerRange range = IntegerRangeOf(domain_.dtype);
    if (TakesAlso() && domain_.also >= static_cast<double>(range.min) &&
        domain_.also < static_cast<double>(range.max)) {
      return static_cast<int64_t>(domain_.also);
    }
    const bool closed = domain_.values.min && domain_.values.max;
    if (fill_ == Fill::kSpecial && (closed || !domain_.bounded()) && random_.Chance(0.4)) {
      return random_.Chance(0.5) ? min : max;
    }
    if (closed || domain_.dtype == KW_BOOL) return random_.Between(min, max);
    // Every number of bits is as likely as any other.
    const int bits = fill_ == Fill::kTies ? 2
                     : domain_.bounded()  ? 10
                                          : 8 * KW_BLOCK_BYTES(domain_.dtype);
    const auto size =
        static_cast<int64_t>(random_.Bits() >> (64 - random_.Between(1, std::min(bits, 63))));
    if (domain_.values.min) return std::min(min + size, max);
    if (domain_.values.max) return std::max(max - size, min);
    return std::clamp(min < 0 && random_.Chance(0.5) ? -size : size, min, max);
  }

  double Ordinary() {
    if (domain_.values.min && domain_.values.max) return random_.Uniform(domain_.min, domain_.max);
    const double value = random_.Uniform(-2, 2) + random_.Uniform(-2, 2);
    if (domain_.values.min) return domain_.min + std::abs(value);
    return domain_.values.max ? domain_.max - std::abs(value) : value;
  }

  double Special() {
    if (non_finite_ && random_.Chance(0.6))
      return random_.Pick(std::array{kNan, kInfinity, -kInfinity});
    return random_.Pick(std::array{0.0, -0.0, 1.0, -1.0});
  }

  double Wide() {
    const double least = subnormal_ ? format_.smallest() : format_.smallest_normal;
    if (random_.Chance(0.1)) {
      return random_.Pick(std::array{least, 3 * least, format_.smallest_normal, format_.largest});
    }
    // Half are where functions saturate, and where integers end.
    const bool middle = random_.Chance(0.5);
    return std::exp2(middle ? random_.Uniform(-8, random_.Chance(0.7) ? 10 : 34)
                            : random_.Uniform(std::log2(least), std::log2(format_.largest)));
  }

  double Float() {
    switch (fill_) {
      case Fill::kSameSign:
        return domain_.bounded() ? std::abs(Ordinary()) : random_.Uniform(0.5, 1.5);
      case Fill::kTies: return std::round(2 * Ordinary()) / 2;
      case Fill::kSpecial: return random_.Chance(special_share_) ? Special() : Ordinary();
      case Fill::kWide: return random_.Sign() * std::min(Wide(), format_.largest);
      case Fill::kLarge: return 64 * Ordinary();
      case Fill::kTiny: return random_.Uniform(-1, 1) * format_.smallest_normal;
      default: return Ordinary();
    }
  }

  void WriteFloat(std::byte* place) {
    if (TakesAlso()) return kw::Store(domain_.dtype, place, domain_.also);
    kw::Store(domain_.dtype, place, Float());
    if (!domain_.bounded() && subnormal_) return;
    // Rounding may carry a value over a bound, so it is the stored one that counts.
    for (int tries = 0; tries < 16; ++tries) {
      const double value = kw::Load(domain_.dtype, place);
      const bool flushed = !subnormal_ && value != 0 && std::abs(value) < format_.smallest_normal;
      if (!(value < domain_.min || value > domain_.max || flushed)) return;
      kw::Store(domain_.dtype, place, Ordinary());
    }
  }

  const Domain& domain_;
  FloatFormat format_;
  Fill fill_;
  Random& random_;
  bool non_finite_, subnormal_;
  double special_share_;
};

// Floyd's algorithm, and then a shuffle.
void FillDistinct(const Domain& domain, std::byte* data, int64_t count, Random& random) {
  const int64_t first = domain.values.min ? domain.integers.min
                                          : std::min<int64_t>(0, domain.integers.max - count + 1);
  const int64_t last =
      domain.values.max ? domain.integers.max : std::min(first + 2 * count, domain.integers.max);
  std::unordered_set<int64_t> taken;
  std::vector<int64_t> values;
  for (int64_t top = last - count + 1; top <= last; ++top) {
    const int64_t drawn = random.Between(first, top);
    values.push_back(taken.contains(drawn) ? top : drawn);
    taken.insert(values.back());
  }
  random.Shuffle(values);
  for (const int64_t value : values) {
    kw::Store(domain.dtype, data, static_cast<double>(value));
    data += KW_BLOCK_BYTES(domain.dtype);
  }
}

// Fills the elements after the first `pool` with random picks among those.
template <class Word>
void Resample(std::byte* data, int64_t pool, int64_t count, Random& random) {
  auto* words = reinterpret_cast<Word*>(data);
  for (int64_t i = pool; i < count; ++i) words[i] = words[random.Bits() & (pool - 1)];
}

void FillTensor(const kw_tensor& tensor, const Domain& domain, const Claim& claim, Fill fill,
                Random& random) {
  // Drawing costs ten times what picking does.
  constexpr int64_t kPool = 2048;
  auto* data = static_cast<std::byte*>(tensor.data);
  const int64_t count = kw_numel(&tensor), size = KW_BLOCK_BYTES(tensor.dtype);
  if (kw::IsBlock(tensor.dtype)) {
    std::generate_n(data, ByteSize(tensor), [&] { return static_cast<std::byte>(random.Bits()); });
    return;
  }
  if (domain.values.distinct) return FillDistinct(domain, data, count, random);
  Filler filler(domain, claim, fill, count, random);
  // Indices are all drawn, or they would reach only some rows of a large table.
  const bool pooled = count > kPool && (kw::IsFloat(tensor.dtype) || !domain.bounded());
  for (int64_t i = 0; i < (pooled ? kPool : count); ++i) filler.Write(data + i * size);
  if (!pooled) return;
  const auto resample = size == 1   ? Resample<uint8_t>
                        : size == 2 ? Resample<uint16_t>
                        : size == 4 ? Resample<uint32_t>
                                    : Resample<uint64_t>;
  resample(data, kPool, count, random);
  // Or a maximum would be found long before the end.
  filler.WriteOutlier(data + (count - 1) * size);
}

// Puts one element outside the bounds, if the dtype can hold such a value.
void Stray(const kw_tensor& tensor, const Domain& domain, Random& random) {
  std::vector<double> strays;
  if (kw::IsFloat(tensor.dtype)) {
    strays = {kNan, kInfinity};
  } else {
    const auto [min, max] = IntegerRangeOf(tensor.dtype);
    // 2^32 is a valid index to a kernel that reads only the low half.
    for (const double value : {domain.min - 1, domain.max + 1, domain.max + 1, 0x1p32,
                               static_cast<double>(min), static_cast<double>(max)}) {
      const bool held = value >= static_cast<double>(min) && value <= static_cast<double>(max);
      if (held && (value < domain.min || value > domain.max) && value != domain.also) {
        strays.push_back(value);
      }
    }
  }
  if (strays.empty()) return;
  const int64_t last = kw_numel(&tensor) - 1,
                at = random.Chance(0.5) ? last : random.Between(0, last);
  kw::Store(tensor.dtype, static_cast<std::byte*>(tensor.data) + at * KW_BLOCK_BYTES(tensor.dtype),
            random.Pick(strays));
}

std::vector<size_t> CheckedInputs(const Call& call) {
  std::vector<size_t> checked;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const kw_tensor& tensor = call.inputs[i];
    if (call.op->inputs[call.DeclaredInput(i)].values.checked && ByteSize(tensor) > 0 &&
        !kw::IsBlock(tensor.dtype)) {
      checked.push_back(i);
    }
  }
  return checked;
}

}  // namespace

std::vector<Fill> FairFills(const Claim& claim, const Call& call) {
  const Op& op = *call.op;
  const auto all_outputs = [&](Tolerance::Scale scale) {
    return std::ranges::all_of(op.outputs,
                               [&](const Output& y) { return y.tolerance.scale == scale; });
  };
  const auto floats = std::ranges::count_if(call.inputs, kw::IsFloat, &kw_tensor::dtype);
  bool real_attributes = false;
  for (size_t i = 0; i < op.attributes.size(); ++i) {
    real_attributes |= op.attributes[i].type == Type::kReal && (call.defaulted >> i & 1) == 0;
  }
  const bool one_step = floats == 1 && !real_attributes;

  std::vector<Fill> fills = {Fill::kOrdinary, Fill::kSpecial, Fill::kTies, Fill::kSameSign};
  // One search may hit on a scale that fits ties exactly, and another as good may miss it.
  if (all_outputs(Tolerance::Scale::kDecoded)) std::erase(fills, Fill::kTies);
  if (all_outputs(Tolerance::Scale::kExact) || (one_step && op.kernel_class == "elementwise")) {
    fills.push_back(Fill::kWide);
  } else if (one_step && op.kernel_class == "reduction") {
    fills.push_back(Fill::kLarge);
  }
  const bool sums = all_outputs(Tolerance::Scale::kAbsolute) || op.kernel_class == "elementwise";
  if (sums && floats > 0 && !claim.flushes_subnormals) fills.push_back(Fill::kTiny);
  if (!CheckedInputs(call).empty()) fills.push_back(Fill::kStray);
  return fills;
}

bool CanFill(const Call& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (Present(call.inputs[i]) && !Domain(call, i).Holds(kw_numel(&call.inputs[i]))) return false;
  }
  return true;
}

Result<Operands> MakeInputs(const Call& call, const Claim& claim, Fill fill, uint32_t seed) {
  if (!CanFill(call)) return Fail(KW_INVALID_ARGUMENT, "no values meet the bounds of its inputs");
  Random random(seed);
  Operands inputs(call.inputs.size());
  Fill next = fill;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!Present(call.inputs[i])) continue;
    inputs[i] = KW_TRY(OwnedTensor::Allocate(InLayout(call.inputs[i], Layout::kContiguous)));
    FillTensor(inputs[i].view, Domain(call, i), claim, next, random);
    if (fill == Fill::kTiny && kw::IsFloat(inputs[i].view.dtype)) next = Fill::kOrdinary;
  }
  if (const std::vector<size_t> checked = CheckedInputs(call);
      fill == Fill::kStray && !checked.empty()) {
    const size_t input = random.Pick(checked);
    Stray(inputs[input].view, Domain(call, input), random);
  }
  return inputs;
}

Result<OwnedTensor> DenseCopy(const kw_tensor& tensor) {
  if (!Present(tensor)) return OwnedTensor();
  OwnedTensor copy = KW_TRY(OwnedTensor::Allocate(InLayout(tensor, Layout::kContiguous)));
  CopyTensor(tensor, copy.view);
  return copy;
}

void FillBytes(const kw_tensor& tensor, uint8_t byte) {
  if (ByteSize(tensor) == 0) return;
  if (IsContiguous(tensor)) {
    std::memset(tensor.data, byte, ByteSize(tensor));
    return;
  }
  std::vector<uint8_t> element(KW_BLOCK_BYTES(tensor.dtype), byte);
  kw_tensor splat = tensor;
  splat.data = element.data();
  std::ranges::fill(splat.strides, 0);
  CopyTensor(splat, tensor);
}

uint8_t PoisonByte(kw_dtype dtype) { return kw::IsFloat(dtype) ? 0xFF : 0x9B; }

}  // namespace keyway::host
