#include "contract/findings.h"

#include <algorithm>

namespace keyway::host {

std::string_view Name(Level level) {
  constexpr std::string_view kNames[] = {"schema", "signature", "shape", "dtype", "bench"};
  return kNames[static_cast<size_t>(level)];
}

Reporter Reporter::At(std::string_view field) const {
  return {*findings_, (where_ + '.').append(field), subject_};
}

Reporter Reporter::At(std::string_view field, size_t index) const {
  return {*findings_, fmt::format("{}.{}[{}]", where_, field, index), subject_};
}

void Reporter::Add(Level level, Finding::Kind kind, std::string_view message) const {
  findings_->push_back({level, kind, where_, fmt::format("{}: {}", subject_, message)});
}

void Reporter::Add(Level level, const Error& error) const {
  using Kind = Finding::Kind;
  Add(level,
      error.code == KW_NOT_FOUND ? Kind::kUnknown
      : error.code == KW_LIMIT   ? Kind::kLimit
                                 : Kind::kError,
      error.message);
}

size_t Reporter::problems() const {
  return findings_->size() -
         std::ranges::count(*findings_, Finding::Kind::kWarning, &Finding::kind);
}

}  // namespace keyway::host
