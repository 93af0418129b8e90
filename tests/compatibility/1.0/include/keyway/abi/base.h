/* Versions, status codes, and the rules that every Keyway struct and function follows.
 *
 * Growth. A struct that can grow starts with `struct_size`, set by whoever allocates it, and only
 * gains fields at the end. Neither side touches a field that lies past that size, so arrays hold
 * pointers to such structs. Zero always means "the default". To copy one that the other side
 * allocated, copy the smaller of the two sizes, and set `struct_size` to your own.
 *
 * Ownership. Pointers are borrowed until the call returns unless a comment says otherwise. Text is
 * UTF-8 and ends in NUL. No C++ type, exception or allocator crosses the boundary.
 *
 * Threads. Each function carries one of these tags:
 *   [concurrent]  Any thread may call it, and several at once.
 *   [exclusive]   Any thread may call it, while no other call uses the same object.
 */
#ifndef KEYWAY_ABI_BASE_H_
#define KEYWAY_ABI_BASE_H_

#include <stddef.h>
#include <stdint.h>

/* A new minor version only adds fields, codes and extensions. Any two minor versions of one major
 * version work together. */
#define KW_ABI_MAJOR 1
#define KW_ABI_MINOR 0

#define KW_EXPORT __attribute__((visibility("default")))

/* Whether the struct at `pointer` is long enough to hold `field`. */
#define KW_HAS_FIELD(type, pointer, field) \
  ((pointer)->struct_size >= offsetof(type, field) + sizeof((pointer)->field))

/* Treat a code that you do not know as KW_FAILED. */
typedef int32_t kw_status;
enum {
  KW_OK = 0,
  KW_FAILED = 1,           /* No more specific code applies. */
  KW_INVALID_ARGUMENT = 2, /* A rule of the op, or of the function, is broken. */
  KW_OUT_OF_RANGE = 3,     /* A tensor holds a bad value, such as an index past the end. */
  KW_OUT_OF_MEMORY = 4,
  KW_DECLINED = 5,    /* From prepare: this kernel passes on this call. */
  KW_UNAVAILABLE = 6, /* A provider cannot work here, or no kernel may serve the call. */
  KW_NOT_FOUND = 7,   /* No op, dtype, provider, tensor or file has that name. */
  KW_BAD_DATA = 8,    /* A file or contract is malformed. */
  KW_LIMIT = 9,       /* A documented limit is exceeded, or a size overflows. */
  KW_CANCELLED = 10,
  KW_DEVICE_ERROR = 11
};

/* The size of the buffers into which a provider writes why it failed, NUL included. */
#define KW_MESSAGE_SIZE 512

#endif
