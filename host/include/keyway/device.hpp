// Devices for C++ applications: a thin layer over device.h, which documents the rules.
//
//   const keyway::Device gpu(host, "cuda");
//   const keyway::DeviceTensor x = gpu.Upload({input.data(), {64, 4096}}), y = gpu.Allocate(x);
//   host.Run("softmax", {x}, {y});
//   gpu.Copy(y, keyway::Tensor(output.data(), {64, 4096}));
#pragma once

#include <memory>
#include <utility>

#include "keyway/device.h"
#include "keyway/keyway.hpp"

namespace keyway {

class Device;

// A contiguous tensor that owns its memory, and keeps its host alive. Copies share the memory.
class DeviceTensor : public Tensor {
 private:
  friend class Device;
  using Tensor::Tensor;

  std::shared_ptr<kw_buffer> buffer_;
};

// get() is what a call takes as its stream. It keeps its host alive.
using Stream = std::shared_ptr<void>;

class Device {
 public:
  // "cpu", "cuda" or "cuda:1".
  Device(Host host, const char* name) : host_(std::move(host)) {
    detail::Check(kw_device_find(host_.get(), name, &id_));
  }

  kw_device id() const { return id_; }

  // Its elements are not initialized.
  DeviceTensor Allocate(kw_dtype dtype, List<int64_t> shape) const {
    DeviceTensor tensor(dtype, nullptr, shape);
    kw_buffer* buffer = nullptr;
    detail::Check(kw_buffer_create(host_.get(), id_, tensor.bytes(), &buffer));
    tensor.buffer_.reset(buffer, [host = host_](kw_buffer* made) { kw_buffer_destroy(made); });
    tensor.data = kw_buffer_data(buffer);
    tensor.device = id_;
    return tensor;
  }
  DeviceTensor Allocate(const Tensor& like) const { return Allocate(like.dtype, like.shape()); }

  DeviceTensor Upload(const Tensor& from, void* stream = nullptr) const {
    DeviceTensor to = Allocate(from);
    Copy(from, to, stream);
    return to;
  }

  void Copy(const kw_tensor& from, const kw_tensor& to, void* stream = nullptr) const {
    detail::Check(kw_copy(host_.get(), &from, &to, stream));
  }

  Stream CreateStream() const {
    void* stream = nullptr;
    detail::Check(kw_stream_create(host_.get(), id_, &stream));
    return {stream, [*this](void* made) { kw_stream_destroy(host_.get(), id_, made); }};
  }

  void Synchronize(void* stream = nullptr) const {
    detail::Check(kw_synchronize(host_.get(), id_, stream));
  }

 private:
  Host host_;
  kw_device id_{};
};

}  // namespace keyway
