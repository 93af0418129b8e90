// The driver of the simulated device, and its sound kernels. It logs what it is asked to do, and
// these variables steer it: SIM_ABSENT, SIM_MODELS, SIM_FREE_BYTES, SIM_DEAF and SIM_LATENCY_US.
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "simulator.h"

namespace sim {
namespace {

using Clock = std::chrono::steady_clock;

size_t Setting(const char* name, size_t fallback) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : fallback;
}

// A letter for the model of each device.
std::string Models() {
  const char* const text = std::getenv("SIM_MODELS");
  return text != nullptr ? text : "A";
}

Simulator& Own(const kw_queue* queue) { return *static_cast<Simulator*>(queue->state); }

void Log(const Simulator& simulator, const char* action) {
  simulator.services->log(simulator.services, KW_LOG_DEBUG, action);
}

kw_status Refuse(const kw_queue* queue, kw_status status, const char* why) {
  snprintf(queue->message, KW_MESSAGE_SIZE, "%s", why);
  return status;
}

void Drain(Stream& stream) {
  for (const auto& work : std::exchange(stream.work, {})) work();
}

kw_status Finish(const kw_queue* queue) {
  Simulator& simulator = Own(queue);
  const std::lock_guard lock(simulator.mutex);
  Log(simulator, "wait");
  Drain(simulator.StreamOf(queue->stream));
  return simulator.lost ? Refuse(queue, KW_DEVICE_ERROR, "illegal address") : KW_OK;
}

kw_status Describe(const kw_queue* queue, kw_device_info* info) {
  snprintf(info->name, sizeof info->name, "Simulator %c", Models()[queue->index]);
  info->memory = kMemory;
  return KW_OK;
}

kw_status Allocate(const kw_queue* queue, size_t size, void** memory) {
  Simulator& simulator = Own(queue);
  const std::lock_guard lock(simulator.mutex);
  Log(simulator, "allocate");
  size_t offset = 0;
  for (const auto& [start, length] : simulator.blocks) {
    if (start - offset >= size) break;
    offset = (start + length + 255) / 256 * 256;
  }
  if (size > Setting("SIM_FREE_BYTES", kMemory) || offset + size > kMemory)
    return Refuse(queue, KW_OUT_OF_MEMORY, "out of memory");
  simulator.blocks[offset] = size;
  *memory = simulator.addresses + offset;
  std::memset(Real<void>(*memory), 0xEE, size);
  return KW_OK;
}

void Deallocate(const kw_queue* queue, void* memory) {
  Simulator& simulator = Own(queue);
  const std::lock_guard lock(simulator.mutex);
  Log(simulator, "free");
  for (Stream* stream : simulator.streams) Drain(*stream);
  const auto block = simulator.blocks.find(static_cast<std::byte*>(memory) - simulator.addresses);
  std::memset(Real<void>(memory), 0xDD, block->second);
  simulator.blocks.erase(block);
}

kw_status Fill(const kw_queue* queue, void* memory, uint8_t value, size_t size) {
  Own(queue).Enqueue(queue->stream, [=] { std::memset(Real<void>(memory), value, size); });
  return KW_OK;
}

kw_status Copy(const kw_queue* queue, void* to, const void* from, size_t size, int32_t direction) {
  Simulator& simulator = Own(queue);
  void* const source = const_cast<void*>(from);
  if (direction == KW_COPY_ON_DEVICE) {
    simulator.Enqueue(queue->stream,
                      [=] { std::memcpy(Real<void>(to), Real<void>(source), size); });
    return KW_OK;
  }
  if (const size_t latency = Setting("SIM_LATENCY_US", 0)) usleep(latency);
  if (direction == KW_COPY_TO_HOST) {
    Log(simulator, "download");
    simulator.Enqueue(queue->stream, [=] { std::memcpy(to, Real<void>(source), size); });
    return KW_OK;
  }
  if (Setting("SIM_DEAF", 0) != 0) return Refuse(queue, KW_DEVICE_ERROR, "the link is down");
  Log(simulator, "upload");
  simulator.Enqueue(queue->stream, [to, bytes = std::string(static_cast<const char*>(from), size)] {
    std::memcpy(Real<void>(to), bytes.data(), bytes.size());
  });
  return KW_OK;
}

kw_status CreateStream(const kw_queue* queue, void** stream) {
  const std::lock_guard lock(Own(queue).mutex);
  *stream = Own(queue).streams.emplace_back(new Stream);
  return KW_OK;
}

void DestroyStream(const kw_queue* queue) {
  const std::lock_guard lock(Own(queue).mutex);
  auto* const stream = static_cast<Stream*>(queue->stream);
  Drain(*stream);
  std::erase(Own(queue).streams, stream);
  delete stream;
}

kw_status Synchronize(const kw_queue* queue) {
  const kw_status status = Finish(queue);
  if (status != KW_OK) return status;
  return std::exchange(Own(queue).StreamOf(queue->stream).error_word, KW_OK);
}

kw_status ErrorWord(const kw_queue* queue, kw_status** word) {
  *word = &Own(queue).StreamOf(queue->stream).error_word;
  return KW_OK;
}

struct Event {
  void* stream;
  Clock::time_point time;
};

kw_status CreateEvent(const kw_queue*, void** event) {
  *event = new Event();
  return KW_OK;
}

void DestroyEvent(const kw_queue* queue, void* event) {
  const std::lock_guard lock(Own(queue).mutex);
  Drain(Own(queue).StreamOf(static_cast<Event*>(event)->stream));
  delete static_cast<Event*>(event);
}

kw_status Record(const kw_queue* queue, void* event) {
  auto* const mark = static_cast<Event*>(event);
  mark->stream = queue->stream;
  Own(queue).Enqueue(queue->stream, [mark] { mark->time = Clock::now(); });
  return KW_OK;
}

kw_status Wait(const kw_queue* queue, void* event) {
  Stream& other = Own(queue).StreamOf(static_cast<Event*>(event)->stream);
  Own(queue).Enqueue(queue->stream, [&other] { Drain(other); });
  return KW_OK;
}

kw_status Elapsed(const kw_queue* queue, void* start, void* end, double* seconds) {
  const Event &first = *static_cast<Event*>(start), &last = *static_cast<Event*>(end);
  kw_queue marked = *queue;
  marked.stream = last.stream;
  const kw_status status = Finish(&marked);
  *seconds = std::chrono::duration<double>(last.time - first.time).count();
  return status;
}

// ---- Kernels ----

void Contiguize(const Job& job) {
  for (int64_t i = 0; i < job.count(); ++i)
    std::memcpy(job.at<char>(1, i), job.at<char>(0, i), KW_BLOCK_BYTES(job.operands[0].dtype));
}

template <bool kNegate>
void Unary(const Job& job) {
  const float* const x = job.at<float>(0);
  float* const y = job.at<float>(1);
  for (int64_t i = 0, n = job.count(); i < n; ++i) y[i] = kNegate ? -x[i] : x[i] < 0 ? 0 : x[i];
}

void Add(const Job& job) {
  for (int64_t i = 0; i < job.count(); ++i)
    *job.at<float>(2, i) = *job.at<float>(0, i) + *job.at<float>(1, i);
}

// Packed weights are negated, and the sums pass through the workspace.
void Linear(const Job& job) {
  const kw_tensor& w = job.operands[1];
  const int64_t n = w.dims[0], k = w.dims[1];
  auto* const sums = reinterpret_cast<double*>(job.workspace);
  for (int64_t i = 0; i < job.count(); ++i) {
    const float *const row = job.at<float>(0) + i / n * k, *const column =
                                                               job.at<float>(1) + i % n * k;
    sums[i] = 0;
    for (int64_t j = 0; j < k; ++j)
      sums[i] += double{row[j]} * (w.packing ? -column[j] : column[j]);
    job.at<float>(3)[i] = static_cast<float>(sums[i]);
  }
}

kw_status PrepareLinear(const kw_call* call, kw_prepared* prepared) {
  prepared->workspace_size = kw_numel(call->outputs[0]) * sizeof(double);
  return KW_OK;
}

kw_status PackLinear(const kw_call* call, kw_packed* packed) {
  const int64_t count = kw_numel(call->inputs[1]);
  packed->size = count * sizeof(float);
  packed->tag = 1;
  if (packed->data == nullptr) return KW_OK;
  static_cast<Simulator*>(call->instance)
      ->Enqueue(call->stream, [count, from = call->inputs[1]->data, to = packed->data] {
        for (int64_t i = 0; i < count; ++i) Real<float>(to)[i] = -Real<float>(from)[i];
      });
  return KW_OK;
}

// For vectors.
void WriteSliceOffset(const Job& job) {
  const int64_t offset = *job.at<int64_t>(2), length = job.operands[1].dims[0];
  if (offset < 0 || offset > job.count() - length) {
    *job.error_word = KW_OUT_OF_RANGE;
  } else if (length > 0) {
    std::memcpy(job.at<float>(3) + offset, job.at<float>(1), length * sizeof(float));
  }
}

constexpr kw_kernel kKernels[] = {Kernel<Contiguize>("contiguize"),
                                  Kernel<Unary<false>>("relu"),
                                  Kernel<Unary<true>>("neg"),
                                  Kernel<Add>("add"),
                                  Kernel<Linear>("linear", PrepareLinear, PackLinear),
                                  Kernel<WriteSliceOffset>("write_slice_offset")};
constexpr const kw_kernel* kRegistry[] = {kKernels,     kKernels + 1, kKernels + 2,
                                          kKernels + 3, kKernels + 4, kKernels + 5};

// ---- The provider ----

kw_status Create(const kw_services* services, const char* const*, kw_instance* instance) {
  if (Setting("SIM_ABSENT", 0) != 0) {
    snprintf(instance->message, KW_MESSAGE_SIZE, "no simulator is plugged in");
    return KW_UNAVAILABLE;
  }
  void* const mapping =
      mmap(nullptr, 2 * kMemory, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED || mprotect(Real<void>(mapping), kMemory, PROT_READ | PROT_WRITE) != 0)
    return KW_OUT_OF_MEMORY;
  auto* const simulator = new Simulator;
  simulator->services = services;
  simulator->addresses = static_cast<std::byte*>(mapping);
  simulator->driver = {sizeof(kw_driver),
                       static_cast<int32_t>(Models().size()),
                       simulator,
                       Describe,
                       Allocate,
                       Deallocate,
                       Fill,
                       Copy,
                       CreateStream,
                       DestroyStream,
                       Synchronize,
                       ErrorWord,
                       CreateEvent,
                       DestroyEvent,
                       Record,
                       Wait,
                       Elapsed};
  Log(*simulator, "start");
  instance->state = simulator;
  instance->kernels = kRegistry;
  instance->kernel_count = std::size(kRegistry);
  return KW_OK;
}

void Destroy(void* state) {
  auto* const simulator = static_cast<Simulator*>(state);
  if (!simulator->blocks.empty() || simulator->streams.size() > 1) Log(*simulator, "leak");
  munmap(simulator->addresses, 2 * kMemory);
  delete simulator;
}

const void* Extension(void* state, const char* name) {
  return std::strcmp(name, "device.ext") == 0 ? &static_cast<Simulator*>(state)->driver : nullptr;
}

}  // namespace
}  // namespace sim

const kw_provider* kw_provider_entry(uint16_t, uint16_t) {
  static const kw_provider kProvider = {sizeof(kw_provider), KW_ABI_MAJOR, KW_ABI_MINOR,
                                        &kw_contracts,       sim::Create,  sim::Destroy,
                                        sim::Extension};
  return &kProvider;
}
