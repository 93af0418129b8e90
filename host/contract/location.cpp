#include "contract/location.h"

#include "core/text.h"

namespace keyway::host {

std::string Format(kw_device device) {
  const std::string kind = DeviceName(device.kind);
  return device.index == 0 ? kind : fmt::format("{}:{}", kind, device.index);
}

Result<kw_device> ParseDevice(std::string_view text) {
  const size_t colon = text.find(':');
  const int32_t kind = KW_TRY(FindDevice(text.substr(0, colon)));
  if (colon == std::string_view::npos) return kw_device{kind, 0};
  const std::optional<uint16_t> index = ParseNumber<uint16_t>(text.substr(colon + 1));
  if (index && (kind != KW_DEVICE_CPU || *index == 0)) return kw_device{kind, *index};
  return Fail(KW_INVALID_ARGUMENT, "\"{:.40}\" is not a device; write cpu, cuda or cuda:1", text);
}

Call MovedTo(Call call, kw_device device) {
  for (std::vector<kw_tensor>* tensors : {&call.inputs, &call.outputs}) {
    for (kw_tensor& tensor : *tensors) {
      tensor.device = device;
      tensor.data = nullptr;
    }
  }
  return call;
}

}  // namespace keyway::host
