// Reductions over any axes, and the running sum.
#include <cmath>
#include <functional>

#include "common/registry.h"
#include "reference/row.h"

namespace keyway::reference {
namespace {

// Every reduction sees x as copies of a smaller tensor, laid side by side along each axis, and
// combines the copies. A reduced axis is one on which that tensor has extent 1.
class Groups {
 public:
  // `shape` is aligned with x's last axes.
  static Groups To(Array x, std::span<const int64_t> shape) {
    Index extents;
    extents.fill(1);
    std::ranges::copy(shape, extents.begin() + (x.rank() - shape.size()));
    return {x, extents};
  }

  static Groups Over(Array x, std::span<const int64_t> axes) {
    Index extents{};
    std::ranges::copy(x.dims(), extents.begin());
    for (const int64_t axis : axes) extents[x.axis(axis)] = 1;
    return {x, extents};
  }

  static Groups Along(Array x, int64_t axis) { return Over(x, {&axis, 1}); }

  // Calls visit(i, members) for the i-th position of the smaller tensor. members(f) calls f with
  // the position in x of each copy of it, in order.
  template <class Visit>
  void ForEach(Visit visit) const {
    int64_t i = 0;
    ForEachIndex({extents_.data(), rank_}, [&](const Index& first) {
      visit(i++, [&](auto member) {
        ForEachIndex({copies_.data(), rank_}, [&](const Index& copy) {
          Index at = first;
          for (size_t axis = 0; axis < rank_; ++axis) at[axis] += copy[axis] * extents_[axis];
          member(at);
        });
      });
    });
  }

 private:
  Groups(Array x, const Index& extents) : rank_(x.rank()), extents_(extents) {
    for (int i = 0; i < x.rank(); ++i) copies_[i] = extents[i] == 0 ? 0 : x.dim(i) / extents[i];
  }

  size_t rank_;
  Index extents_, copies_{};
};

Groups ByAxes(kw::Call call) { return Groups::Over(call.input(0), call.attr(0).ints()); }
Groups ByAxis(kw::Call call) { return Groups::Along(call.input(0), call.attr(0).integer()); }
Groups ByShape(kw::Call call) { return Groups::To(call.input(0), call.attr(0).ints()); }

struct Extreme {
  double value = 0;
  int64_t position = 0;
};

// The first NaN of a group, or else its first best value.
template <class Better, class Members>
Extreme FindExtreme(Array x, Members members) {
  Extreme best;
  int64_t position = 0;
  members([&](const Index& at) {
    const double value = x[at];
    const bool wins = std::isnan(value) ? !std::isnan(best.value) : Better()(value, best.value);
    if (position == 0 || wins) best = {value, position};
    ++position;
  });
  return best;
}

template <auto GroupsOf, bool kMean = false>
void ReduceSum(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  GroupsOf(call).ForEach([&](int64_t i, auto members) {
    Total total = 0, count = 0;
    members([&](const Index& at) {
      total += x[at];
      ++count;
    });
    y[i] = static_cast<double>(kMean ? total / count : total);
  });
}

template <auto GroupsOf, class Better>
void ReduceExtreme(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  GroupsOf(call).ForEach(
      [&](int64_t i, auto members) { y[i] = FindExtreme<Better>(x, members).value; });
}

template <class Better>
void ArgExtreme(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  ByAxis(call).ForEach(
      [&](int64_t i, auto members) { y[i].SetInteger(FindExtreme<Better>(x, members).position); });
}

void ReduceMaxToBackward(kw::Call call) {
  const Array x = call.input(0), dy = call.input(1), dx = call.output();
  Groups::To(x, dy.dims()).ForEach([&](int64_t i, auto members) {
    const double max = FindExtreme<std::greater<>>(x, members).value;
    double ties = 0;
    members([&](const Index& at) { ties += x[at] == max ? 1 : 0; });
    const double elsewhere = std::isnan(max) ? max : 0;
    members([&](const Index& at) { dx[at] = x[at] == max ? dy[i] / ties : elsewhere; });
  });
}

void Cumsum(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  ByAxis(call).ForEach([&](int64_t, auto members) {
    Total total = 0;
    members([&](const Index& at) {
      total += x[at];
      y[at] = static_cast<double>(total);
    });
  });
}

void CountEqual(kw::Call call) {
  const Array a = call.input(0), b = call.input(1), y = call.output();
  int64_t count = 0;
  for (int64_t i = 0, size = a.numel(); i < size; ++i) {
    count +=
        kw::IsFloat(a.dtype()) ? double{a[i]} == double{b[i]} : a[i].integer() == b[i].integer();
  }
  y[0].SetInteger(count);
}

KEYWAY_KERNELS(kw::Kernel<ReduceSum<ByAxes>>("reduce_sum"),
               kw::Kernel<ReduceSum<ByAxes, true>>("reduce_mean"),
               kw::Kernel<ReduceSum<ByShape>>("reduce_sum_to"),
               kw::Kernel<ReduceSum<ByShape>>("tile_backward"),
               kw::Kernel<ReduceExtreme<ByAxes, std::greater<>>>("reduce_max"),
               kw::Kernel<ReduceExtreme<ByAxes, std::less<>>>("reduce_min"),
               kw::Kernel<ReduceExtreme<ByShape, std::greater<>>>("reduce_max_to"),
               kw::Kernel<ArgExtreme<std::greater<>>>("argmax"),
               kw::Kernel<ArgExtreme<std::less<>>>("argmin"),
               kw::Kernel<ReduceMaxToBackward>("reduce_max_to_backward"),
               kw::Kernel<Cumsum>("cumsum"), kw::Kernel<CountEqual>("count_equal"));

}  // namespace
}  // namespace keyway::reference
