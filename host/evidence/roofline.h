// The most that this machine can do, measured: arithmetic, and bandwidth at each size of working
// set.
#pragma once

#include <map>

#include "contract/call.h"
#include "core/services.h"
#include "loader/device.h"

namespace keyway::host {

// The least work that a call needs, by its op's contract.
struct Work {
  static Work Of(const Call& call);

  double flops = 0, bytes = 0;
  bool in_f64 = false;
};

// Each figure is measured when it is first asked for, with all of the host's threads.
class Roofline {
 public:
  explicit Roofline(const Services& services) : services_(services) {}

  // Of fused multiply-adds in f32, on the widest vectors that the CPU has.
  double FlopsPerSecond();
  // Of reading, or of copying if that is faster, in a working set of about that size.
  double BytesPerSecond(double bytes);

  // The time that the roofline allows for the work, as a share of `seconds`. An accelerator's roof
  // is the bandwidth of its own copies, since the host cannot measure its arithmetic.
  double Share(const Work& work, double seconds, const Device& device = {});

  // The bandwidths measured so far, by size.
  const std::map<double, double>& bandwidths() const { return bandwidths_; }

 private:
  const Services& services_;
  double flops_ = 0;
  std::map<double, double> bandwidths_, device_bandwidths_;
};

}  // namespace keyway::host
