// conv2d and conv3d, as products of filters with patches.
#include "common/registry.h"
#include "cpu/conv/depthwise.h"
#include "cpu/conv/patches.h"

namespace keyway::cpu {
namespace {

struct Scratch {
  Scratch(kw::Call call, kw::Workspace& workspace)
      : conv(call),
        gemm(workspace, call.output().dtype(),
             std::max(GemmScratch(call.output().dtype(), conv.filters, conv.outputs(),
                                  conv.channels * conv.taps()),
                      conv.channels == 1 ? kDepthwiseScratch : 0)) {}

  Convolution conv;
  ComputeBuffers gemm;
};

void Convolve(kw::Call call, const Scratch& scratch) {
  const Convolution& conv = scratch.conv;
  const int64_t m = conv.filters, n = conv.outputs(), k = conv.channels * conv.taps();
  DispatchCompute(call.output().dtype(), [&]<class T>() {
    if (TryDepthwise<T>(call, conv, scratch.gemm)) return;
    Partition(call, conv.images * conv.groups, m, n, k)
        .ForEach([&](int64_t item, const Region& part, int worker) {
          const int64_t filter = item % conv.groups * m;
          const Patches<T> patches(conv, call.input(0), item);
          const Product product{.m = m,
                                .n = n,
                                .k = k,
                                .a = Dense(call.input(1), filter * k, k),
                                .b = patches.input(),
                                .c = Dense(call.output(), item * m * n, n),
                                .bias = BiasFrom(conv, filter)};
          GemmPart<T>(product, part, scratch.gemm.of<T>(worker),
                      conv.pointwise() ? nullptr : &patches);
        });
  });
}

KEYWAY_KERNELS(kw::Kernel<Convolve>("conv2d"), kw::Kernel<Convolve>("conv3d"));

}  // namespace
}  // namespace keyway::cpu
