#include "evidence/oracle.h"

#include <algorithm>
#include <cmath>

#include "contract/expand.h"
#include "evidence/block_codec.h"
#include "keyway/cpp/scalar.hpp"
#include "loader/launch.h"

namespace keyway::host {
namespace {

bool HasScale(const Op& op, bool (*wanted)(Tolerance::Scale)) {
  return std::ranges::any_of(op.outputs,
                             [&](const Output& y) { return wanted(y.tolerance.scale); });
}

bool IsInexact(const Op& op) {
  return HasScale(op, [](auto scale) { return scale != Tolerance::Scale::kExact; });
}

// The reference's kernel at the widest key that stands for `key`.
const Kernel* FindReference(const Key& key, const Registry& registry) {
  // All floats widened, then just the inputs, then none.
  for (const size_t widened : {key.dtypes.size(), key.op->inputs.size(), size_t{0}}) {
    Key wide = key;
    if (IsInexact(*key.op))
      std::replace_if(wide.dtypes.begin(), wide.dtypes.begin() + widened, kw::IsFloat, KW_F64);
    wide.device = KW_DEVICE_CPU;
    const std::vector<const Kernel*> kernels = registry.Alternatives(wide);
    if (!kernels.empty() && kernels.back()->provider->is_reference()) return kernels.back();
  }
  return nullptr;
}

Result<OwnedTensor> Allocate(const kw_tensor& like, kw_dtype dtype) {
  return OwnedTensor::Allocate(KW_TRY(MakeTensor(dtype, Shape(like))));
}

// A copy of a contiguous tensor, as `dtype`, which is its own or another float.
Result<OwnedTensor> Convert(const kw_tensor& tensor, kw_dtype dtype, bool magnitudes) {
  const bool signed_floats = magnitudes && kw::IsFloat(dtype);
  if (tensor.dtype == dtype && !signed_floats) return DenseCopy(tensor);
  OwnedTensor copy = KW_TRY(Allocate(tensor, dtype));
  const auto* from = static_cast<const std::byte*>(tensor.data);
  auto* to = static_cast<std::byte*>(copy.view.data);
  for (int64_t left = kw_numel(&tensor); left > 0; --left) {
    const double value = kw::Load(tensor.dtype, from);
    kw::Store(dtype, to, magnitudes ? std::abs(value) : value);
    from += KW_BLOCK_BYTES(tensor.dtype);
    to += KW_BLOCK_BYTES(dtype);
  }
  return copy;
}

Result<Operands> RunReference(const Kernel& reference, Call call, const Operands& given,
                              bool magnitudes, const Services& services) {
  const Op& op = *call.op;
  const OperandDTypes& dtypes = reference.link->dtypes;
  Operands inputs(call.inputs.size()), outputs(call.outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!Present(call.inputs[i])) continue;
    inputs[i] = KW_TRY(Convert(given[i].view, dtypes[call.DeclaredInput(i)], magnitudes));
    call.inputs[i] = inputs[i].view;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!Present(call.outputs[i])) continue;
    if (op.outputs[i].updates >= 0) {
      outputs[i] = inputs[op.outputs[i].updates];
    } else {
      outputs[i] = KW_TRY(Allocate(call.outputs[i], dtypes[op.inputs.size() + i]));
      Poison(outputs[i].view);
    }
    call.outputs[i] = outputs[i].view;
  }
  for (size_t i = 0; magnitudes && i < op.attributes.size(); ++i) {
    if (op.attributes[i].type != Type::kReal) continue;
    call.attributes[i].real = std::abs(call.attributes[i].real);
  }
  call.constants = 0;

  const auto launch = KW_TRY(Launch::Prepare(reference, call, services));
  const Buffer workspace = KW_TRY(Buffer::Allocate(launch->workspace_size()));
  KW_TRY(launch->Run(call, workspace.data()));
  return outputs;
}

// The key with f32 in the place of each input in blocks, if all of those can be decoded.
std::optional<Key> Decoded(Key key, const Registry& registry) {
  const Op* const dequantize = *registry.catalogue().Find("dequantize");
  if (key.op == dequantize) return std::nullopt;
  for (kw_dtype& dtype : std::span(key.dtypes).first(key.op->inputs.size())) {
    if (!kw::IsBlock(dtype)) continue;
    if (registry.Alternatives({dequantize, KW_DEVICE_CPU, {dtype, KW_F32}}).empty())
      return std::nullopt;
    dtype = KW_F32;
  }
  return key;
}

// The reference for the values that a key's blocks stand for.
const Kernel* FindReferenceForDecoded(const Key& key, const Registry& registry) {
  const std::optional<Key> decoded = Decoded(key, registry);
  return decoded ? FindReference(*decoded, registry) : nullptr;
}

