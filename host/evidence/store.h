// Verdicts and timings, kept in the cache: one record for each build of a provider and each op.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "evidence/cases.h"
#include "evidence/evidence.h"
#include "evidence/outcome.h"

namespace keyway::host {

// Safe from many threads. Nothing is written until Flush().
class Store {
 public:
  // Timings count only at that number of threads.
  Store(const Registry& registry, int threads);
  ~Store();

  std::optional<Verdict> Find(const Kernel& kernel);
  // The quick set never overrules the full one.
  void Put(const Kernel& kernel, const Verdict& verdict, Depth depth);

  // What Evidence::Compare gives, and how far the call that was timed is from this one.
  struct Comparison {
    Timing a, b;
    double distance;
  };
  // A timing stands for calls this far from it: a factor of 50 in the size of an elementwise call.
  // Within that, a tuned one comes before the gate's.
  static constexpr double kReach = 8;
  std::optional<Comparison> Nearest(const Kernel& a, const Kernel& b, const Call& call);
  // The outcomes of one interleaved run, for the kernels that were timed in it.
  void Put(std::span<const Kernel* const> kernels, std::span<const Outcome> outcomes,
           const Call& call, bool tuned);

  // Takes in what other processes have stored about the kernel since its record was read.
  void Refresh(const Kernel& kernel);
  void Flush();

  // Writes all that is known of the loaded providers into an evidence folder.
  Status Export(const fs::path& folder);

 private:
  struct Record;

  std::string IdOf(const Kernel& kernel) const;
  Record& RecordOf(const Kernel& kernel);
  void Reload(Record& record) const;

  const Registry& registry_;
  const int threads_;
  std::mutex mutex_;
  std::map<std::pair<const Provider*, const Op*>, std::unique_ptr<Record>> records_;
};

}  // namespace keyway::host
