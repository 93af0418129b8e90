// A short list of integers that never allocates: a shape, or a list attribute.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <span>
#include <string>

#include "keyway/abi/tensor.h"

namespace keyway::host {

using Ints = std::span<const int64_t>;

class Dims {
 public:
  // Two for each axis, as padding needs. Callers check sizes that come from outside.
  static constexpr size_t kCapacity = size_t{2} * KW_MAX_RANK;

  Dims() = default;
  Dims(Ints values) : size_(values.size()) { std::copy(values.begin(), values.end(), begin()); }
  Dims(std::initializer_list<int64_t> values) : Dims(Ints(values.begin(), values.size())) {}

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return values_.data(); }
  const int64_t* data() const { return values_.data(); }
  int64_t* begin() { return data(); }
  const int64_t* begin() const { return data(); }
  int64_t* end() { return data() + size_; }
  const int64_t* end() const { return data() + size_; }
  int64_t& operator[](size_t i) { return values_[i]; }
  int64_t operator[](size_t i) const { return values_[i]; }
  void push_back(int64_t value) { values_.at(size_++) = value; }

  friend bool operator==(const Dims& a, const Dims& b) { return std::ranges::equal(a, b); }

 private:
  std::array<int64_t, kCapacity> values_{};
  size_t size_ = 0;
};

// Of lengths that MakeTensor() has passed, so that it cannot overflow.
inline int64_t Product(Ints lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), int64_t{1}, std::multiplies());
}

// The least multiple of `unit` that holds `size`.
constexpr int64_t RoundUp(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

// "[2,3]"
std::string Format(Ints values);

}  // namespace keyway::host
