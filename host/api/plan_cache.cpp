#include "api/plan_cache.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "api/convert.h"

namespace keyway::host {

inline uint64_t* Fingerprint::Grow(size_t count) {
  if (size_ + count > words_.size()) [[unlikely]]
    words_.resize(2 * (size_ + count));
  return words_.data() + std::exchange(size_, size_ + count);
}

inline void Fingerprint::AddText(const char* text) {
  if (text == nullptr) {
    *Grow(1) = ~uint64_t{0};
    return;
  }
  // Eight letters to a word, until a word has room for the end.
  for (int shift = 64; shift == 64;) {
    uint64_t word = 0;
    for (shift = 0; shift < 64 && *text != '\0'; shift += 8)
      word |= uint64_t{static_cast<uint8_t>(*text++)} << shift;
    *Grow(1) = word;
  }
}

[[gnu::always_inline]] inline bool Fingerprint::AddTensors(const kw_tensor* const* tensors,
                                                           size_t count) {
  if (tensors == nullptr) return count == 0;
  for (const kw_tensor* tensor : std::span(tensors, count)) {
    if (tensor == nullptr) {
      *Grow(1) = KW_NONE;
      continue;
    }
    if (!KW_HAS_FIELD(kw_tensor, tensor, strides) ||
        static_cast<uint32_t>(tensor->rank) > KW_MAX_RANK)
      return false;
    const size_t rank = tensor->rank;
    uint64_t* word = Grow(2 + 2 * rank);
    *word++ = tensor->dtype;
    *word++ = std::bit_cast<uint64_t>(tensor->device) ^ rank << 24;
    for (size_t axis = 0; axis < rank; ++axis) {
      *word++ = tensor->dims[axis];
      *word++ = tensor->strides[axis];
    }
  }
  return true;
}

bool Fingerprint::AddAttr(const kw_attr* given) {
  const Result<kw_attr> attr = Received(given, "kw_attr");
  if (!attr) return false;
  AddText(attr->name);
  *Grow(1) = attr->kind;
  switch (attr->kind) {
    case KW_ATTR_UNSET: return true;
    case KW_ATTR_REAL: *Grow(1) = std::bit_cast<uint64_t>(attr->real); return true;
    case KW_ATTR_ENUM: AddText(attr->text); return true;
    case KW_ATTR_INTS:
      if (attr->count > Dims::kCapacity || (attr->list == nullptr && attr->count > 0)) return false;
      *Grow(1) = attr->count;
      std::copy_n(attr->list, attr->count, Grow(attr->count));
      return true;
    default: *Grow(1) = attr->integer; return true;
  }
}

bool Fingerprint::Take(const kw_request& request) {
  size_ = 0;
  AddText(request.op);
  uint64_t* const counts = Grow(2);
  counts[0] = uint64_t{request.input_count} << 32 | request.output_count;
  counts[1] = request.attr_count;
  if (!AddTensors(request.inputs, request.input_count) ||
      !AddTensors(request.outputs, request.output_count))
    return false;
  for (size_t i = 0; i < request.attr_count; ++i) {
    if (request.attrs == nullptr || !AddAttr(request.attrs[i])) return false;
  }
  if (request.policy == nullptr) return true;
  const Result<kw_policy> policy = Received(request.policy, "kw_policy");
  if (!policy) return false;
  for (const int32_t field : {policy->precision, policy->deterministic, policy->batch_invariant,
                              policy->allow_unverified})
    *Grow(1) = field;
  AddText(policy->require);
  AddText(policy->prefer);
  return true;
}

uint64_t Fingerprint::Hash() const {
  // Rotating keeps the chain two cycles a word; one multiplication then spreads it to the top bits.
  uint64_t hash = 0;
  for (const uint64_t word : words()) hash = std::rotl(hash, 11) + word;
  return (hash ^ hash >> 32) * 0x9E3779B97F4A7C15 >> 40;
}

inline PlanCache::Entry& PlanCache::Find() {
  for (size_t slot = fingerprint_.Hash();; ++slot) {
    Entry& entry = entries_[slot % kSlots];
    if (!entry.plan || std::ranges::equal(entry.fingerprint, fingerprint_.words())) return entry;
  }
}

Result<const Plan*> PlanCache::Add(const Dispatcher& host, const kw_request& request) {
  Request converted = KW_TRY(ToRequest(request, host.registry().catalogue()));
  // The next call with this fingerprint may bring other weights.
  converted.constants = 0;
  const Call call = KW_TRY(Bind(converted, host.registry().dtypes()));
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (!Present(call.outputs[i]) ||
        (i < converted.outputs.size() && Present(converted.outputs[i])))
      continue;
    return Fail(KW_INVALID_ARGUMENT, "{}: the output {} is missing; pass {}", call.op->name,
                call.op->outputs[i].name, host.registry().dtypes().Describe(call.outputs[i]));
  }
  std::unique_ptr<Plan> plan = KW_TRY(host.MakePlan(call, KW_TRY(ToPolicy(request.policy))));
  if (IsCpu(DeviceOf(call)) && plan->workspace_size() > workspace_.size())
    workspace_ = KW_TRY(Buffer::Allocate(plan->workspace_size()));

