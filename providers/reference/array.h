// A contiguous operand of any scalar dtype, seen as doubles. Reference kernels are written once, in
// these terms, and so read like their op's definition.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "keyway/cpp/call.hpp"
#include "keyway/cpp/scalar.hpp"

namespace keyway::reference {

// A position in a tensor. Entries past its rank are zero.
using Index = std::array<int64_t, KW_MAX_RANK>;

// Reads as a double, and rounds once when assigned to.
class Element {
 public:
  Element(kw_dtype dtype, std::byte* place) : dtype_(dtype), place_(place) {}
  Element(const Element&) = default;
  // It could mean either rebinding or converting. Use CopyBits, or go through a double.
  Element& operator=(const Element&) = delete;

  operator double() const { return kw::Load(dtype_, place_); }
  Element& operator=(double value) {
    kw::Store(dtype_, place_, value);
    return *this;
  }

  int64_t integer() const { return kw::LoadInteger(dtype_, place_); }
  void SetInteger(int64_t value) const { kw::StoreInteger(dtype_, place_, value); }
  // `from` has the same dtype.
  void CopyBits(Element from) const { std::memmove(place_, from.place_, KW_BLOCK_BYTES(dtype_)); }

 private:
  kw_dtype dtype_;
  std::byte* place_;
};

class Array : public kw::Tensor {
 public:
  Array(kw::Tensor tensor) : Tensor(tensor) {}

  // By position in row-major order.
  Element operator[](int64_t i) const { return {dtype(), data() + i * KW_BLOCK_BYTES(dtype())}; }

  // By one index an axis.
  template <class... Int>
  Element operator()(Int... index) const {
    return {dtype(), at(index...)};
  }

  // By a position in a tensor of `outer_rank` axes, to which this one broadcasts.
  Element Broadcast(const Index& index, int outer_rank) const {
    std::byte* place = data();
    for (int i = 0; i < rank(); ++i) {
      if (dim(i) != 1) place += index[outer_rank - rank() + i] * stride(i);
    }
    return {dtype(), place};
  }

  Element operator[](const Index& index) const { return Broadcast(index, rank()); }

  // The product of all dims but the last.
  int64_t rows() const {
    int64_t count = 1;
    for (int i = 0; i + 1 < rank(); ++i) count *= dim(i);
    return count;
  }
};

// Calls visit(index) for every position in a tensor of these dims, in row-major order.
template <class Visit>
void ForEachIndex(std::span<const int64_t> dims, Visit visit) {
  if (std::find(dims.begin(), dims.end(), 0) != dims.end()) return;
  Index index{};
  for (int axis = 0; axis >= 0;) {
    visit(static_cast<const Index&>(index));
    axis = static_cast<int>(dims.size()) - 1;
    for (; axis >= 0 && ++index[axis] == dims[axis]; --axis) index[axis] = 0;
  }
}

}  // namespace keyway::reference
