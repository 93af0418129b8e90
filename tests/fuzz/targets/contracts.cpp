// Lowering of serialized contracts, as they come out of a pack's note.
#include "contract/call_text.h"
#include "contract/lower.h"
#include "fuzz/targets/support.h"
#include "keyway/contracts.pb.h"
#include "text/contract_files.h"

namespace keyway::fuzz {
namespace {

bool LowerContracts(std::string_view input) {
  host::Catalogue catalogue = Bundled();
  const host::Result<host::Pack> pack = host::Lower(input, catalogue);
  if (!pack) return false;
  // Whatever lowering keeps must be safe to use.
  for (const host::Op* op : pack->ops) {
    for (const host::Workload& workload : op->workloads) {
      const auto call = ParseCall(*op, workload.call, catalogue.dtypes);
      if (!call) continue;
      ExpandRecipes(*call, catalogue);
      for (const host::Claim& claim : pack->claims) {
        if (claim.op == op) static_cast<void>(claim.Admits(*call));
      }
    }
  }
  return !pack->ops.empty() || !pack->claims.empty();
}

// A pack that defines a bundled op anew, and claims it.
std::string PackWith(const host::Op& op) {
  v1::Contracts contracts;
  contracts.mutable_provider()->set_name("seed");
  contracts.mutable_provider()->set_version("1.0.0");
  v1::Op& copy = *contracts.add_op() = *op.source;
  copy.set_name("seed." + op.name);
  copy.set_doc("d");
  copy.clear_variant_of();
  v1::Kernel& kernel = *contracts.add_kernel();
  kernel.add_op(copy.name());
  kernel.add_dtypes("*");
  return contracts.SerializeAsString();
}

std::vector<std::string> ContractSeeds() {
  std::vector<std::string> seeds;
  for (const char* folder :
       {"contracts/blas", "examples/add_norm", "examples/log4", "examples/mat4"}) {
    const host::fs::path path = host::fs::path(KEYWAY_SOURCE_DIR) / folder;
    seeds.push_back(Must(host::ContractFiles({&path, 1}).Serialize(Bundled())));
  }
  for (const auto& [name, op] : Bundled().ops) {
    if (op->implemented) seeds.push_back(PackWith(*op));
  }
  return seeds;
}

}  // namespace

const Target kContracts = {"contracts", LowerContracts, ContractSeeds};

}  // namespace keyway::fuzz
