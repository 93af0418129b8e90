#include "loader/offload.h"

namespace keyway::host {

bool Offload::IsSent(size_t i) const {
  if (!Present(call_.operand(i)) || Present(places_[i].constant.view)) return false;
  const size_t inputs = call_.inputs.size();
  return i < inputs ||
         (call_.op->outputs[i - inputs].partial && call_.op->outputs[i - inputs].updates < 0);
}

kw_tensor Offload::OnDevice(size_t i, const kw_tensor& tensor) const {
  if (!Present(tensor)) return tensor;
  // Keeping its strides saves rearranging it on the host.
  const bool kept =
      IsDense(tensor) && ExtentOf(tensor).low == 0 && HasLayout(tensor, places_[i].layout);
  kw_tensor moved = kept ? tensor : InLayout(tensor, places_[i].layout);
  moved.device = device_.id();
  moved.data = nullptr;
  return moved;
}

Result<std::unique_ptr<Offload>> Offload::Prepare(const Kernel& kernel, const Call& call,
                                                  const Services& services) {
  constexpr size_t kAlignment = 256;
  const Claim& claim = *kernel.claim;
  const Devices& devices = *kernel.provider->host_devices;
  std::unique_ptr<Offload> offload(new Offload(call, KW_TRY(devices.Open({claim.device, 0}))));
  const Device& device = offload->device_;
  std::vector<Place>& places = offload->places_;
  const size_t inputs = call.inputs.size();
  for (size_t i = 0; i < inputs; ++i)
    places.push_back({claim.inputs[call.DeclaredInput(i)].layout});
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const int updated = call.op->outputs[i].updates;
    places.push_back({claim.outputs[i].layout});
    if (updated >= 0) places[updated].layout = claim.outputs[i].layout;
  }

  offload->workbench_ = devices.WorkbenchOf(device.id());
  Call seen = MovedTo(call, device.id());
  // The kernel writes into the device's copy of an input that it updates, so each run sends it.
  for (const Output& output : call.op->outputs) {
    if (output.updates >= 0) seen.constants &= ~(uint64_t{1} << output.updates);
  }
  size_t& size = offload->workspace_offset_;
  for (size_t i = 0; i < places.size(); ++i) {
    const kw_tensor& given = call.operand(i);
    kw_tensor& tensor = seen.operand(i);
    const int updated = i < inputs ? -1 : call.op->outputs[i - inputs].updates;
    if (Present(given)) tensor = updated >= 0 ? seen.inputs[updated] : offload->OnDevice(i, given);
    if (i < inputs && seen.IsConstant(i) && given.data != nullptr) {
      places[i].constant = KW_TRY(device.Allocate(tensor));
      tensor = places[i].constant.view;
      KW_TRY(device.Complete([&] { return device.Upload(given, tensor, nullptr); }));
    } else if (updated < 0) {
      places[i].offset = size;
      size += RoundUp(ByteSize(given), kAlignment);
    }
  }
  offload->launch_ = KW_TRY(Launch::Prepare(kernel, seen, services));
  for (size_t i = 0; i < inputs; ++i) {
    if (const kw_tensor* packed = offload->launch_->packed(i)) places[i].constant = {*packed};
  }
  KW_TRY(offload->Reserve(size + offload->launch_->workspace_size()));
  return offload;
}

Status Offload::Reserve(size_t size) const {
  Workbench& workbench = *workbench_;
  const std::lock_guard lock(workbench.mutex);
  if (workbench.stream.use_count() == 0) workbench.stream = KW_TRY(device_.OwnStream());
  if (size <= workbench.size) return {};
  // The old memory stays until there is new, since other plans count on it.
  workbench.memory = KW_TRY(device_.Allocate(size));
  workbench.size = size;
  return {};
}

std::vector<std::string> Offload::Transfers() const {
  std::vector<std::string> lines;
  const size_t inputs = call_.inputs.size();
  for (size_t i = 0; i < places_.size(); ++i) {
    if (!Present(call_.operand(i))) continue;
    const char* const verb = i >= inputs ? "fetches" : IsSent(i) ? "sends" : "keeps";
    const char* const way = i >= inputs ? "from" : IsSent(i) ? "to" : "on";
    lines.push_back(fmt::format("{} {} {} {} ({} bytes)", verb, call_.OperandName(i), way,
                                Format(device_.id()), ByteSize(call_.operand(i))));
  }
  return lines;
}

Status Offload::Run(std::span<const kw_tensor> operands, Report& report, bool timed) const {
  const std::lock_guard lock(workbench_->mutex);
  std::byte* const memory = workbench_->memory.get();
  void* const stream = workbench_->stream.get();
  const size_t inputs = call_.inputs.size();
  std::vector<kw_tensor> seen(operands.size());
  for (size_t i = 0; i < seen.size(); ++i) {
    const int updated = i < inputs ? -1 : call_.op->outputs[i - inputs].updates;
    if (Present(places_[i].constant.view)) {
      seen[i] = places_[i].constant.view;
      if (Present(operands[i]) && Dims(Shape(operands[i])) != Shape(call_.operand(i)))
        return Fail(KW_INVALID_ARGUMENT,
                    "{}: it keeps a constant of shape {} on {}; make another plan for this call",
                    kernel().Name(), Format(Shape(call_.operand(i))), Format(device_.id()));
    } else if (Present(operands[i])) {
      seen[i] = updated >= 0 ? seen[updated] : OnDevice(i, operands[i]);
      if (updated < 0) seen[i].data = memory + places_[i].offset;
    }
    if (IsSent(i)) KW_TRY(device_.Upload(operands[i], seen[i], stream));
  }
  report.received = true;

  const std::vector<const kw_tensor*> pointers = PointersTo(seen);
  const auto run = [&]() -> Status {
    char message[KW_MESSAGE_SIZE];
    const kw_status status = launch_->Run(pointers.data(), pointers.data() + inputs,
                                          memory + workspace_offset_, stream, message);
    return status == KW_OK ? Status() : launch_->Failure(status, message);
  };
  if (timed) report.kernel_seconds = KW_TRY(device_.Time(stream, run));
  if (!timed) KW_TRY(run());
  for (size_t i = inputs; i < seen.size(); ++i)
    KW_TRY(device_.Download(seen[i], operands[i], stream).In(kernel().Name()));
  return {};
}

}  // namespace keyway::host
