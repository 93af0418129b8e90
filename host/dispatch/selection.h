// The kernels that a `require` or a `prefer` names for one op.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "loader/registry.h"

namespace keyway::host {

class Selection {
 public:
  // Reads a list such as "matmul=blas,cpu". Entries for `op` replace those for all ops.
  static Result<Selection> Parse(const std::optional<std::string>& list, const Op& op,
                                 const Catalogue& catalogue);

  bool empty() const { return names_.empty(); }
  // Whether it binds other ops too, and so the steps of a recipe.
  bool for_all_ops() const { return for_all_ops_; }
  std::string text() const;
  // The position of the first entry that names the kernel, or the number of entries.
  size_t PositionOf(const Kernel& kernel) const;
  bool Names(const Kernel& kernel) const { return PositionOf(kernel) < names_.size(); }
  // Fails, with the reason, if a provider that it names is not loaded.
  Status CheckLoaded(const Registry& registry) const;

 private:
  std::vector<std::string> names_;  // "cpu" or "cpu:softmax"
  bool for_all_ops_ = false;
};

}  // namespace keyway::host
