// Checks contracts and turns them into ops and claims. `keyway validate`, `keyway embed` and the
// loader all use these same checks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "contract/catalogue.h"
#include "contract/claim.h"

namespace keyway::v1 {
class Contracts;
}

namespace keyway::host {

enum class Level : uint8_t { kSchema, kSignature, kShape, kDType, kBench };

// "schema"
std::string_view Name(Level level);

struct Finding {
  enum class Kind : uint8_t {
    kError,
    kWarning,
    kUnknown,    // An op, dtype or claim that a later host may know. The loader skips just that.
    kDuplicate,  // An error: one entry point is bound twice at one key.
    kLimit,      // An error: a documented limit is exceeded.
  };

  Level level;
  Kind kind;
  std::string where;  // The path of a field, such as "op[3].input[1].dtype".
  std::string message;
  size_t problems = 0;  // Reporter::problems(), once it was added.
};

inline constexpr size_t kMaxContractBytes = size_t{16} << 20;
inline constexpr size_t kMaxKernels = 65536;

// What one set of contracts holds. Whatever has a finding other than a warning is left out.
struct Pack {
  // Empty if there is no `provider` block.
  std::string name, version, doc;
  std::vector<std::string> cpu_features, host_features, environment;
  uint32_t abi_major = 0, abi_minor = 0;

  std::vector<std::string> block_types;
  std::vector<const Op*> ops;  // Those that it defines.
  std::vector<Claim> claims;
  std::vector<Finding> findings;
};

struct LowerOptions {
  // The bench level binds every workload, which start-up can skip for contracts checked at build
  // time.
  bool check_workloads = true;
  // Spec-only ops that get every level, and not just the schema's.
  std::vector<std::string> check_ops;
  // The build has checked these very bytes, so most expressions are parsed only when first used.
  bool trusted = false;
};

// Adds the ops and block types of `contracts` to `catalogue`, and reports every finding. To add all
// or nothing, pass a copy.
Pack Lower(const v1::Contracts& contracts, Catalogue& catalogue, const LowerOptions& options = {});
// The same for serialized contracts. Fails if they are corrupt (KW_BAD_DATA) or too large
// (KW_LIMIT).
Result<Pack> Lower(std::string_view bytes, Catalogue& catalogue, const LowerOptions& options = {});

}  // namespace keyway::host
