#include "contract/signature.h"

#include <algorithm>

#include "contract/call.h"
#include "contract/lower.h"
#include "core/text.h"
#include "keyway/abi/device.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::host {
namespace {

constexpr std::pair<std::string_view, int32_t> kDevices[] = {
    {"cpu", KW_DEVICE_CPU},       {"cuda", KW_DEVICE_CUDA},    {"opencl", KW_DEVICE_OPENCL},
    {"vulkan", KW_DEVICE_VULKAN}, {"metal", KW_DEVICE_METAL},  {"rocm", KW_DEVICE_ROCM},
    {"ext", KW_DEVICE_EXT},       {"oneapi", KW_DEVICE_ONEAPI}};

// The dtypes that a word such as "float" stands for, or none. Packs rely on these never growing.
std::vector<kw_dtype> Group(std::string_view word) {
  if (word == "float") return {KW_F32, KW_F64, KW_F16, KW_BF16};
  if (word == "index") return {KW_I64, KW_I32, KW_U32};
  if (word != "scalar") return {};
  return {KW_F32, KW_F64, KW_F16, KW_BF16, KW_F8E4M3, KW_I8,
          KW_I16, KW_I32, KW_I64, KW_U8,   KW_U32,    KW_BOOL};
}

// The x of "function(x)".
std::optional<std::string_view> ArgumentOf(std::string_view function, std::string_view term) {
  if (!term.starts_with(function) || !term.ends_with(')')) return std::nullopt;
  term = Trim(term.substr(function.size()));
  if (!term.starts_with('(')) return std::nullopt;
  return Trim(term.substr(1, term.size() - 2));
}

Result<int> FindOperand(std::string_view name, std::span<const std::string> operands) {
  const auto found = std::ranges::find(operands, name);
  if (found != operands.end()) return static_cast<int>(found - operands.begin());
  return Fail(KW_BAD_DATA, "there is no operand \"{}\"{}", name, DidYouMean(name, operands));
}

// Extends a key operand by operand, in the signature's order.
class Fan {
 public:
  Fan(const Op& op, const Signature& signature, const DTypes& dtypes)
      : op_(op),
        signature_(signature),
        dtypes_(dtypes),
        key_(signature.order.size()),
        choices_(key_.size()) {
    present_.op = &op;
    present_.inputs.resize(op.inputs.size());
  }

  Status Extend(size_t step, std::vector<OperandDTypes>& keys) {
    if (keys.size() + dead_ends_ >= kMaxKernels)
      return Fail(KW_LIMIT, "{} fans out to more than the limit of {} keys", op_.name, kMaxKernels);
    if (step == key_.size()) {
      keys.push_back(key_);
      return {};
    }
    const size_t operand = signature_.order[step];
    KW_TRY(FindChoices(operand));
    if (choices_[operand].empty()) ++dead_ends_;
    for (const kw_dtype dtype : choices_[operand]) {
      key_[operand] = dtype;
      if (operand < op_.inputs.size()) present_.inputs[operand].dtype = dtype;
      KW_TRY(Extend(step + 1, keys));
    }
    return {};
  }

 private:
  Status FindChoices(size_t operand) {
    std::vector<kw_dtype>& choices = choices_[operand];
    signature_.unions[operand].Choices(key_, dtypes_, choices);
    if (operand < op_.inputs.size()) {
      if (op_.inputs[operand].optional) choices.insert(choices.begin(), KW_NONE);
    } else if (const Expr& when = op_.outputs[operand - op_.inputs.size()].when) {
      if (KW_TRY(when.Eval(present_)).integer == 0) choices = {KW_NONE};
    }
    return {};
  }

  const Op& op_;
  const Signature& signature_;
  const DTypes& dtypes_;
  OperandDTypes key_;
  std::vector<std::vector<kw_dtype>> choices_;  // For each operand.
  Call present_;                                // Only says which inputs are present.
  size_t dead_ends_ = 0;                        // They cost as much as keys.
};

}  // namespace

std::vector<std::string> DTypeNames(const Key& key, const DTypes& dtypes) {
  std::vector<std::string> names;
  const size_t inputs = key.op->inputs.size();
  for (size_t i = 0; i < key.dtypes.size(); ++i) {
    if (i < inputs || key.op->outputs[i - inputs].updates < 0)
      names.push_back(dtypes.Name(key.dtypes[i]));
  }
  return names;
}

std::string Format(const Key& key, const DTypes& dtypes) {
  const std::string device = key.device == KW_DEVICE_CPU ? "" : " on " + DeviceName(key.device);
  return fmt::format("{}({}){}", key.op->name, Join(DTypeNames(key, dtypes)), device);
}

std::string DeviceName(int32_t kind) {
  for (const auto& [name, known] : kDevices) {
    if (known == kind) return std::string(name);
  }
  return fmt::format("device({})", kind);
}

