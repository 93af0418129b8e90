#include "evidence/oracle.h"

#include <algorithm>
#include <cmath>

#include "evidence/block_codec.h"
#include "keyway/cpp/scalar.hpp"
#include "loader/launch.h"

namespace keyway::host {
namespace {

bool HasScale(const Op& op, bool (*wanted)(Tolerance::Scale)) {
  return std::ranges::any_of(op.outputs,
                             [&](const Output& y) { return wanted(y.tolerance.scale); });
}

// The reference's kernel at the widest key that stands for `key`.
const Kernel* FindReference(const Key& key, const Registry& registry) {
  const bool inexact =
      HasScale(*key.op, [](auto scale) { return scale != Tolerance::Scale::kExact; });
  // All floats widened, then just the inputs, then none.
  for (const size_t widened : {key.dtypes.size(), key.op->inputs.size(), size_t{0}}) {
    Key wide = key;
    if (inexact)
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

// A copy of a contiguous tensor, as `dtype`, which is its own or f64.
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

// Blocks cannot be stripped of their signs, so the op's key for floats gets their values instead.
Result<Operands> RunOnMagnitudes(const Kernel& reference, const Call& call, const Operands& inputs,
                                 const Registry& registry, const Services& services) {
  Call decoded_call = call;
  Operands decoded = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!kw::IsBlock(inputs[i].view.dtype)) continue;
    decoded[i] = KW_TRY(BlockCodec(registry, services).Decode(inputs[i].view));
    decoded_call.inputs[i] = decoded[i].view;
  }
  const Kernel* for_floats = FindReference(decoded_call.key(), registry);
  return for_floats != nullptr ? RunReference(*for_floats, decoded_call, decoded, true, services)
                               : RunReference(reference, call, inputs, true, services);
}

}  // namespace

Status CheckOracle(const Key& key, const Registry& registry) {
  if (FindReference(key, registry) != nullptr) return {};
  return Fail(KW_UNAVAILABLE, "{} has no reference to check it against",
              Format(key, registry.dtypes()));
}

Result<Expected> AskOracle(const Call& call, const Operands& inputs, const Registry& registry,
                           const Services& services) {
  const Kernel* reference = FindReference(call.key(), registry);
  if (reference == nullptr) return CheckOracle(call.key(), registry).error();
  Expected expected{KW_TRY(RunReference(*reference, call, inputs, false, services)),
                    {},
                    reference->claim->epsilons};
  if (HasScale(*call.op, [](auto scale) { return scale == Tolerance::Scale::kAbsolute; })) {
    expected.magnitudes = KW_TRY(RunOnMagnitudes(*reference, call, inputs, registry, services));
  }
  return expected;
}

}  // namespace keyway::host
