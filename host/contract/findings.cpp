#include "contract/findings.h"

namespace keyway::host {

std::string_view Name(Level level) {
  constexpr std::string_view kNames[] = {"schema", "signature", "shape", "dtype", "bench"};
  return kNames[static_cast<size_t>(level)];
}

Reporter Reporter::At(std::string_view field, size_t index) const {
  Reporter inner = depth_ < steps_.size() ? *this : Reporter(*findings_, where(), origin_->subject);
  inner.steps_[inner.depth_++] = {field, index};
  return inner;
}

std::string Reporter::where() const {
  std::string where = origin_->where;
  for (const Step& step : std::span(steps_).first(depth_)) {
    (where += '.') += step.field;
    if (step.index != kNoIndex) where += fmt::format("[{}]", step.index);
  }
  return where;
}

void Reporter::Add(Level level, Finding::Kind kind, std::string_view message) const {
  findings_->push_back({level, kind, where(), fmt::format("{}: {}", origin_->subject, message),
                        problems() + (kind == Finding::Kind::kWarning ? 0 : 1)});
}

void Reporter::Add(Level level, const Error& error) const {
  using Kind = Finding::Kind;
  Add(level,
      error.code == KW_NOT_FOUND ? Kind::kUnknown
      : error.code == KW_LIMIT   ? Kind::kLimit
                                 : Kind::kError,
      error.message);
}

size_t Reporter::problems() const { return findings_->empty() ? 0 : findings_->back().problems; }

}  // namespace keyway::host
