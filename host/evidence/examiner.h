// Runs kernels that are not yet trusted: in a helper process, or in this one if the settings say
// so.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "evidence/case.h"
#include "evidence/outcome.h"
#include "loader/helper_process.h"
#include "loader/registry.h"

namespace keyway::host {

class Checker;

// One thread uses it at a time. Its helper starts when needed, and again after a crash. An error
// says nothing of the kernel: the helper could not run, or the work was cancelled.
class Examiner {
 public:
  // All three outlive it.
  Examiner(const Settings& settings, const Registry& registry, const Services& services);
  ~Examiner();

  const Registry& registry() const { return registry_; }

  // An outcome for each case, up to the first that fails.
  Result<std::vector<Outcome>> Try(const Kernel& kernel, std::span<const Case> cases);

  // An outcome for each kernel, after about `seconds`. All admit the call. If one is a recipe,
  // `steps` are from KernelsForSteps().
  Result<std::vector<Outcome>> Time(std::span<const Kernel* const> kernels, const Call& call,
                                    double seconds, std::span<const Kernel* const> steps = {});

  // Starts the helper, which gets ready while the caller does something else.
  Status Start();
  // Ends the helper, whose memory a faulty kernel may have damaged.
  void Stop() { helper_.reset(); }

 private:
  bool in_process() const { return settings_.helper == HelperMode::kInProcess; }
  Status Submit(std::string_view job);
  // If the helper dies, that is the outcome, unless the kernel cannot be the cause.
  Result<Outcome> Receive(double effort);

  const Settings& settings_;
  const Registry& registry_;
  const Services& services_;
  std::unique_ptr<HelperProcess> helper_;
  bool ready_ = false;
  std::unique_ptr<Checker> checker_;
};

}  // namespace keyway::host
