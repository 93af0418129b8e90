// Runs a host's loops on PyTorch's threads, so that one process has one pool.
#pragma once

#include "keyway/abi/services.h"

namespace keyway::python {

class TorchThreads {
 public:
  // `library` is the path of a library that PyTorch has loaded. Raises ImportError.
  TorchThreads(const char* library, int32_t threads);

  // As kw_services.parallel_for.
  void ParallelFor(int64_t count, kw_task task, void* context) const;

 private:
  // From PyTorch's stable C interface, in torch/csrc/stable/c/shim.h.
  using Body = void (*)(int64_t begin, int64_t end, void* context);
  int32_t (*parallel_for_)(int64_t begin, int64_t end, int64_t grain, Body, void* context);
  int32_t (*get_num_threads_)(uint32_t* threads);

  int32_t threads_;
};

}  // namespace keyway::python
