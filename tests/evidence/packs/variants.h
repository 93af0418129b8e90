/* Makes several kernels of one function, which is told by a number which of them to be. */
#ifndef KEYWAY_TESTS_EVIDENCE_VARIANTS_H_
#define KEYWAY_TESTS_EVIDENCE_VARIANTS_H_

#include "keyway/provider.h"

/* For lists of the form X(function, variant). The entry point is "<function>_<variant>". */
#define AS_NUMBER(function, variant) function##_##variant,
#define AS_KERNEL(function, variant)                                                            \
  static kw_status run_##function##_##variant(const kw_call* call) {                            \
    return function(call, function##_##variant);                                                \
  }                                                                                             \
  static kw_status prepare_##function##_##variant(const kw_call* call, kw_prepared* prepared) { \
    return prepare(call, prepared, function##_##variant);                                       \
  }                                                                                             \
  static const kw_kernel kernel_##function##_##variant = {                                      \
      sizeof(kw_kernel), #function "_" #variant, run_##function##_##variant,                    \
      prepare_##function##_##variant};
#define AS_POINTER(function, variant) &kernel_##function##_##variant,

#endif
