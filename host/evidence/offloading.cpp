#include "evidence/offloading.h"

#include "contract/call_text.h"
#include "evidence/effort.h"
#include "evidence/store.h"

namespace keyway::host {
namespace {

// Much shorter than Store::kReach, as the cost of a launch and a transfer does not shrink with a
// call.
constexpr double kOffloadReach = 2;

// The work for each element that travels.
double Intensity(const Call& call) { return Effort(call) / static_cast<double>(Elements(call)); }

double Traffic(const Call& call) {
  int64_t bytes = 1;
  for (size_t i = 0; i < call.inputs.size(); ++i)
    bytes += call.IsConstant(i) ? 0 : ByteSize(call.inputs[i]);
  for (const kw_tensor& output : call.outputs) bytes += ByteSize(output);
  return static_cast<double>(bytes);
}

}  // namespace

std::optional<OffloadCosts> CostsOfOffload(const Kernel& kernel, const Call& call,
                                           Evidence& evidence) {
  const Registry& registry = evidence.registry();
  std::optional<OffloadCosts> costs;
  for (const Kernel* rival : registry.Alternatives(call.key())) {
    if (rival->provider->is_reference() || !rival->claim->Admits(call)) continue;
    const std::optional<Store::Comparison> nearest = evidence.store().Nearest(*rival, kernel, call);
    if (!nearest) continue;
    const Result<Call> timed = ParseCall(*call.op, nearest->a.call, registry.dtypes());
    if (!timed) continue;
    const double scale = Effort(call) / Effort(*timed);
    const bool outgrows = scale >= 1 && Intensity(call) >= Intensity(*timed);
    if (nearest->distance > kOffloadReach && !outgrows) continue;
    const double lead = nearest->a.seconds / nearest->b.seconds;
    if (!costs || lead < costs->on_host.seconds / costs->offloaded.seconds)
      costs = {rival, nearest->a, nearest->b, scale, std::min(Traffic(call), Traffic(*timed))};
  }
  return costs;
}

std::string WhyNotOffloaded(const Kernel& kernel, const Call& call, Evidence& evidence) {
  const std::optional<OffloadCosts> costs = CostsOfOffload(kernel, call, evidence);
  if (!costs) {
    return fmt::format(
        "it runs on {}, and no timing of a call like this shows that the transfers pay; `keyway "
        "tune` measures that",
        DeviceName(kernel.claim->device));
  }
  if (costs->wins()) return {};
  return fmt::format("the transfers do not pay: it took {}, and {} {}, on {}",
                     Format(costs->offloaded), costs->rival->Name(), Format(costs->on_host),
                     costs->on_host.call);
}

std::string Format(const Timing& timing) {
  const std::string whole = fmt::format("{:.2f} us", timing.seconds * 1e6);
  if (timing.kernel_seconds == 0) return whole;
  return fmt::format("{} ({:.2f} us on the device, the rest in transfers)", whole,
                     timing.kernel_seconds * 1e6);
}

}  // namespace keyway::host
