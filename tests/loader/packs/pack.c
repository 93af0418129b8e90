/* A provider of relu for f32. CMakeLists.txt builds it many times, each with a fault of its own:
 * AT_LOAD, AT_ENTRY and AT_CREATE name the function below that runs at that moment. */
#include <fenv.h>
#include <keyway/provider.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "marker.h"

#ifndef AT_LOAD
#define AT_LOAD nothing
#endif
#ifndef AT_ENTRY
#define AT_ENTRY nothing
#endif
#ifndef AT_CREATE
#define AT_CREATE nothing
#endif

#define FAULT __attribute__((unused)) static void

static kw_status relu(const kw_call* call) {
  const float* x = call->inputs[0]->data;
  float* y = call->outputs[0]->data;
  const int64_t count = kw_numel(call->inputs[0]);
#ifdef _OPENMP
#pragma omp parallel for num_threads(2)
#endif
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] < 0 ? 0 : x[i];
  return KW_OK;
}

static kw_status create(const kw_services*, const char* const*, kw_instance*);

static kw_kernel kernel = {sizeof(kw_kernel), "relu_f32", relu, 0, 0, 0};
static const kw_kernel* kernels[] = {&kernel, &kernel};
static size_t kernel_count = 1;
static kw_provider provider = {
    sizeof(kw_provider), KW_ABI_MAJOR, KW_ABI_MINOR, &kw_contracts, create, 0, 0};
static const kw_provider* answer = &provider;
static const char* variant = "plain";
static kw_status created = KW_OK;

/* Defined by another library, or by none. */
const char* dependency_version(void);
void throw_exception(void);

FAULT nothing(void) {}
FAULT crash(void) { raise(SIGSEGV); }
FAULT hang(void) {
  for (;;) pause();
}
FAULT quit(void) {
  fputs("no licence found\n", stderr);
  exit(3);
}
FAULT chatter(void) {
  for (int i = 0; i < 100000; ++i) puts("more than any pipe holds");
  fflush(stdout);
}
FAULT flush_to_zero(void) {
  femode_t mode;
  fegetmode(&mode);
#ifdef __x86_64__
  mode.__mxcsr |= 0x8040;
#else
  mode |= 1U << 24;
#endif
  fesetmode(&mode);
}
FAULT be_unavailable(void) { created = KW_UNAVAILABLE; }
FAULT be_second_build(void) { variant = "second"; }
FAULT speak_next_major(void) { provider.abi_major = KW_ABI_MAJOR + 1; }
FAULT answer_null(void) { answer = NULL; }
FAULT register_twice(void) { kernel_count = 2; }
FAULT forget_run(void) { kernel.run = NULL; }
FAULT hold_other_contracts(void) {
  static const kw_bytes other = {"other", 5};
  provider.contracts = &other;
}

/* The first `known` bytes of a struct, grown to `size` with garbage, right before a guard page. */
static void* resized(const void* whole, uint32_t known, uint32_t size) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* copy = pages + page - size;
  mprotect(pages + page, page, PROT_NONE);
  memset(copy, 0xA5, size);
  memcpy(copy, whole, known);
  memcpy(copy, &size, sizeof size);
  return copy;
}
FAULT be_older(void) {
  answer = resized(&provider, offsetof(kw_provider, destroy), offsetof(kw_provider, destroy));
  kernels[0] = resized(&kernel, offsetof(kw_kernel, prepare), offsetof(kw_kernel, prepare));
}
FAULT be_newer(void) {
  provider.abi_minor = KW_ABI_MINOR + 7;
  answer = resized(&provider, sizeof provider, sizeof provider + 64);
  kernels[0] = resized(&kernel, sizeof kernel, sizeof kernel + 64);
}

__attribute__((constructor)) static void load(void) {
  leave_marker();
  AT_LOAD();
}

/* Its variant shows what it was told: by an option, by the environment, or by its dependency. */
static kw_status create(const kw_services* services, const char* const* options,
                        kw_instance* instance) {
  (void)services;
  AT_CREATE();
#ifdef USE_DEPENDENCY
  variant = dependency_version();
#endif
  instance->variant = getenv("KEYWAY_TEST_VARIANT") ? getenv("KEYWAY_TEST_VARIANT") : variant;
  for (; *options; ++options) instance->variant = *options;
  instance->kernels = kernels;
  instance->kernel_count = kernel_count;
  snprintf(instance->message, KW_MESSAGE_SIZE, "no accelerator is plugged in");
  return created;
}

const kw_provider* kw_provider_entry(uint16_t host_major, uint16_t host_minor) {
  (void)host_major;
  (void)host_minor;
  AT_ENTRY();
  return answer;
}
