#include "dispatch/policy.h"

#include "core/text.h"

namespace keyway::host {
namespace {

constexpr std::string_view kTiers[] = {"exact", "standard", "fast"};

Result<std::optional<bool>> Switch(const Settings& settings, const char* name) {
  const std::string value = settings.Environment(name);
  if (value.empty()) return std::optional<bool>();
  if (value == "1" || value == "true") return std::optional(true);
  if (value == "0" || value == "false") return std::optional(false);
  return Fail(KW_INVALID_ARGUMENT, "{} is \"{}\"; set it to 1 or 0", name, value);
}

std::optional<std::string> List(const Settings& settings, const char* name) {
  std::string value = settings.Environment(name);
  return value.empty() ? std::nullopt : std::optional(std::move(value));
}

}  // namespace

Policy Policy::Over(const Policy& base) const {
  const auto pick = [&](auto field) { return this->*field ? this->*field : base.*field; };
  return {pick(&Policy::precision),       pick(&Policy::deterministic),
          pick(&Policy::batch_invariant), pick(&Policy::allow_unverified),
          pick(&Policy::require),         pick(&Policy::prefer)};
}

std::string_view Name(Tier tier) { return kTiers[static_cast<size_t>(tier)]; }

Result<Tier> ParseTier(std::string_view name) {
  const auto* const found = std::ranges::find(kTiers, name);
  if (found != std::end(kTiers)) return static_cast<Tier>(found - kTiers);
  return Fail(KW_INVALID_ARGUMENT,
              "unknown precision \"{}\"; the choices are exact, standard and fast", name);
}

Result<Policy> PolicyFromEnvironment(const Settings& settings) {
  Policy policy;
  if (const auto tier = List(settings, "KEYWAY_PRECISION"))
    policy.precision = KW_TRY(ParseTier(*tier).In("KEYWAY_PRECISION"));
  policy.deterministic = KW_TRY(Switch(settings, "KEYWAY_DETERMINISTIC"));
  policy.batch_invariant = KW_TRY(Switch(settings, "KEYWAY_BATCH_INVARIANT"));
  policy.allow_unverified = KW_TRY(Switch(settings, "KEYWAY_ALLOW_UNVERIFIED"));
  policy.require = List(settings, "KEYWAY_REQUIRE");
  policy.prefer = List(settings, "KEYWAY_PREFER");
  return policy;
}

}  // namespace keyway::host
