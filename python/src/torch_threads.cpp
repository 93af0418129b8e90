#include "torch_threads.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <climits>
#include <new>

#include "host.h"

namespace keyway::python {
namespace {

// One worker's run of tasks. CPUs fetch cache lines in pairs.
struct alignas(128) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

struct Loop {
  kw_task task;
  void* context;
  Share* shares;
  int32_t workers;
};

// A worker starts on the same share in every loop of one size, and so finds it in its cache. Then
// it helps the others. If PyTorch gives one thread several workers' numbers, the first will do.
void Work(int64_t worker, int64_t, void* context) {
  const Loop& loop = *static_cast<const Loop*>(context);
  // PyTorch's threads may flush subnormals, and kernels are proven in the default mode.
  femode_t mode;
  fegetmode(&mode);
  fesetmode(FE_DFL_MODE);
  for (int32_t step = 0; step < loop.workers; ++step) {
    Share& share = loop.shares[(worker + step) % loop.workers];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
      if (index < share.end) loop.task(loop.context, index, static_cast<int32_t>(worker));
    }
  }
  fesetmode(&mode);
}

template <class Function>
void Link(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(library != nullptr ? dlsym(library, name) : nullptr);
  if (function == nullptr) {
    Raise(PyExc_ImportError, "this PyTorch has no %s, which Keyway needs; install a later one",
          name);
  }
}

}  // namespace

TorchThreads::TorchThreads(const char* library, int32_t threads) : threads_(threads) {
  void* const loaded = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  Link(loaded, "torch_parallel_for", parallel_for_);
  Link(loaded, "torch_get_num_threads", get_num_threads_);
}

void TorchThreads::ParallelFor(int64_t count, kw_task task, void* context) const {
  uint32_t available = 1;
  get_num_threads_(&available);
  const auto workers = static_cast<int32_t>(std::min<int64_t>({count, threads_, available}));
  if (workers <= 1) {
    for (int64_t index = 0; index < count; ++index) task(context, index, 0);
    return;
  }
  // On the stack, because a run allocates nothing and loops may nest.
  auto* const shares = static_cast<Share*>(
      __builtin_alloca_with_align(workers * sizeof(Share), alignof(Share) * CHAR_BIT));
  const auto start = [&](int64_t worker) {
    return worker * (count / workers) + std::min(worker, count % workers);
  };
  for (int32_t worker = 0; worker < workers; ++worker)
    new (shares + worker) Share{start(worker), start(worker + 1)};
  Loop loop{task, context, shares, workers};
  parallel_for_(0, workers, 1, Work, &loop);
}

}  // namespace keyway::python
