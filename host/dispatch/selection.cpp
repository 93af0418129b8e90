#include "dispatch/selection.h"

#include <algorithm>

#include "core/text.h"

namespace keyway::host {

Result<Selection> Selection::Parse(const std::optional<std::string>& list, const Op& op,
                                   const Catalogue& catalogue) {
  Selection general, specific;
  if (!list) return general;
  general.for_all_ops_ = true;
  for (const std::string_view entry : Split(*list, ",")) {
    const size_t equals = entry.find('=');
    if (equals == std::string_view::npos) {
      general.names_.emplace_back(entry);
    } else if (KW_TRY(catalogue.Find(Trim(entry.substr(0, equals)))) == &op) {
      specific.names_.emplace_back(Trim(entry.substr(equals + 1)));
    }
  }
  return specific.empty() ? general : specific;
}

std::string Selection::text() const { return Join(names_, " or "); }

size_t Selection::PositionOf(const Kernel& kernel) const {
  return std::ranges::find_if(names_,
                              [&](const std::string& name) {
                                return name == kernel.provider->name || name == kernel.Name();
                              }) -
         names_.begin();
}

Status Selection::CheckLoaded(const Registry& registry) const {
  for (const std::string& name : names_)
    KW_TRY(registry.FindProvider(name.substr(0, name.find(':'))));
  return {};
}

}  // namespace keyway::host
