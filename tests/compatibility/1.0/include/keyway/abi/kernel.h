/* A kernel, and the call that it receives. */
#ifndef KEYWAY_ABI_KERNEL_H_
#define KEYWAY_ABI_KERNEL_H_

#include "keyway/abi/services.h"
#include "keyway/abi/tensor.h"

/* Owned by the host. It has already checked the op's rules and the claims of the kernel's contract;
 * only what tensors hold, such as indices, is left for the kernel to check. */
typedef struct kw_call {
  uint32_t struct_size;
  uint32_t input_count;
  uint32_t output_count;
  uint32_t attr_count;
  /* Every operand and attribute of the op, in the order that it declares them, with defaults filled
   * in. An absent operand is NULL. A variadic operand takes all remaining places. A later host may
   * append ones that the kernel does not know, absent or at their defaults, so expect no exact
   * count.
   *
   * An output overlaps an input only by being that very tensor, and only if the kernel claims
   * `in_place` or the output `updates` that input. The host does not call run() when every output
   * is empty. */
  const kw_tensor* const* inputs;
  const kw_tensor* const* outputs;
  const kw_attr* const* attrs;
  /* The services for this call. Use these, not the instance's: their thread count may differ. */
  const kw_services* services;
  /* What the provider's create() made. */
  void* instance;
  /* What prepare() made. */
  const void* state;
  /* At least as many bytes as prepare() asked for, aligned to 64, with any contents. */
  void* workspace;
  size_t workspace_size;
  /* The device's queue, on which all work must go. NULL on the CPU. */
  void* stream;
  /* KW_MESSAGE_SIZE bytes, in which a kernel that fails says why. */
  char* message;
} kw_call;

/* Zeroed by the host and filled in by prepare(). */
typedef struct kw_prepared {
  uint32_t struct_size;
  /* Owned by the provider until release(). May be NULL. */
  void* state;
  size_t workspace_size;
} kw_prepared;

/* A constant input in the kernel's own layout. The host owns the bytes and may move them, share
 * them between plans and drop the original, so they hold no pointers. */
typedef struct kw_packed {
  uint32_t struct_size;
  /* Which input to pack: one that the contract lists under `packs`. */
  uint32_t input;
  /* NULL when the host only asks for `size` and `tag`. Otherwise `size` bytes to fill, aligned
   * to 64. */
  void* data;
  size_t size;
  /* Names the layout: within a provider, the same tensor and tag must give the same bytes. Leave it
   * zero to take the input as it is. */
  uint64_t tag;
} kw_packed;

/* One entry of a provider's link registry. */
typedef struct kw_kernel {
  uint32_t struct_size;
  /* The name by which contracts refer to it. */
  const char* entry_point;
  /* Computes the outputs. It allocates nothing, changes no input, and leaves the floating-point
   * mode as it found it. Dims that the contracts do not fix may be smaller than prepare() saw.
   * [concurrent, with separate outputs and workspaces] */
  kw_status (*run)(const kw_call* call);
  /* Optional. Sees the largest shapes, but no data and no workspace. May return KW_DECLINED.
   * [concurrent] */
  kw_status (*prepare)(const kw_call* call, kw_prepared* prepared);
  /* Optional. Frees the state, once for each prepare() that succeeded. [exclusive] */
  void (*release)(void* instance, void* state);
  /* Optional. Called before prepare(), first to ask and then, unless the host has the bytes
   * already, to fill. Only the input to pack has data. [concurrent] */
  kw_status (*pack)(const kw_call* call, kw_packed* packed);
} kw_kernel;

#endif
