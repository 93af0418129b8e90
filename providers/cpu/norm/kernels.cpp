// Lists the norms.
#include "common/registry.h"
#include "cpu/norm/backward.h"
#include "cpu/norm/forward.h"

namespace keyway::cpu::reduction {
namespace {

KEYWAY_KERNELS(kw::Kernel<RowNorm<Norm::kRms>>("rms_norm"),
               kw::Kernel<RowNorm<Norm::kLayer>>("layer_norm"),
               kw::Kernel<RowNorm<Norm::kL2>>("l2_norm"), kw::Kernel<GroupNorm>("group_norm"),
               kw::Kernel<NormBackward<Norm::kRms>>("rms_norm_backward"),
               kw::Kernel<NormBackward<Norm::kLayer>>("layer_norm_backward"));

}  // namespace
}  // namespace keyway::cpu::reduction
