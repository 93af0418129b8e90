// Collects findings while contracts are lowered.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "contract/lower.h"

namespace keyway::host {

// Reports about one place in the contracts. At() gives the reporter for a field within it.
class Reporter {
 public:
  Reporter(std::vector<Finding>& findings, std::string where, std::string subject)
      : findings_(&findings),
        origin_(std::make_shared<Origin>(Origin{std::move(where), std::move(subject)})) {}

  // Start-up passes thousands of sound fields, so no text is made yet: `field` must be a literal.
  Reporter At(std::string_view field, size_t index = kNoIndex) const;
  std::string where() const;

  void Add(Level level, Finding::Kind kind, std::string_view message) const;
  // What is not found is Kind::kUnknown, since a later host may know it.
  void Add(Level level, const Error& error) const;

  template <class... Args>
  void Reject(Level level, fmt::format_string<Args...> format, Args&&... args) const {
    Add(level, Finding::Kind::kError, fmt::vformat(format, fmt::make_format_args(args...)));
  }

  // The value, or else T() and a finding.
  template <class T>
  T Take(Level level, Result<T> result) const {
    if (result) return *std::move(result);
    Add(level, result.error());
    return T();
  }

  // How many findings there are, warnings aside. A step has failed if this grew.
  size_t problems() const;

 private:
  static constexpr size_t kNoIndex = SIZE_MAX;
  struct Origin {
    std::string where, subject;
  };
  struct Step {
    std::string_view field;
    size_t index;
  };

  std::vector<Finding>* findings_;
  std::shared_ptr<const Origin> origin_;
  std::array<Step, 4> steps_{};
  size_t depth_ = 0;
};

}  // namespace keyway::host
