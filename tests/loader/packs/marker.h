/* Every test library says when its code runs: a line in the file that KEYWAY_TEST_MARKER names,
 * holding the id of the process. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static inline void leave_marker(void) {
  const char* path = getenv("KEYWAY_TEST_MARKER");
  FILE* file = path ? fopen(path, "a") : NULL;
  if (!file) return;
  fprintf(file, "%d\n", (int)getpid());
  fclose(file);
}
