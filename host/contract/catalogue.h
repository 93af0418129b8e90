// All ops and dtypes that a host knows. A copy is cheap, and shares the ops.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "contract/op.h"
#include "core/dtype.h"

namespace keyway::host {

struct Catalogue {
  // Suggests the nearest name if there is none.
  Result<const Op*> Find(std::string_view name) const;

  DTypes dtypes;
  std::map<std::string, std::shared_ptr<const Op>, std::less<>> ops;
};

}  // namespace keyway::host
