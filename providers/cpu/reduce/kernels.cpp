// Lists the reductions.
#include "common/registry.h"
#include "cpu/reduce/count_equal.h"
#include "cpu/reduce/cumsum.h"
#include "cpu/reduce/reducers.h"

namespace keyway::cpu::reduction {
namespace {

KEYWAY_KERNELS(kw::Kernel<ReduceValues<ByAxes, Add>>("reduce_sum"),
               kw::Kernel<ReduceValues<ByAxes, Add, true>>("reduce_mean"),
               kw::Kernel<ReduceValues<ByAxes, Largest>>("reduce_max"),
               kw::Kernel<ReduceValues<ByAxes, Smallest>>("reduce_min"),
               kw::Kernel<ReduceValues<ByShape, Add>>("reduce_sum_to"),
               kw::Kernel<ReduceValues<ByShape, Add>>("tile_backward"),
               kw::Kernel<ReduceValues<ByShape, Largest>>("reduce_max_to"),
               kw::Kernel<ReducePositions<Largest>>("argmax"),
               kw::Kernel<ReducePositions<Smallest>>("argmin"),
               kw::Kernel<ReduceMaxToBackward>("reduce_max_to_backward"),
               kw::Kernel<Cumsum>("cumsum"), kw::Kernel<CountEqual>("count_equal"));

}  // namespace
}  // namespace keyway::cpu::reduction
