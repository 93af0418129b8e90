#include "loader/recipe_kernels.h"

#include "contract/expand.h"
#include "core/hash.h"

namespace keyway::host {

RecipeKernels::RecipeKernels() {
  provider_.name = provider_.pack.name = provider_.binary_hash = Provider::kRecipe;
  provider_.pack.version = "1";
}

void RecipeKernels::RunOn(std::span<const std::unique_ptr<Provider>> providers) {
  for (const auto& other : providers) {
    provider_.host_devices = other->host_devices;
    if (other->kernels.empty()) continue;
    provider_.context_hash =
        Hash({provider_.context_hash, other->binary_hash, other->context_hash, other->variant});
  }
}

const Kernel* RecipeKernels::At(const Key& key) const {
  const Op& op = *key.op;
  if (op.recipes.empty() || !op.implemented) return nullptr;
  const std::lock_guard lock(mutex_);
  auto& [claim, kernel] = entries_[{&op, key.device, key.dtypes}];
  if (claim.op != nullptr) return &kernel;

  claim.op = &op;
  claim.device = key.device;
  claim.links = {{key.dtypes, op.name}};
  claim.inputs.assign(op.inputs.size(), {Layout::kStrided});
  claim.outputs.assign(op.outputs.size(), {Layout::kStrided});
  for (size_t dim = 0; dim < op.dims.size(); ++dim) {
    if (op.dims[dim].fixed) claim.fixed_dims.push_back(static_cast<int>(dim));
  }
  claim.known_attributes = op.attributes.size();
  claim.revision = op.revision;
  kernel = {&provider_, &claim, claim.links.data()};
  return &kernel;
}

const Kernel* RecipeKernels::For(const Call& call) const {
  // A `when` that cannot be evaluated is reported by whatever goes on to expand the recipe.
  const Result<const Recipe*> recipe = RecipeFor(call);
  return recipe && *recipe == nullptr ? nullptr : At(call.key());
}

}  // namespace keyway::host