Result<int32_t> FindDevice(std::string_view name) {
  for (const auto& [known, kind] : kDevices) {
    if (known == name) return kind;
  }
  return Fail(KW_NOT_FOUND, "unknown device \"{}\"{}", name,
              DidYouMean(name, Collect(kDevices, [](auto& device) { return device.first; })));
}

Result<DTypeUnion> DTypeUnion::Parse(std::string_view text, std::span<const std::string> operands,
                                     const DTypes& dtypes) {
  DTypeUnion parsed;
  parsed.text_ = Trim(text);
  constexpr int kMostTerms = 256;
  if (std::ranges::count(text, '|') >= kMostTerms)
    return Fail(KW_LIMIT, "a union is over the limit of {} terms", kMostTerms);
  for (const std::string_view term : Split(text, "|")) {
    if (const auto name = ArgumentOf("same_as", term)) {
      parsed.terms_.push_back({Term::kSameAs, KW_NONE, KW_TRY(FindOperand(*name, operands))});
    } else if (const auto promoted = ArgumentOf("promote_int_to_float", term)) {
      parsed.terms_.push_back({Term::kPromoted, KW_NONE, KW_TRY(FindOperand(*promoted, operands))});
    } else if (term == "block") {
      parsed.terms_.push_back({Term::kBlock});
    } else if (const auto group = Group(term); !group.empty()) {
      for (const kw_dtype dtype : group) parsed.terms_.push_back({Term::kDType, dtype});
    } else {
      parsed.terms_.push_back({Term::kDType, KW_TRY(dtypes.Find(term))});
    }
  }
  if (parsed.terms_.empty())
    return Fail(KW_BAD_DATA, "no dtype is given; write one, such as \"f32 | f16\"");
  return parsed;
}

std::vector<int> DTypeUnion::references() const {
  std::vector<int> operands;
  for (const Term& term : terms_) {
    if (term.operand >= 0) operands.push_back(term.operand);
  }
  return operands;
}

std::vector<kw_dtype> DTypeUnion::Choices(std::span<const kw_dtype> others,
                                          const DTypes& dtypes) const {
  std::vector<kw_dtype> choices;
  Choices(others, dtypes, choices);
  return choices;
}

void DTypeUnion::Choices(std::span<const kw_dtype> others, const DTypes& dtypes,
                         std::vector<kw_dtype>& choices) const {
  choices.clear();
  const auto add = [&](kw_dtype dtype) {
    if (dtype != KW_NONE && std::ranges::count(choices, dtype) == 0) choices.push_back(dtype);
  };
  for (const Term& term : terms_) {
    const kw_dtype dtype = term.operand >= 0 ? others[term.operand] : term.dtype;
    const bool integer = KW_BLOCK_LENGTH(dtype) == 1 && !kw::IsFloat(dtype);
    add(term.kind == Term::kPromoted && integer ? KW_F32 : dtype);
    if (term.kind != Term::kBlock) continue;
    for (const NamedDType& block : dtypes.blocks()) add(block.dtype);
  }
}

Result<NamedUnions> ParseNamedUnions(std::string_view text, std::span<const std::string> operands,
                                     const DTypes& dtypes) {
  NamedUnions unions;
  for (const std::string_view part : Split(text, ",")) {
    const size_t colon = part.find(':');
    if (colon == std::string_view::npos)
      return Fail(KW_BAD_DATA, "\"{}\" names no operand; write it as in \"x: f32, w: f16\"", part);
    const int operand = KW_TRY(FindOperand(Trim(part.substr(0, colon)), operands));
    unions.emplace_back(operand,
                        KW_TRY(DTypeUnion::Parse(part.substr(colon + 1), operands, dtypes)));
  }
  return unions;
}

Result<Signature> Signature::Make(std::vector<DTypeUnion> unions,
                                  std::span<const std::string> operands) {
  Signature signature{std::move(unions), {}};
  std::vector<bool> placed(operands.size());
  const auto ready = [&](size_t operand) {
    return !placed[operand] && std::ranges::all_of(signature.unions[operand].references(),
                                                   [&](int other) { return placed[other]; });
  };
  while (signature.order.size() < operands.size()) {
    size_t next = 0;
    while (next < operands.size() && !ready(next)) ++next;
    if (next == operands.size()) {
      return Fail(KW_BAD_DATA,
                  "the dtype of \"{}\" depends on a cycle of same_as; give one operand in it "
                  "dtypes of its own",
                  operands[std::find(placed.begin(), placed.end(), false) - placed.begin()]);
    }
    placed[next] = true;
    signature.order.push_back(static_cast<int>(next));
  }
  return signature;
}

Result<std::vector<OperandDTypes>> FanOut(const Op& op, const Signature& signature,
                                          const DTypes& dtypes) {
  std::vector<OperandDTypes> keys;
  KW_TRY(Fan(op, signature, dtypes).Extend(0, keys));
  return keys;
}

}  // namespace keyway::host
