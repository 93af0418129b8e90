// rope, whose caller supplies the sines and cosines.
#include "common/registry.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

void Rope(kw::Call call) {
  const kw::Tensor x = call.input(0);
  const Loop rows = Loop::OverRows({call.output(), x, call.input(1), call.input(2)});
  const int64_t half = x.dim(-1) / 2;
  DispatchFloat(x.dtype(), [&]<class S>() {
    call.ForRanges(rows.size(), Grain(5 + 0.5 * half), [&](int64_t begin, int64_t end, int) {
      rows.ForEach(begin, end, [half](const Places& row) KEYWAY_INLINE {
        S* const y = row.at<S>(0);
        const S *const from = row.at<S>(1), *const cos = row.at<S>(2), *const sin = row.at<S>(3);
        Sweep<S>(half, [=](int64_t i, auto part) KEYWAY_INLINE {
          const int64_t j = half + i;
          const Vec<S> a = Load(from + i, part), b = Load(from + j, part);
          const Vec<S> low = hn::NegMulAdd(b, Load(sin + i, part), a * Load(cos + i, part));
          const Vec<S> high = hn::MulAdd(a, Load(sin + j, part), b * Load(cos + j, part));
          Store(low, y + i, part);
          Store(high, y + j, part);
        });
      });
    });
  });
}

KEYWAY_KERNELS(kw::Kernel<Rope>("rope"));

}  // namespace
}  // namespace keyway::cpu
