// The one loop of every elementwise op. It is compiled for each op and key, but only ever sees
// whole vectors of dense operands: strides, tails and threads are dealt with once, by RunSteps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "cpu/simd/loop.h"
#include "keyway/cpp/call.hpp"

namespace keyway::cpu {

// Nanoseconds for an element of an op that only waits for the cache.
constexpr double kStreamingCost = 0.15;

struct StepLoop {
  // [begin, end) is a whole number of steps. An input whose bit is set in `constants` has only one
  // step of elements, which serves for all.
  void (*run)(const void* body, const Places& places, uint32_t constants, int64_t begin,
              int64_t end);
  // In elements, and a power of two. So many of any operand fill two vectors at most.
  int64_t step;
  int64_t grain;
  // If not zero, this many leading operands are both read and written. Otherwise the first is the
  // output.
  int updated = 0;
};

// The other operands broadcast to the first, and any of them may be that very tensor.
void RunSteps(kw::Call call, const StepLoop& loop, const void* body,
              std::initializer_list<kw::Tensor> operands);

namespace detail {

template <class S>
class Stream {
 public:
  Stream(const Places& places, uint32_t constants, int operand)
      : first_(places.at<S>(operand)),
        mask_(std::is_const_v<S> && (constants >> operand & 1) != 0 ? 0 : -1) {}

  S* Fetch(int64_t i) const {
    S* const place = first_ + (i & mask_);
    // The CPU's own prefetcher stops at each page, and is slow to ask for lines to be written. This
    // is worth a fifth, or more, once operands outgrow the second-level cache.
    __builtin_prefetch(reinterpret_cast<const char*>(place) + 1024);
    return place;
  }

 private:
  S* first_;
  int64_t mask_;
};

template <class Body, int64_t kStep, class... S>
[[gnu::flatten]] void Steps(const void* erased, const Places& places, uint32_t constants,
                            int64_t begin, int64_t end) {
  [&]<size_t... kOperand>(std::index_sequence<kOperand...>) {
    // Passed by value, so that the compiler can see that stores change none of them.
    [=](const Body body, const Stream<S>... streams) {
      for (int64_t i = begin; i < end; i += kStep) body(streams.Fetch(i)...);
    }(*static_cast<const Body*>(erased), Stream<S>(places, constants, kOperand)...);
  }
  (std::index_sequence_for<S...>());
}

}  // namespace detail

// A loop that calls body(S*...) with a step of each operand. The inputs' types are const.
template <class Body, int64_t kStep, class... S>
constexpr StepLoop LoopOf(double nanoseconds = kStreamingCost) {
  return {detail::Steps<Body, kStep, S...>, kStep, Grain(nanoseconds)};
}

}  // namespace keyway::cpu
