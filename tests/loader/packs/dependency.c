/* An ordinary library that a pack links. */
#include "marker.h"

__attribute__((constructor)) static void load(void) { leave_marker(); }

__attribute__((visibility("default"))) const char* dependency_version(void) { return VERSION; }
