// The services that a host lends to providers, and the threads behind them.
#pragma once

#include <atomic>
#include <memory>

#include "core/settings.h"
#include "keyway/abi/services.h"

namespace keyway::host {

class ThreadPool;

class Services {
 public:
  // Takes `threads`, `executor` and `log` from resolved settings. Threads start when first needed.
  explicit Services(const Settings& settings);
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services();

  const kw_services* abi() const { return &abi_; }
  int threads() const { return abi_.threads; }

  // Sends spinning workers to sleep, before a kernel that brings its own threads.
  void StandAside() const;

  // Safe in a signal handler.
  void SetCancelled(bool cancelled) { cancelled_.store(cancelled, std::memory_order_relaxed); }
  bool cancelled() const { return cancelled_.load(std::memory_order_relaxed); }

 private:
  Settings settings_;
  std::unique_ptr<ThreadPool> pool_;
  std::atomic<bool> cancelled_ = false;
  kw_services abi_;
};

}  // namespace keyway::host
