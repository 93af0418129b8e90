#include "loader/copier.h"

#include "loader/registry.h"

namespace keyway::host {
namespace {

// A copy has nowhere to mend a layout, an alignment or a missing workspace.
bool TakesAsItLies(const kw_tensor& tensor, const Claim::Operand& operand) {
  return HasLayout(tensor, operand.layout) && operand.alignment <= Alignment(tensor.dtype);
}

}  // namespace

Result<Copier> Copier::Make(const kw_tensor& from, const kw_tensor& to, const Devices& devices,
                            const Services& services, const Trust& trust) {
  Copier copier;
  copier.device_ = KW_TRY(devices.Open(from.device));
  if (copier.device_.is_cpu() || ByteSize(to) == 0 || LieAlike(from, to)) return copier;

  const Registry& registry = devices.registry();
  const Op* const op = KW_TRY(registry.catalogue().Find("contiguize"));
  const Call call = KW_TRY(Bind({op, {from}, {to}}, registry.dtypes()));
  for (const Kernel* kernel : registry.Alternatives(call.key())) {
    const Claim& claim = *kernel->claim;
    if (!TakesAsItLies(from, claim.inputs[0]) || !TakesAsItLies(to, claim.outputs[0]) ||
        !claim.Admits(call) || !trust(*kernel))
      continue;
    Result<std::unique_ptr<Launch>> launch = Launch::Prepare(*kernel, call, services);
    if (!launch || (*launch)->workspace_size() > 0) continue;
    copier.launch_ = *std::move(launch);
    return copier;
  }
  return Fail(KW_DECLINED, "no kernel for {} copies from strides {} to strides {}",
              Format(call.key(), registry.dtypes()), Format(Strides(from)), Format(Strides(to)));
}

Status Copier::Run(const kw_tensor& from, const kw_tensor& to, void* stream) const {
  if (device_.is_cpu()) CopyTensor(from, to);
  if (device_.is_cpu() || ByteSize(to) == 0) return {};
  if (LieAlike(from, to))
    return device_.Copy(LowestByte(to), LowestByte(from), ByteSize(to), KW_COPY_ON_DEVICE, stream);
  if (!launch_ || !TakesAsItLies(from, launch_->kernel().claim->inputs[0]) ||
      !TakesAsItLies(to, launch_->kernel().claim->outputs[0]))
    return Fail(KW_INVALID_ARGUMENT, "no copy was planned for these strides; make another plan");
  const kw_tensor *const input = &from, *const output = &to;
  char message[KW_MESSAGE_SIZE];
  const kw_status status = launch_->Run(&input, &output, nullptr, stream, message);
  return status == KW_OK ? Status() : launch_->Failure(status, message);
}

}  // namespace keyway::host
