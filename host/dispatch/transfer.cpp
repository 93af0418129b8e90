#include "dispatch/transfer.h"

namespace keyway::host {

Status Transfer(const Dispatcher& host, const kw_tensor& from, const kw_tensor& to, void* stream) {
  const Devices& devices = host.registry().devices();
  const Device source = KW_TRY(devices.Open(from.device));
  const Device target = KW_TRY(devices.Open(to.device));
  if (source.is_cpu()) return target.Upload(from, to, stream);
  if (target.is_cpu()) return source.Download(from, to, stream);
  if (SameDevice(from.device, to.device)) {
    return KW_TRY(Copier::Make(from, to, devices, host.services(), ProvenBy(host.evidence())))
        .Run(from, to, stream);
  }
  const OwnedTensor between = KW_TRY(Device().Allocate(InLayout(from, Layout::kContiguous)));
  KW_TRY(source.Download(from, between.view, stream));
  return target.Complete([&] { return target.Upload(between.view, to, nullptr); });
}

std::unique_ptr<Plan> Plan::MakeTransfer(const Call& call, const Device& device,
                                         const Context& context) {
  std::unique_ptr<Plan> plan(new Plan(call, context));
  plan->carrier_ = device;
  plan->slots_.resize(2);
  plan->ChooseDirectPath();
  return plan;
}

// It takes the gaps between the elements along, since a view may reach into them.
Status Plan::Carry(const kw_tensor& from, const kw_tensor& to, void* stream) const {
  if (from.data == nullptr || to.data == nullptr)
    return Fail(KW_INVALID_ARGUMENT, "a tensor that is not empty has no data");
  const int32_t direction = IsCpu(to.device) ? KW_COPY_TO_HOST : KW_COPY_TO_DEVICE;
  KW_TRY(carrier_.Copy(LowestByte(to), LowestByte(from), ExtentOf(to).size(), direction, stream));
  return IsCpu(to.device) ? carrier_.Synchronize(stream) : Status();
}

}  // namespace keyway::host
