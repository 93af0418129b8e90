// scatter_add, and index_add, which is a scatter whose index is broadcast. Every place is summed by
// one thread, in the order of src, and rounded to its dtype once.
#include <algorithm>

#include "common/registry.h"
#include "cpu/indexing/indices.h"
#include "cpu/movement/copy.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

struct Scratch {
  Scratch(kw::Call call, kw::Workspace& workspace)
      : axis(call.output().axis(call.attr(0).integer())),
        places(call.output().dim(axis)),
        terms(call.input(2).dim(axis)),
        lines(std::min<int64_t>(View(call.input(2)).Select(axis).numel(), call.threads())),
        // The two ways to add never run together, so `words` serves both.
        words(workspace.Take<int64_t>(std::max(lines * places, places + 2 + terms))) {}

  int axis;
  // The lengths of y and of src along the axis.
  int64_t places, terms;
  // How many lines along the axis can be summed at once.
  int64_t lines;
  void* words;
};

// y, which holds base and has src's extents off the axis, and the operands that add to it.
struct Scatter {
  View y, src, index;
  int axis;

  // Calls visit(i, place) for each index of the line that starts at `indices`.
  template <class Visit>
  void ForIndices(const std::byte* indices, const Visit& visit) const {
    ForIndexChunks(index.dtype(), indices, index.stride(axis), src.dim(axis), y.dim(axis) - 1,
                   [&](int64_t first, const int64_t* places, int64_t count) {
                     for (int64_t i = 0; i < count; ++i) visit(first + i, places[i]);
                   });
  }
};

// Adds one line along the axis, through `sums`. A sparse one converts only the places that it hits.
template <class S>
void AddLine(const Scatter& scatter, const Places& line, double* sums) {
  const int64_t places = scatter.y.dim(scatter.axis);
  const int64_t y_step = scatter.y.stride(scatter.axis),
                src_step = scatter.src.stride(scatter.axis);
  const auto y = [=, first = line.at(0)](int64_t i) {
    return reinterpret_cast<S*>(first + i * y_step);
  };
  const auto add = [=, first = line.at(1)](int64_t i, int64_t place) {
    sums[place] += ToCompute(*reinterpret_cast<const S*>(first + i * src_step));
  };
  if (places <= (y_step == sizeof(S) ? 8 : 2) * scatter.src.dim(scatter.axis)) {
    Widen(kDType<S>, y(0), y_step, sums, places);
    scatter.ForIndices(line.at(2), add);
    return Narrow(sums, kDType<S>, y(0), y_step, places);
  }
  scatter.ForIndices(line.at(2),
                     [=](int64_t, int64_t place) { sums[place] = ToCompute(*y(place)); });
  scatter.ForIndices(line.at(2), add);
  scatter.ForIndices(line.at(2), [=](int64_t, int64_t place) {
    *y(place) = ToStorage<S>(static_cast<Compute<S>>(sums[place]));
  });
}

void AddLines(kw::Call call, const Scatter& scatter, const Loop& lines, const Scratch& scratch) {
  const int64_t worth = lines.size() / Grain(30 + 2 * static_cast<double>(scratch.terms));
  const int64_t tasks = std::clamp<int64_t>(worth, 1, scratch.lines);
  const auto add_line = DispatchFloat(scatter.y.dtype(), []<class S>() { return &AddLine<S>; });
  call.ForEach(tasks, [&](int64_t task, int) {
    double* const sums = static_cast<double*>(scratch.words) + task * scratch.places;
    lines.ForEach(lines.size() * task / tasks, lines.size() * (task + 1) / tasks,
                  [&](const Places& line) { add_line(scatter, line, sums); });
  });
}

// The dense runs of src that add to one run of y.
struct Terms {
  const std::byte* first;
  int64_t step;
  const int64_t* slices;
  int64_t count;
};

constexpr int64_t kRunLength = 1024;
// So many terms are added in the type of computation. Their sums are then added in double.
constexpr int64_t kBlockTerms = 16;

// sum = start + terms, where `start` may be null.
template <class S, class Sum>
void AddBlock(const S* start, const Terms terms, int64_t n, Sum* sum) {
  Sweep<S>(n, [=](int64_t i, auto part) KEYWAY_INLINE {
    auto total = start ? Load(start + i, part) : hn::Zero(Tag<S>());
    for (int64_t t = 0; t < terms.count; ++t) {
      total +=
          Load(reinterpret_cast<const S*>(terms.first + terms.slices[t] * terms.step) + i, part);
    }
    Store(total, sum + i, part);
  });
}

