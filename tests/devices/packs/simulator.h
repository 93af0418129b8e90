// A simulated device, as its driver and its kernels share it. Its addresses fault on the host, and
// its streams run nothing until someone waits, so a stray access or a missing wait shows at once.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "keyway/abi/device.h"
#include "keyway/provider.h"

namespace sim {

// Memory really lies this far above the addresses that are handed out.
inline constexpr size_t kMemory = size_t{1} << 30;

template <class T>
T* Real(void* address) {
  return address ? reinterpret_cast<T*>(static_cast<std::byte*>(address) + kMemory) : nullptr;
}

struct Stream {
  std::vector<std::function<void()>> work;
  kw_status error_word = KW_OK;
};

struct Simulator {
  Stream& StreamOf(void* stream) {
    return stream != nullptr ? *static_cast<Stream*>(stream) : default_stream;
  }
  void Enqueue(void* stream, std::function<void()> work) {
    const std::lock_guard lock(mutex);
    StreamOf(stream).work.push_back(std::move(work));
  }

  kw_driver driver{};
  const kw_services* services = nullptr;
  std::recursive_mutex mutex;
  Stream default_stream;
  std::vector<Stream*> streams{&default_stream};
  std::byte* addresses = nullptr;
  std::map<size_t, size_t> blocks;  // The sizes of those in use, by offset.
  // After a kernel's fault nothing works, as on a real device.
  bool lost = false;
};

// What a kernel does later, with copies of its operands whose data it can reach.
struct Job {
  template <class T>
  T* at(size_t operand, int64_t position = 0) const {
    // The last operand's shape is walked in logical order, and the others broadcast to it.
    return reinterpret_cast<T*>(Element(operands[operand], operands.back(), position));
  }
  int64_t count() const { return kw_numel(&operands.back()); }

  static std::byte* Element(const kw_tensor& tensor, const kw_tensor& walked, int64_t position) {
    std::byte* place = Real<std::byte>(tensor.data);
    for (int axis = tensor.rank - 1, outer = walked.rank - 1; axis >= 0 && position > 0; --axis) {
      const int64_t length = walked.dims[outer--];
      if (tensor.dims[axis] > 1) place += position % length * tensor.strides[axis];
      position /= length;
    }
    return place;
  }

  std::vector<kw_tensor> operands;  // Inputs, then outputs.
  std::byte* workspace;
  kw_status* error_word;
  Simulator* simulator;
};

// Like any pack's kernel, it finds the driver through its services.
inline const kw_driver& DriverOf(const kw_call* call) {
  return *static_cast<const kw_driver*>(call->services->extension(call->services, "device.ext"));
}

template <void (*kWork)(const Job&)>
kw_status Queue(const kw_call* call) {
  const kw_driver& driver = DriverOf(call);
  Job job{{}, Real<std::byte>(call->workspace), nullptr, static_cast<Simulator*>(driver.state)};
  for (size_t i = 0; i < call->input_count + call->output_count; ++i) {
    const kw_tensor* tensor =
        i < call->input_count ? call->inputs[i] : call->outputs[i - call->input_count];
    if (tensor != nullptr && tensor->device.kind != KW_DEVICE_EXT)
      return kw_fail(call, KW_INVALID_ARGUMENT, "operand %zu is not on the device", i);
    job.operands.push_back(tensor != nullptr ? *tensor : kw_tensor{});
  }
  const kw_queue queue{sizeof queue, 0, driver.state, call->stream, call->message};
  driver.error_word(&queue, &job.error_word);
  job.simulator->Enqueue(call->stream, [job] { kWork(job); });
  return KW_OK;
}

template <void (*kWork)(const Job&)>
constexpr kw_kernel Kernel(const char* name, decltype(kw_kernel::prepare) prepare = nullptr,
                           decltype(kw_kernel::pack) pack = nullptr) {
  return {sizeof(kw_kernel), name, Queue<kWork>, prepare, nullptr, pack};
}

}  // namespace sim