class Oracle {
 public:
  Oracle(const Registry& registry, const Services& services)
      : registry_(registry), services_(services) {}

  // The sum of what the reference claims of the kernels that have run.
  double epsilons() const { return epsilons_; }

  Result<Operands> Evaluate(Call call, Operands inputs, bool magnitudes) {
    const Kernel* reference = FindReference(call.key(), registry_);
    // Blocks cannot be stripped of their signs, and the reference lacks a pack's own types. So the
    // op's key for floats gets their values instead.
    if (reference == nullptr || magnitudes) {
      if (const Kernel* const for_floats = FindReferenceForDecoded(call.key(), registry_)) {
        reference = for_floats;
        for (size_t i = 0; i < inputs.size(); ++i) {
          if (!kw::IsBlock(inputs[i].view.dtype)) continue;
          inputs[i] = KW_TRY(BlockCodec(registry_, services_).Decode(inputs[i].view));
          call.inputs[i] = inputs[i].view;
        }
      }
    }
    if (reference == nullptr) return RunRecipe(std::move(call), std::move(inputs), magnitudes);
    epsilons_ += reference->claim->epsilons;
    return RunReference(*reference, call, inputs, magnitudes, services_);
  }

 private:
  // Every value is a dense tensor of its own, so nothing here is shared with the fallback's layout.
  Result<Operands> RunRecipe(Call call, Operands values, bool magnitudes) {
    const Recipe* const recipe = KW_TRY(RecipeFor(call));
    if (recipe == nullptr) {
      return Fail(KW_UNAVAILABLE, "{} has no reference, and no recipe that applies",
                  Format(call.key(), registry_.dtypes()));
    }
    for (size_t i = 0; i < values.size(); ++i) {
      if (Present(call.inputs[i])) call.inputs[i] = values[i].view;
    }
    for (kw_tensor& output : call.outputs) {
      if (IsInexact(*call.op) && kw::IsFloat(output.dtype))
        output = KW_TRY(MakeTensor(KW_F64, Shape(output)));
    }
    const Expansion expansion = KW_TRY(ExpandWide(*recipe, call, registry_.catalogue(), KW_F64));
    values.resize(expansion.values.size());
    const auto gather = [&](std::span<const int> which) {
      Operands some;
      for (const int value : which) some.push_back(value < 0 ? OwnedTensor() : values[value]);
      return some;
    };
    for (const Expansion::Instruction& instruction : expansion.instructions) {
      const Operands results = KW_TRY(RunStep(instruction, gather(instruction.inputs), magnitudes));
      for (size_t i = 0; i < results.size(); ++i) {
        const int value = instruction.outputs[i];
        if (value < 0) continue;
        const kw_dtype dtype = expansion.values[value].dtype;
        values[value] = results[i].view.dtype == dtype
                            ? results[i]
                            : KW_TRY(Convert(results[i].view, dtype, false));
      }
    }
    return gather(expansion.results);
  }

  // On magnitudes, each step strips the signs of what it reads: inputs, constants and decoded
  // blocks alike.
  Result<Operands> RunStep(const Expansion::Instruction& instruction, Operands inputs,
                           bool magnitudes) {
    if (const View* const view = std::get_if<View>(&instruction.what))
      return Operands{KW_TRY(DenseCopy(KW_TRY(Look(*view, inputs[0].view)).tensor))};
    Call call = std::get<Call>(instruction.what);
    // The terms of a difference add up to its error, as those of a sum do.
    if (magnitudes && call.op->name == "sub") call.op = KW_TRY(registry_.catalogue().Find("add"));
    if (call.op->name == "dequantize")
      return Operands{KW_TRY(BlockCodec(registry_, services_).Decode(inputs[0].view))};
    return Evaluate(std::move(call), std::move(inputs), magnitudes);
  }

  const Registry& registry_;
  const Services& services_;
  double epsilons_ = 0;
};

}  // namespace

Status CheckOracle(const Key& key, const Registry& registry) {
  if (FindReference(key, registry) != nullptr || !key.op->recipes.empty() ||
      FindReferenceForDecoded(key, registry) != nullptr)
    return {};
  return Fail(KW_UNAVAILABLE, "{} has no reference to check it against{}",
              Format(key, registry.dtypes()),
              key.op->provider.empty() ? "" : "; give the op a `recipe`");
}

Result<Expected> AskOracle(const Call& call, const Operands& inputs, const Registry& registry,
                           const Services& services) {
  Oracle oracle(registry, services);
  Expected expected{KW_TRY(oracle.Evaluate(call, inputs, false))};
  expected.epsilons = oracle.epsilons();
  if (HasScale(*call.op, [](auto scale) { return scale == Tolerance::Scale::kAbsolute; }))
    expected.magnitudes = KW_TRY(oracle.Evaluate(call, inputs, true));
  return expected;
}

}  // namespace keyway::host
