// The threads behind kw_services.parallel_for.
#pragma once

#include <atomic>
#include <memory>

#include "keyway/abi/services.h"

namespace keyway::host {

// The workers serve one loop at a time. A loop that finds them taken, because it is nested or comes
// from another thread, runs on its caller alone, so nothing queues and no CPU is asked for twice.
class ThreadPool {
 public:
  // `threads` counts the caller. The others start with the first loop, and anew after a fork.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  // The caller is worker 0. It waits only for workers that have joined in, never for one to wake.
  void ParallelFor(int64_t count, kw_task task, void* context);

  // Workers stop spinning, and sleep until the next loop.
  void StandAside() { resting_.store(true, std::memory_order_relaxed); }

 private:
  class Crew;

  const int threads_;
  std::atomic<bool> resting_ = false;
  // 0 while the workers are free, and otherwise the fork generation of the process that took them.
  alignas(64) std::atomic<uint32_t> taken_ = 0;
  std::unique_ptr<Crew> crew_;
};

}  // namespace keyway::host