template <class S>
void AddTerms(std::byte* place, Terms terms, int64_t n) {
  S* const y = reinterpret_cast<S*>(place);
  if (terms.count <= kBlockTerms) return AddBlock(y, terms, n, y);
  alignas(64) Compute<S> block[kRunLength];
  alignas(64) double sums[kRunLength], buffer[kRunLength];
  Widen(kDType<S>, y, sums, n);
  for (int64_t left = terms.count; left > 0; left -= kBlockTerms, terms.slices += terms.count) {
    terms.count = std::min(left, kBlockTerms);
    AddBlock<S>(nullptr, terms, n, block);
    const double* wide = Widened(kDType<Compute<S>>, block, sizeof *block, buffer, n);
    Sweep<double>(n, [&](int64_t i, auto part) {
      Store(Load(sums + i, part) + Load(wide + i, part), sums + i, part);
    });
  }
  Narrow(sums, kDType<S>, y, n);
}

// Where all lines have the same indices and lie side by side: sorts the slices of src by their
// place, and sums each place's in vectors.
void AddSlices(kw::Call call, const Scatter& scatter, const Loop& lines, const Scratch& scratch) {
  const int64_t places = scratch.places;
  auto* const starts = static_cast<int64_t*>(scratch.words);
  int64_t* const slices = starts + places + 2;
  std::fill_n(starts, places + 2, 0);
  scatter.ForIndices(scatter.index.data(), [=](int64_t, int64_t place) { ++starts[place + 2]; });
  for (int64_t place = 0; place < places; ++place) starts[place + 2] += starts[place + 1];
  scatter.ForIndices(scatter.index.data(),
                     [=](int64_t i, int64_t place) { slices[starts[place + 1]++] = i; });

  const auto add_terms = DispatchFloat(scatter.y.dtype(), []<class S>() { return &AddTerms<S>; });
  const int64_t size = scatter.y.size(), y_step = scatter.y.stride(scatter.axis);
  const int64_t src_step = scatter.src.stride(scatter.axis);
  // A task takes some of the lines, and the places whose terms start in a range of `slices`.
  const int64_t width = std::min(lines.size(), 8 * kRunLength);
  const int64_t depth = Grain(3 + 0.4 * static_cast<double>(width));
  const int64_t across = (lines.size() + width - 1) / width;
  call.ForEach(across * ((scratch.terms + depth - 1) / depth), [&](int64_t task, int) {
    const auto place_of = [&](int64_t slice) {
      return std::lower_bound(starts, starts + places, slice) - starts;
    };
    const int64_t low = place_of(task / across * depth),
                  high = place_of((task / across + 1) * depth);
    const int64_t begin = task % across * width;
    lines.ForRuns(begin, std::min(begin + width, lines.size()), [&](const Places& at, int64_t n) {
      for (int64_t place = low; place < high; ++place) {
        const int64_t count = starts[place + 1] - starts[place];
        for (int64_t i = 0; count > 0 && i < n; i += kRunLength) {
          add_terms(at.at(0) + place * y_step + i * size,
                    {at.at(1) + i * size, src_step, slices + starts[place], count},
                    std::min(kRunLength, n - i));
        }
      }
    });
  });
}

kw_status AddAt(kw::Call call, const View& index, const Scratch& scratch) {
  const View base = call.input(0), src = call.input(2);
  const int axis = scratch.axis;
  if (const kw_status status = CheckIndices(call, "index", index, scratch.places - 1))
    return status;
  View y = call.output();
  if (y.data() != base.data()) Copy(call, y, base);
  if (src.numel() == 0) return KW_OK;

  bool shared = true;
  for (int a = 0; a < y.rank(); ++a) {
    if (a == axis) continue;
    y = y.Slice(a, 0, src.dim(a));
    shared &= index.dim(a) == 1 || index.stride(a) == 0;
  }
  const Loop lines({y.Select(axis), src.Select(axis), index.Select(axis)});
  const bool dense = lines.stride(0) == y.size() && lines.stride(1) == y.size();
  const auto add = shared && dense && lines.length() >= 4 ? AddSlices : AddLines;
  add(call, {y, src, index, axis}, lines, scratch);
  return KW_OK;
}

kw_status ScatterAdd(kw::Call call, const Scratch& scratch) {
  return AddAt(call, call.input(1), scratch);
}

kw_status IndexAdd(kw::Call call, const Scratch& scratch) {
  return AddAt(call, AlongAxis(call.input(1), scratch.axis, call.output().rank()), scratch);
}

KEYWAY_KERNELS(kw::Kernel<ScatterAdd>("scatter_add"), kw::Kernel<IndexAdd>("index_add"));

}  // namespace
}  // namespace keyway::cpu
