// Lists the softmaxes and losses.
#include "common/registry.h"
#include "cpu/softmax/cross_entropy.h"
#include "cpu/softmax/masked.h"
#include "cpu/softmax/soft_targets.h"
#include "cpu/softmax/softmax.h"

namespace keyway::cpu::reduction {
namespace {

KEYWAY_KERNELS(kw::Kernel<Softmax>("softmax"), kw::Kernel<LogSoftmax>("log_softmax"),
               kw::Kernel<SoftmaxBackward<false>>("softmax_backward"),
               kw::Kernel<SoftmaxBackward<true>>("log_softmax_backward"),
               kw::Kernel<MaskedSoftmax>("masked_softmax"),
               kw::Kernel<CrossEntropy>("softmax_cross_entropy"),
               kw::Kernel<CrossEntropyBackward>("softmax_cross_entropy_backward"),
               kw::Kernel<SoftCrossEntropy>("soft_cross_entropy"),
               kw::Kernel<SoftCrossEntropyBackward>("soft_cross_entropy_backward"));

}  // namespace
}  // namespace keyway::cpu::reduction
