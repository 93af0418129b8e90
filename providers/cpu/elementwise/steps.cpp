// Feeds a step loop from operands of any layout. Whatever is not dense passes through a buffer
// that stays in the first-level cache.
#include "cpu/elementwise/steps.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <span>

#include "cpu/movement/plane.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

constexpr int64_t kVectorBytes = kLanes<uint8_t>;
// The buffers of all operands together.
constexpr int64_t kStagingBytes = 16 << 10;
// Rows up to this long are joined, several to a run, since starting each would cost more.
constexpr int64_t kShortRow = 256, kVeryShortRow = 64;
// The rows in a tile with a transposed operand, which then fill whole cache lines of it.
constexpr int64_t kTransposedRows = 32;

// Runs task(begin, end) over [0, count). Elements are independent, so unlike a sum's, these ranges
// may follow the number of threads.
template <class Task>
HWY_INLINE void Share(kw::Call call, int64_t count, int64_t grain, const Task& task) {
  if (count < 2 * grain || call.threads() == 1) return task(0, count);
  int64_t tasks = count / grain;
  if (tasks > call.threads()) tasks = std::min<int64_t>(tasks / call.threads(), 4) * call.threads();
  call.ForRanges(count, CeilDiv(count, tasks),
                 [&](int64_t begin, int64_t end, int) { task(begin, end); });
}

// The number of elements of a dense row-major tensor, or else -1.
HWY_INLINE int64_t DenseCount(kw::Tensor tensor) {
  const kw_tensor& raw = *tensor.raw();
  int64_t count = 1;
  for (int axis = raw.rank - 1; axis >= 0; --axis) {
    if (raw.strides[axis] != count * KW_BLOCK_BYTES(raw.dtype) && raw.dims[axis] != 1) return -1;
    count *= raw.dims[axis];
  }
  return count;
}

// A step loop that takes any range.
struct Job {
  HWY_INLINE void Run(const Places& places, int64_t begin, int64_t end) const {
    const int64_t step = loop.step;
    // Computing a few elements twice is quicker than padding, if their inputs are still there.
    const bool may_repeat = !in_place && end - begin >= step;
    if (end - begin >= 1024) {
      // A store that straddles two cache lines costs as much as two.
      const auto address = reinterpret_cast<uintptr_t>(places.at(0) + begin * sizes[0]);
      const int64_t head = (-address >> std::countr_zero<uint64_t>(sizes[0])) & (step - 1);
      if (head > 0 && may_repeat) RunWhole(places, begin, step);
      if (head > 0 && !may_repeat) RunPadded(places, begin, head);
      begin += head;
    }
    const int64_t tail = (end - begin) & (step - 1);
    if (end - tail > begin) RunWhole(places, begin, end - tail - begin);
    if (tail > 0 && may_repeat) RunWhole(places, end - step, step);
    if (tail > 0 && !may_repeat) RunPadded(places, end - tail, tail);
  }

  // The same from the start of a row, where constants are single elements.
  void RunRow(const Places& row, int64_t count) const {
    alignas(64) uint8_t spread[kMaxLoopOperands][2 * kVectorBytes];
    Places places;
    for (int i = 0; i < operands; ++i) {
      places.pointers[i] = IsConstant(i) ? reinterpret_cast<std::byte*>(spread[i]) : row.at(i);
      if (!IsConstant(i)) continue;
      DispatchSize(sizes[i], [&]<class Bits>() {
        const auto bytes = hn::BitCast(Tag<uint8_t>(), Splat(*row.at<Bits>(i)));
        Store(bytes, spread[i]);
        Store(bytes, spread[i] + kVectorBytes);
      });
    }
    Run(places, 0, count);
  }

  void RunWhole(const Places& places, int64_t begin, int64_t count) const {
    loop.run(body, places, constants, begin, begin + count);
  }

