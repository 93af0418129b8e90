// Products of bf16 matrices on a unit, summed in f32 and rounded once.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/amx/pack.h"
#include "cpu/amx/units.h"
#include "cpu/gemm/layers.h"
#include "keyway/cpp/workspace.hpp"

namespace keyway::cpu::amx {

// Where a product's right factor comes from. A Region of it has a row for each term.
class RightFactor {
 public:
  // Gives that part as panels, in `buffer` unless it has them already.
  virtual Panels Get(const Region& part, std::byte* buffer) const = 0;
  // Asks ahead for what Get() will read, and returns about how many bytes that is.
  virtual int64_t Expect(const Region& part, Prefetcher& ahead) const = 0;

  // Whether that lies in memory a row at a time.
  virtual bool in_rows() const = 0;

 protected:
  ~RightFactor() = default;
};

// c[m, n] = a[m, k] * b[k, n] + bias. No size is zero, and c's rows are dense.
struct Problem {
  int64_t m, k;
  Matrix a;
  const RightFactor& b;
  Matrix c;
  // Optional: one row or one column, with a stride of zero.
  Matrix bias;
  // The columns may come in sheets that lie this far apart in c. In b, and in a Region, each sheet
  // is padded to whole blocks.
  int64_t sheet_cols;
  int64_t sheet_stride = 0;
};

class Multiplier {
 public:
  // For products of up to this size.
  Multiplier(const Unit& unit, kw::Workspace& workspace, int64_t m, int64_t n, int64_t k);

  // Calls task(item, part, worker) on the host's threads, for parts that cover each item's c.
  template <class Task>
  void ForEachPart(kw::Call call, int64_t items, int64_t m, int64_t n, int64_t k,
                   const Task& task) const {
    const Grid grid(call.threads(), items, m, n, k);
    call.ForRanges(items * grid.size(), grid.grain, [&](int64_t begin, int64_t end, int worker) {
      const UnitScope scope(unit_);
      for (int64_t i = begin; i < end; ++i) task(i / grid.size(), grid[i % grid.size()], worker);
    });
  }

  // Computes one such part, with the bits that it has in the whole.
  void Multiply(const Problem& problem, const Region& part, int worker) const;

 private:
  // Cuts c between blocks, so that the threads read as little of the factors as they can.
  struct Grid {
    Grid(int threads, int64_t items, int64_t m, int64_t n, int64_t k);

    int64_t size() const { return down * across; }
    Region operator[](int64_t index) const {
      return Region{0, 0, m, n}.Cell(index, down, across, kSide, kSide);
    }

    int64_t m, n, down = 1, across = 1, grain = 1;
  };

  class Pass;

  const Unit& unit_;
  kw::PerWorker<std::byte> left_, right_;
  kw::PerWorker<Sums> kept_;
};

}  // namespace keyway::cpu::amx
