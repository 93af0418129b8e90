// What stands behind the C API's opaque types, and the boundary that no exception crosses.
#pragma once

#include <memory>
#include <new>

#include "api/plan_cache.h"
#include "dispatch/dispatcher.h"
#include "keyway/keyway.h"

struct kw_error {
  keyway::host::Error error;
};

struct kw_host {
  std::unique_ptr<keyway::host::Dispatcher> dispatcher;
  keyway::host::PlanCaches caches;
};

struct kw_plan {
  std::unique_ptr<keyway::host::Plan> plan;
};

namespace keyway::host {

// An error that needs no memory, and that kw_error_free() leaves alone.
kw_error* OutOfMemory();

// A copy for kw_text_free().
Status GiveText(const std::string& text, char** given);

// Runs a function that returns a Status, as the body of one in the C API.
template <class Body>
kw_error* Guarded(Body body) noexcept {
  try {
    try {
      const Status status = body();
      return status ? nullptr : new kw_error{status.error()};
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      return new kw_error{{KW_FAILED, error.what()}};
    }
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

}  // namespace keyway::host
