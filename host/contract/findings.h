// Collects findings while contracts are lowered.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "contract/lower.h"

namespace keyway::host {

// Reports about one place in the contracts. At() gives the reporter for a field within it.
class Reporter {
 public:
  Reporter(std::vector<Finding>& findings, std::string where, std::string subject)
      : findings_(&findings), where_(std::move(where)), subject_(std::move(subject)) {}

  Reporter At(std::string_view field) const;
  Reporter At(std::string_view field, size_t index) const;
  const std::string& where() const { return where_; }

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
  std::vector<Finding>* findings_;
  std::string where_, subject_;
};

}  // namespace keyway::host
