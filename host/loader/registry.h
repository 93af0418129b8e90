// Everything that a host found: providers, ops, and the table of alternatives. It never changes
// once opened, so any thread may read it.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/services.h"
#include "loader/cache.h"
#include "loader/devices.h"
#include "loader/provider.h"
#include "loader/recipe_kernels.h"

namespace keyway::host {

// The ops and block types that come with Keyway.
Catalogue BundledCatalogue();

class Registry {
 public:
  // Takes resolved settings. A provider that cannot be used is listed with the reason, and is no
  // error. `services` outlives the registry.
  static Result<std::unique_ptr<Registry>> Open(const Settings& settings, const Services& services);
  // For the helper: the reference and just these library files, with no trial and no cache. Of the
  // settings, only `provider_options` and `log` count.
  static Result<std::unique_ptr<Registry>> OpenOnly(std::span<const fs::path> libraries,
                                                    const Settings& settings,
                                                    const Services& services);

  // The host's one cache, so that what is wrong with it is said once.
  const Cache& cache() const { return *cache_; }
  // Writes what the trial loads found into an evidence folder. A host with no helper needs that to
  // know each provider's `variant` and `context_hash`.
  Status ExportTrials(const fs::path& folder) const;

  const Catalogue& catalogue() const { return catalogue_; }
  const DTypes& dtypes() const { return catalogue_.dtypes; }

  // In search order, with the reference last.
  std::span<const std::unique_ptr<Provider>> providers() const { return providers_; }
  const Provider& reference() const { return *providers_.back(); }
  // A loaded provider. The error gives the reason that it is not, or the nearest name.
  Result<const Provider*> FindProvider(std::string_view name) const;

  const Devices& devices() const { return devices_; }

  // All kernels of an op, describe-only ones too, by declared priority and then name; the
  // reference's come last.
  std::span<const Kernel* const> KernelsOf(const Op& op) const;
  // Those at one key that can be linked, in the same order.
  std::vector<const Kernel*> Alternatives(const Key& key) const;
  // They are in none of the lists above.
  const RecipeKernels& recipes() const { return recipes_; }

 private:
  class Builder;

  std::unique_ptr<Cache> cache_;
  Catalogue catalogue_;
  std::vector<std::unique_ptr<Provider>> providers_;
  std::unordered_map<const Op*, std::vector<const Kernel*>> kernels_;
  RecipeKernels recipes_;
  Devices devices_{*this};
  std::vector<std::pair<std::string, std::string>> trial_records_;  // By their names in the cache.
};

}  // namespace keyway::host
