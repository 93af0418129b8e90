// The plans of one compilation. Nodes with the same call share one, as a model's layers do.
#pragma once

#include <unordered_map>

#include "dispatch/dispatcher.h"

namespace keyway::host {

class Planner {
 public:
  Planner(const Dispatcher& host, Policy policy) : host_(host), policy_(std::move(policy)) {}

  const Dispatcher& host() const { return host_; }

  // It may pack the call's constants.
  Result<std::shared_ptr<const Plan>> PlanFor(const Call& call);
  // What would run the call. Nothing is packed. If an operand is on a device, all are taken to be.
  Result<std::shared_ptr<const Plan>> Preview(Call call);

 private:
  const Dispatcher& host_;
  const Policy policy_;
  std::unordered_map<std::string, Result<std::shared_ptr<const Plan>>> plans_;
};

}  // namespace keyway::host
