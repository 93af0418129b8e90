// One kernel, prepared for one call. It checks and copies nothing: the operands must already have
// the layouts that the kernel claims.
#pragma once

#include <memory>
#include <vector>

#include "core/services.h"
#include "loader/device.h"
#include "loader/packed_constants.h"
#include "loader/provider.h"
#include "loader/routine.h"

namespace keyway::host {

// A bound attribute as the ABI has it. It points into both arguments.
kw_attr ToAttr(const std::string& name, const Value& value);
// Operands as the ABI has them: null for an absent one.
std::vector<const kw_tensor*> PointersTo(std::span<const kw_tensor> tensors);

class Launch {
 public:
  // Links the kernel, packs the constant inputs that have data, and prepares. KW_DECLINED means
  // that the kernel passed on the call. `services` outlives the launch.
  static Result<std::unique_ptr<Launch>> Prepare(const Kernel& kernel, const Call& call,
                                                 const Services& services,
                                                 PackedConstants* shared = nullptr);
  // For a kernel that has `routine` in the place of code. That outlives the launch too.
  static Result<std::unique_ptr<Launch>> Around(const Routine& routine, const Kernel& kernel,
                                                const Call& call, const Services& services);

  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

  const Kernel& kernel() const { return kernel_; }
  // Where its operands and its workspace are.
  const Device& device() const { return lent_.device; }
  size_t workspace_size() const { return call_.workspace_size; }
  // What the kernel takes in the place of input i, or null if that was not packed.
  const kw_tensor* packed(size_t i) const {
    return i < packed_.size() && packed_[i].owner ? &packed_[i].view : nullptr;
  }

  // Operands as kw_call has them, packed ones already put in. `message` has KW_MESSAGE_SIZE bytes.
  [[gnu::always_inline]] kw_status Run(const kw_tensor* const* inputs,
                                       const kw_tensor* const* outputs, void* workspace,
                                       void* stream, char* message) const {
    kw_call call = call_;
    call.inputs = inputs;
    call.outputs = outputs;
    call.workspace = workspace;
    call.stream = stream;
    call.message = message;
    message[0] = '\0';
    if (own_threads_) services_.StandAside();
    return linked_.functions.run(&call);
  }

  // The same for the tensors of a call, with packed inputs put in and empty calls skipped.
  Status Run(const Call& call, void* workspace, void* stream = nullptr) const;

  // The error for a status that Run() returned, with the kernel's name.
  Error Failure(kw_status status, const char* message) const;

 private:
  Launch(const Kernel& kernel, const LinkedKernel& linked, const Call& call,
         const Services& services);
  Status Pack(Call& call, size_t input, PackedConstants* shared);

  // The services of a kernel on a device, which lead to its driver.
  struct Lent {
    kw_services abi;
    Device device;
  };
  void Lend(const Device& device);

  const Kernel& kernel_;
  const Services& services_;
  LinkedKernel linked_;
  bool own_threads_;
  bool prepared_ = false;
  kw_call call_{};
  Lent lent_{};
  std::vector<Value> values_;
  std::vector<kw_attr> attrs_;
  std::vector<const kw_attr*> attr_pointers_;
  std::vector<OwnedTensor> packed_;
};

}  // namespace keyway::host
