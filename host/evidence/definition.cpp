#include "evidence/definition.h"

#include <algorithm>
#include <string_view>

#include "evidence/judge.h"
#include "evidence/oracle.h"
#include "evidence/random.h"
#include "evidence/resize.h"

namespace keyway::host {
namespace {

// One block of a contiguous tensor, or the values that it decodes to, as a tensor of that rank.
Result<kw_tensor> OneBlockOf(const kw_tensor& tensor, int64_t block, int64_t length) {
  Dims shape = Shape(tensor);
  std::ranges::fill(shape, 1);
  shape[shape.size() - 1] = length;
  kw_tensor one = KW_TRY(MakeTensor(tensor.dtype, shape));
  one.data = static_cast<std::byte*>(tensor.data) + block * ByteSize(one);
  return one;
}

// Whether an f32 in it has the bytes that outputs are filled with before a run.
bool HasPoisonedFloat(const kw_tensor& tensor, int64_t step) {
  const std::string poison(sizeof(float), static_cast<char>(PoisonByte(KW_F32)));
  const std::string_view bytes(static_cast<const char*>(tensor.data), ByteSize(tensor));
  for (size_t at = 0; at < bytes.size(); at += step) {
    if (bytes.substr(at).starts_with(poison)) return true;
  }
  return false;
}

}  // namespace

bool IsDefinition(const Kernel& kernel, const Registry& registry) {
  if (kernel.claim->op->name != "dequantize") return false;
  const std::string type = registry.dtypes().Name(kernel.link->dtypes[0]);
  // Declaring a bundled type again does not take it from the reference.
  return std::ranges::count(kernel.provider->pack.block_types, type) > 0 &&
         !CheckOracle(kernel.key(), registry);
}

Result<std::optional<std::string>> CheckDefinition(const Kernel& kernel, const Case& test,
                                                   const Operands& inputs, const Operands& outputs,
                                                   Rig& rig, const DTypes& dtypes) {
  using Fault = std::optional<std::string>;
  const kw_tensor &blocks = inputs[0].view, &values = outputs[0].view;
  const int64_t length = KW_BLOCK_LENGTH(blocks.dtype), count = kw_numel(&blocks) / length;
  for (int64_t i = 0; i < count; ++i) {
    // The same bytes in the block are a NaN that it may pass on.
    if (HasPoisonedFloat(KW_TRY(OneBlockOf(values, i, length)), sizeof(float)) &&
        !HasPoisonedFloat(KW_TRY(OneBlockOf(blocks, i, length)), 1)) {
      return Fault(fmt::format("left values of block {} of {} unwritten", i, count));
    }
  }

  for (const int64_t i : {int64_t{0}, Random(test.seed).Between(0, count - 1), count - 1}) {
    const kw_tensor block = KW_TRY(OneBlockOf(blocks, i, length));
    const std::optional<Call> call = BindAt({test.call.op, {block}}, kernel.key(), dtypes);
    if (!call || !kernel.claim->Admits(*call)) break;
    const Result<Operands> alone = rig.Run(kernel, {.call = *call}, {OwnedTensor{block}});
    if (!alone) {
      if (alone.error().code == KW_DECLINED) break;
      if (alone.error().code == KW_OUT_OF_MEMORY) return alone.error();
      return Fault(fmt::format("on block {} alone: {}", i, alone.error().message));
    }
    const kw_tensor among = KW_TRY(OneBlockOf(values, i, length));
    if (const Fault difference = FirstDifference("its value", among, (*alone)[0].view)) {
      return Fault(fmt::format("decodes block {} of {} among the others and then alone, and {}", i,
                               count, *difference));
    }
  }
  return Fault();
}

}  // namespace keyway::host