  if (++count_ > kSlots / 2) {
    for (Entry& entry : entries_) entry.plan.reset();
    count_ = 1;
  }
  Entry& entry = Find();
  entry.fingerprint.assign(fingerprint_.words().begin(), fingerprint_.words().end());
  entry.plan = std::move(plan);
  return entry.plan.get();
}

Result<void*> PlanCache::DeviceWorkspace(const Dispatcher& host, const Plan& plan, void* stream) {
  // Streams end without a word, so only a bound keeps their workspaces from piling up.
  constexpr size_t kMostStreams = 64;
  const kw_device device = DeviceOf(plan.call());
  const std::pair key(std::bit_cast<uint64_t>(device), stream);
  if (device_workspaces_.size() == kMostStreams && !device_workspaces_.contains(key)) {
    device_workspaces_.clear();
    outgrown_.clear();
  }
  auto& [memory, size] = device_workspaces_[key];
  if (size < plan.workspace_size()) {
    const size_t grown = std::max(plan.workspace_size(), 2 * size);
    Memory larger = KW_TRY(KW_TRY(host.registry().devices().Open(device)).Allocate(grown));
    outgrown_.push_back(std::exchange(memory, std::move(larger)));
    size = grown;
  }
  return memory.get();
}

Status PlanCache::Run(const Dispatcher& host, const kw_request& request, const char** kernel) {
  // An application's executor may run other work, and so another call, on a thread that waits.
  if (running_) [[unlikely]]
    return PlanCache().Run(host, request, kernel);
  const struct Running {
    ~Running() { flag = false; }
    bool& flag;
  } running{running_ = true};

  const Plan* plan = fingerprint_.Take(request) ? Find().plan.get() : nullptr;
  if (plan == nullptr) [[unlikely]]
    plan = KW_TRY(Add(host, request));
  void* workspace = workspace_.data();
  if (plan->workspace_size() > 0 && !IsCpu(DeviceOf(plan->call()))) [[unlikely]]
    workspace = KW_TRY(DeviceWorkspace(host, *plan, request.stream));
  Status ran = plan->Run({request.inputs, request.input_count},
                         {request.outputs, request.output_count}, workspace, request.stream);
  if (kernel != nullptr) *kernel = plan->kernel_name();
  return ran;
}

PlanCaches::PlanCaches()
    : serial_([] {
        static std::atomic<uint64_t> hosts = 0;
        return ++hosts;
      }()) {}

PlanCache& PlanCaches::OfThisThread() {
  struct Recent {
    uint64_t serial;
    PlanCache* cache;
  };
  thread_local constinit std::array<Recent, 4> recents{};
  Recent& recent = recents[serial_ % recents.size()];
  if (recent.serial != serial_) [[unlikely]] {
    const std::lock_guard lock(mutex_);
    recent = {serial_, &caches_[std::this_thread::get_id()]};
  }
  return *recent.cache;
}

}  // namespace keyway::host
