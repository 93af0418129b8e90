// What a caller demands of the kernels that serve it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "contract/op.h"
#include "core/settings.h"

namespace keyway::host {

// Whatever is unset comes from the host's policy, then the environment, then the defaults.
struct Policy {
  // This policy, with its gaps filled from `base`.
  Policy Over(const Policy& base) const;

  std::optional<Tier> precision;         // KEYWAY_PRECISION; standard by default.
  std::optional<bool> deterministic;     // KEYWAY_DETERMINISTIC
  std::optional<bool> batch_invariant;   // KEYWAY_BATCH_INVARIANT
  std::optional<bool> allow_unverified;  // KEYWAY_ALLOW_UNVERIFIED
  // Lists such as "mypack" or "matmul=blas,cpu": a provider, for one op or for all. A provider may
  // be narrowed to one kernel, as in "cpu:softmax". A `require` for all ops binds every call.
  std::optional<std::string> require;  // KEYWAY_REQUIRE
  std::optional<std::string> prefer;   // KEYWAY_PREFER
};

// "exact", "standard", "fast"
std::string_view Name(Tier tier);
Result<Tier> ParseTier(std::string_view name);

Result<Policy> PolicyFromEnvironment(const Settings& settings);

}  // namespace keyway::host