  // Less than a step, by way of copies that are padded with zeros.
  void RunPadded(const Places& places, int64_t begin, int64_t count) const {
    alignas(64) uint8_t padded[kMaxLoopOperands][2 * kVectorBytes];
    Places copies;
    for (int i = 0; i < operands; ++i) {
      copies.pointers[i] = reinterpret_cast<std::byte*>(padded[i]);
      if (IsConstant(i)) copies.pointers[i] = places.at(i);
      if (IsConstant(i) || !Reads(i)) continue;
      const uint8_t* const from = places.at<uint8_t>(i) + begin * sizes[i];
      const int64_t bytes = count * sizes[i], low = std::min(bytes, kVectorBytes);
      Store(Load(from, Part{low}), padded[i]);
      Store(bytes > low ? Load(from + low, Part{bytes - low}) : Splat<uint8_t>(0),
            padded[i] + kVectorBytes);
    }
    RunWhole(copies, 0, loop.step);
    for (int i = 0; Writes(i); ++i) {
      uint8_t* const to = places.at<uint8_t>(i) + begin * sizes[i];
      Sweep<uint8_t>(count * sizes[i],
                     [&](int64_t at, auto part) { Store(Load(padded[i] + at), to + at, part); });
    }
  }

  bool IsConstant(int operand) const { return (constants >> operand & 1) != 0; }
  bool Reads(int operand) const { return operand > 0 || loop.updated > 0; }
  bool Writes(int operand) const { return operand == 0 || operand < loop.updated; }

  const StepLoop& loop;
  const void* body;
  int operands;
  bool in_place;
  std::array<int32_t, kMaxLoopOperands> sizes;
  // A bit for each input that has one value along a row.
  uint32_t constants = 0;
};

// How a job meets a nest: in tiles of its two innermost axes, with some operands staged.
struct Tiling {
  Tiling(const Job& job, const Loop& nest) {
    bool one_value_a_row = false;
    for (int i = 0; i < job.operands; ++i) {
      transposed |=
          nest.stride(i, 1) != 0 && std::abs(nest.stride(i, 1)) < std::abs(nest.stride(i));
      one_value_a_row |= nest.stride(i) == 0 && nest.stride(i, 1) != 0;
    }
    // Joined rows must be copied in these two cases, which pays only if they are very short.
    joins_rows = nest.length() <= (transposed || one_value_a_row ? kVeryShortRow : kShortRow);
    int64_t staged_size = 0;
    for (int i = 0; i < job.operands; ++i) {
      if (!joins_rows && nest.stride(i) == 0 && !job.Writes(i)) {
        constants |= 1U << i;
        continue;
      }
      const bool gaps = nest.length(1) > 1 && nest.stride(i, 1) != nest.length() * job.sizes[i];
      staged[i] = nest.stride(i) != job.sizes[i] || (joins_rows && gaps);
      if (staged[i]) staged_size += job.sizes[i];
    }
    // Only a transposition gains by a large buffer. A multiple of 64 keeps each on a cache line.
    const int64_t bytes = transposed ? kStagingBytes : kStagingBytes / 4;
    capacity = staged_size == 0 ? nest.size() : bytes / 64 / staged_size * 64;
    const int64_t least_rows =
        transposed && !joins_rows ? std::min(kTransposedRows, nest.length(1)) : 1;
    columns = std::min(nest.length(), capacity / least_rows);
    rows = capacity / columns;
  }

  bool transposed = false;
  // Whether a tile is one run, rather than a run a row.
  bool joins_rows;
  std::array<bool, kMaxLoopOperands> staged{};
  uint32_t constants = 0;
  // The elements in a staged operand's buffer, and the largest tile.
  int64_t capacity, rows, columns;
};

// Runs a job on tiles. Each thread has its own.
class Stager {
 public:
  Stager(const Job& job, const Loop& nest, const Tiling& tiling)
      : job_(job), nest_(nest), tiling_(tiling) {}

  void Run(const Places& origin, int64_t top, int64_t left, int64_t rows, int64_t columns) {
    std::array<Plane::Side, kMaxLoopOperands> real, dense;
    std::byte* buffer = buffers_;
    for (int i = 0; i < job_.operands; ++i) {
      const int64_t size = job_.sizes[i];
      real[i] = {origin.at(i), nest_.stride(i, 1), nest_.stride(i)};
      real[i].data = real[i].at(top, left);
      dense[i] = real[i];
      if (!tiling_.staged[i]) continue;
      dense[i] = {buffer, columns * size, size};
      buffer += tiling_.capacity * size;
      // A broadcast operand is often the same from one tile to the next.
      Held& held = held_[i];
      const bool holds =
          held.corner == real[i].data && held.columns == columns && held.rows >= rows;
      if (holds || !job_.Reads(i)) continue;
      CopyPlane({dense[i], real[i], rows, columns, size});
      held = {real[i].data, rows, columns};
    }
    for (int64_t row = 0; row < (tiling_.joins_rows ? 1 : rows); ++row) {
      Places places;
      for (int i = 0; i < job_.operands; ++i) places.pointers[i] = dense[i].at(row);
      job_.RunRow(places, tiling_.joins_rows ? rows * columns : columns);
    }
    for (int i = 0; job_.Writes(i); ++i) {
      if (tiling_.staged[i]) CopyPlane({real[i], dense[i], rows, columns, job_.sizes[i]});
    }
  }

