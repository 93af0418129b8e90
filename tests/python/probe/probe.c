// Kernels that report how they were called.
#define _GNU_SOURCE
#include <keyway/provider.h>
#include <unistd.h>

static kw_status address(const kw_call* call) {
  *(int64_t*)call->outputs[0]->data = (intptr_t)call->inputs[0]->data;
  return KW_OK;
}

static kw_status handshake(const kw_call* call) {
  volatile int64_t* flags = call->inputs[0]->data;
  flags[0] = 1;
  for (int waits = 0; waits < 20000 && flags[1] == 0; ++waits) usleep(1000);
  *(int64_t*)call->outputs[0]->data = flags[1];
  return KW_OK;
}

static void note_thread(void* ids, int64_t index, int32_t worker) {
  (void)worker;
  usleep(10000);
  ((int64_t*)ids)[index] = gettid();
}

static kw_status threads(const kw_call* call) {
  const kw_tensor* ids = call->outputs[0];
  call->services->parallel_for(call->services, ids->dims[0], note_thread, ids->data);
  return KW_OK;
}

#define KERNEL(name) \
  static const kw_kernel name##_kernel = {sizeof(kw_kernel), .entry_point = #name, .run = name}
KERNEL(address);
KERNEL(handshake);
KERNEL(threads);

KW_PROVIDER(&address_kernel, &handshake_kernel, &threads_kernel)
