// Hands rows to a kernel a few at a time. A row op is a chain of passes, each waiting for the last
// one's total, so a short row alone leaves the CPU idle. Taking each pass over several rows fills
// it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/simd/loop.h"

namespace keyway::cpu::reduction {

constexpr int64_t kBatchRows = 16;
// Of a batch of several rows, which should stay in the first-level cache.
constexpr int64_t kBatchElements = 2048;

// `count` dense rows of `length` elements, `stride` elements apart.
template <class S>
struct Rows {
  S* operator[](int64_t row) const { return first + row * stride; }
  explicit operator bool() const { return first != nullptr; }

  // Asks for the element that takes this one's place in the next batch, so that memory works while
  // the arithmetic does. The address may be past the tensor, which a prefetch ignores.
  void PrefetchNext(int64_t row, int64_t i) const {
    const auto address =
        reinterpret_cast<uintptr_t>(first) + ((row + count) * stride + i) * sizeof(S);
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }

  S* first = nullptr;
  int64_t stride = 0, count = 0, length = 0;
};

// The same rows of each operand of a loop.
struct Batch {
  template <class S>
  Rows<S> rows(int operand) const {
    return {places.at<S>(operand), loop.stride(operand) / int64_t{sizeof(S)}, count, length};
  }

  const Loop& loop;
  Places places;
  int64_t position;  // Of the first row.
  int64_t count, length;
};

// Calls visit(batch) over rows [begin, end) of a loop over rows.
template <class Visit>
void ForBatches(const Loop& loop, int64_t length, int64_t begin, int64_t end, const Visit& visit) {
  const int64_t most = length > kBatchElements / 2
                           ? 1
                           : kBatchElements / std::max(length, kBatchElements / kBatchRows);
  loop.ForRuns(begin, end, [&](const Places& places, int64_t count) {
    Batch batch{loop, places, begin, 0, length};
    for (begin += count; batch.position < begin; batch.position += batch.count) {
      for (int i = 0; i < kMaxLoopOperands; ++i) {
        batch.places.pointers[i] += batch.count * loop.stride(i);
      }
      batch.count = std::min(most, begin - batch.position);
      visit(batch);
    }
  });
}

// How many rows make a task, at this cost for an element.
inline int64_t RowGrain(int64_t length, double nanoseconds_each) {
  constexpr double kRowOverhead = 32;  // In elements.
  return Grain((static_cast<double>(length) + kRowOverhead) * nanoseconds_each);
}

// Calls visit(batch, worker) over all the rows, on the host's threads.
template <class Visit>
void ForAllBatches(kw::Call call, const Loop& loop, int64_t length, double nanoseconds_each,
                   const Visit& visit) {
  call.ForRanges(
      loop.size(), RowGrain(length, nanoseconds_each),
      [&](int64_t begin, int64_t end, int worker) __attribute__((noinline)) {
        ForBatches(loop, length, begin, end, [&](const Batch& batch) { visit(batch, worker); });
      });
}

}  // namespace keyway::cpu::reduction
