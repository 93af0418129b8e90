#include "cuda/driver.h"

#include <atomic>
#include <cstdio>

#include "cuda/runtime.h"

namespace keyway::cuda {
namespace {

// Past this many streams, some share a word.
constexpr size_t kErrorWords = 1024;

// Lets the thread allocate while a stream is being captured as a CUDA graph.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Calls `body` with the queue's stream, on its device.
template <class Body>
kw_status On(const kw_queue* queue, const char* action, Body body) {
  const DeviceScope scope(queue->index);
  const bool selected = scope.error() == cudaSuccess;
  return Report(selected ? body(static_cast<cudaStream_t>(queue->stream)) : scope.error(), action,
                queue->message);
}

cudaEvent_t AsEvent(void* event) { return static_cast<cudaEvent_t>(event); }

kw_status Describe(const kw_queue* queue, kw_device_info* info) {
  cudaDeviceProp card{};
  int version = 0;
  cudaError_t error = cudaGetDeviceProperties(&card, queue->index);
  if (error == cudaSuccess) error = cudaDriverGetVersion(&version);
  std::snprintf(info->name, sizeof info->name, "%.200s, CUDA %d.%d", card.name, version / 1000,
                version % 1000 / 10);
  info->memory = card.totalGlobalMem;
  return Report(error, "cannot describe the GPU", queue->message);
}

kw_status Allocate(const kw_queue* queue, size_t size, void** memory) {
  char action[64];
  std::snprintf(action, sizeof action, "cannot allocate %zu bytes on the GPU", size);
  return On(queue, action, [&](cudaStream_t) {
    const RelaxedCapture relaxed;
    return cudaMalloc(memory, size);
  });
}

// cudaFree waits for the work that is queued.
void Deallocate(const kw_queue* queue, void* memory) {
  On(queue, "cannot free memory", [&](cudaStream_t) {
    const RelaxedCapture relaxed;
    return cudaFree(memory);
  });
}

kw_status FillBytes(const kw_queue* queue, void* memory, uint8_t value, size_t size) {
  return On(queue, "cannot fill memory",
            [&](cudaStream_t stream) { return cudaMemsetAsync(memory, value, size, stream); });
}

kw_status CopyBytes(const kw_queue* queue, void* to, const void* from, size_t size,
                    int32_t direction) {
  return On(queue, "cannot copy", [&](cudaStream_t stream) {
    const cudaMemcpyKind kind = direction == KW_COPY_TO_DEVICE ? cudaMemcpyHostToDevice
                                : direction == KW_COPY_TO_HOST ? cudaMemcpyDeviceToHost
                                                               : cudaMemcpyDeviceToDevice;
    cudaError_t error = cudaMemcpyAsync(to, from, size, kind, stream);
    if (error != cudaSuccess || direction != KW_COPY_TO_DEVICE) return error;
    // Ordinary memory has been staged by now, but memory that the application pinned is read later.
    cudaPointerAttributes source{};
    error = cudaPointerGetAttributes(&source, from);
    if (error != cudaSuccess || source.type == cudaMemoryTypeUnregistered) return error;
    return cudaStreamSynchronize(stream);
  });
}

kw_status CreateStream(const kw_queue* queue, void** stream) {
  return On(queue, "cannot create a stream", [&](cudaStream_t) {
    cudaStream_t made = nullptr;
    const cudaError_t error = cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking);
    *stream = made;
    return error;
  });
}

void DestroyStream(const kw_queue* queue) {
  On(queue, "cannot destroy a stream", cudaStreamDestroy);
}

kw_status FindErrorWord(const kw_queue* queue, kw_status** word) {
  return On(queue, "cannot allocate an error word", [&](cudaStream_t) {
    return static_cast<Driver*>(queue->state)->ErrorWord(*queue, word);
  });
}

kw_status Synchronize(const kw_queue* queue) {
  kw_status* word = nullptr;
  kw_status status = On(queue, "work on the GPU failed", cudaStreamSynchronize);
  if (status == KW_OK) status = FindErrorWord(queue, &word);
  if (status != KW_OK) return status;
  status = std::atomic_ref(*word).exchange(KW_OK);
  if (status != KW_OK) {
    std::snprintf(queue->message, KW_MESSAGE_SIZE,
                  "a kernel on the GPU met an index or a length that is out of range");
  }
  return status;
}

kw_status CreateEvent(const kw_queue* queue, void** event) {
  return On(queue, "cannot create an event", [&](cudaStream_t) {
    cudaEvent_t made = nullptr;
    const cudaError_t error = cudaEventCreate(&made);
    *event = made;
    return error;
  });
}

void DestroyEvent(const kw_queue* queue, void* event) {
  On(queue, "cannot destroy an event",
     [&](cudaStream_t) { return cudaEventDestroy(AsEvent(event)); });
}

kw_status Record(const kw_queue* queue, void* event) {
  return On(queue, "cannot record an event",
            [&](cudaStream_t stream) { return cudaEventRecord(AsEvent(event), stream); });
}

kw_status Wait(const kw_queue* queue, void* event) {
  return On(queue, "cannot wait for an event",
            [&](cudaStream_t stream) { return cudaStreamWaitEvent(stream, AsEvent(event), 0); });
}

kw_status Elapsed(const kw_queue* queue, void* start, void* end, double* seconds) {
  return On(queue, "cannot time events", [&](cudaStream_t) {
    float milliseconds = 0;
    cudaError_t error = cudaEventSynchronize(AsEvent(end));
    if (error == cudaSuccess) {
      error = cudaEventElapsedTime(&milliseconds, AsEvent(start), AsEvent(end));
    }
    *seconds = milliseconds / 1e3;
    return error;
  });
}

}  // namespace

Driver::Driver(int devices)
    : abi_{.struct_size = sizeof(kw_driver),
           .count = devices,
           .state = this,
           .describe = Describe,
           .allocate = Allocate,
           .deallocate = Deallocate,
           .fill = FillBytes,
           .copy = CopyBytes,
           .create_stream = CreateStream,
           .destroy_stream = DestroyStream,
           .synchronize = Synchronize,
           .error_word = FindErrorWord,
           .create_event = CreateEvent,
           .destroy_event = DestroyEvent,
           .record = Record,
           .wait = Wait,
           .elapsed = Elapsed} {}

Driver::~Driver() {
  if (words_ != nullptr) cudaFreeHost(words_);
}

cudaError_t Driver::ErrorWord(const kw_queue& queue, kw_status** word) {
  const std::lock_guard lock(mutex_);
  if (words_ == nullptr) {
    const RelaxedCapture relaxed;
    void* memory = nullptr;
    const cudaError_t error = cudaHostAlloc(&memory, kErrorWords * sizeof(kw_status),
                                            cudaHostAllocMapped | cudaHostAllocPortable);
    if (error != cudaSuccess) return error;
    words_ = static_cast<kw_status*>(memory);
    std::fill_n(words_, kErrorWords, KW_OK);
  }
  const size_t next = word_of_stream_.size() % kErrorWords;
  *word = words_ + word_of_stream_.try_emplace({queue.index, queue.stream}, next).first->second;
  return cudaSuccess;
}

}  // namespace keyway::cuda
