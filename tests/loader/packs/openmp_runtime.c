/* Behaves as LLVM's and Intel's OpenMP runtimes do when a process holds two of them: each registers
 * in the environment when it is first called, and the second aborts. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((visibility("default"))) int omp_get_max_threads(void) {
  const char* other = getenv("KEYWAY_TEST_OPENMP_RUNTIME");
  if (other) {
    fprintf(stderr, "OMP: Error #15: Initializing %s, but found %s already initialized.\n", NAME,
            other);
    abort();
  }
  setenv("KEYWAY_TEST_OPENMP_RUNTIME", NAME, 1);
  return 1;
}

__attribute__((visibility("default"))) const char* dependency_version(void) { return NAME; }
