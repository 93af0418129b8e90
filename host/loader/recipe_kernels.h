// Recipes in the form of kernels, so that they are ranked, timed, pinned and explained as any other
// is. They belong to the built-in provider "recipe", and have no code of their own to link.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "loader/provider.h"

namespace keyway::host {

// Safe from many threads.
class RecipeKernels {
 public:
  RecipeKernels();

  // What a recipe costs depends on all of these, whose kernels run its steps.
  void RunOn(std::span<const std::unique_ptr<Provider>> providers);

  const Provider& provider() const { return provider_; }
  // "recipe:OP", or null if the op has no recipe. It takes any layout.
  const Kernel* At(const Key& key) const;
  // The same, but null also if none applies to the call.
  const Kernel* For(const Call& call) const;

 private:
  struct Entry {
    Claim claim;
    Kernel kernel{};
  };

  Provider provider_;
  mutable std::mutex mutex_;
  // Made on demand, since any device may ask at any of an op's keys.
  mutable std::map<std::tuple<const Op*, int32_t, OperandDTypes>, Entry> entries_;
};

}  // namespace keyway::host