 private:
  // The tile in an operand's buffer.
  struct Held {
    const std::byte* corner;
    int64_t rows, columns;
  };

  const Job& job_;
  const Loop& nest_;
  const Tiling& tiling_;
  std::array<Held, kMaxLoopOperands> held_{};
  alignas(64) std::byte buffers_[kStagingBytes];
};

// For long rows, which threads may have to share.
void MapRows(kw::Call call, const Job& job, const Loop& nest, const Tiling& tiling) {
  const bool stages = std::ranges::any_of(tiling.staged, std::identity());
  Share(call, nest.size(), job.loop.grain, [&](int64_t begin, int64_t end) {
    Stager stager(job, nest, tiling);
    nest.ForRuns(begin, end, [&](const Places& start, int64_t count) {
      if (!stages) return job.RunRow(start, count);
      for (int64_t column = 0; column < count; column += tiling.columns) {
        stager.Run(start, 0, column, 1, std::min(tiling.columns, count - column));
      }
    });
  });
}

// A band is a row of tiles, and a plane is all of the two innermost axes.
void MapTiles(kw::Call call, const Job& job, const Loop& nest, const Tiling& tiling) {
  const int64_t rows = nest.length(1), columns = nest.length();
  const int64_t bands = CeilDiv(rows, tiling.rows), planes = nest.size() / (rows * columns);
  const int64_t grain = CeilDiv(job.loop.grain / 2, std::min(tiling.rows, rows) * columns);
  Share(call, planes * bands, grain, [&](int64_t begin, int64_t end) {
    Stager stager(job, nest, tiling);
    for (int64_t plane = begin / bands; plane * bands < end; ++plane) {
      const Places origin = nest.At(plane * rows * columns);
      const int64_t first = std::max<int64_t>(begin - plane * bands, 0) * tiling.rows;
      const int64_t last = std::min((end - plane * bands) * tiling.rows, rows);
      for (int64_t row = first; row < last; row += tiling.rows) {
        for (int64_t column = 0; column < columns; column += tiling.columns) {
          stager.Run(origin, row, column, std::min(tiling.rows, rows - row),
                     std::min(tiling.columns, columns - column));
        }
      }
    }
  });
}

[[gnu::noinline]] void MapStrided(kw::Call call, Job& job, std::span<const kw::Tensor> operands) {
  const Loop nest(operands, 0, Loop::Order::kMemory);
  const Tiling tiling(job, nest);
  job.constants = tiling.constants;
  (tiling.transposed || tiling.joins_rows ? MapTiles : MapRows)(call, job, nest, tiling);
}

}  // namespace

void RunSteps(kw::Call call, const StepLoop& loop, const void* body,
              std::initializer_list<kw::Tensor> operands) {
  Job job{loop, body, static_cast<int>(operands.size()), loop.updated > 0, {}};
  Places places;
  const kw::Tensor y = *operands.begin();
  const int64_t count = DenseCount(y);
  bool dense = count >= 0;
  for (int i = 0; i < job.operands; ++i) {
    const kw::Tensor operand = operands.begin()[i];
    places.pointers[i] = operand.data();
    job.sizes[i] = KW_BLOCK_BYTES(operand.dtype());
    if (i == 0) continue;
    dense &= DenseCount(operand) == count;
    job.in_place |= operand.data() == y.data();
  }
  if (!dense) return MapStrided(call, job, operands);
  Share(call, count, loop.grain,
        [&](int64_t begin, int64_t end) KEYWAY_INLINE { job.Run(places, begin, end); });
}

}  // namespace keyway::cpu
