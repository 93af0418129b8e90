// Seeded random numbers that are the same on every machine, so that a case can be replayed
// anywhere.
#pragma once

#include <cstdint>
#include <iterator>
#include <utility>

namespace keyway::host {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Bits() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }

  // Both bounds are included. An empty range gives `low`.
  int64_t Between(int64_t low, int64_t high) {
    if (high <= low) return low;
    const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low) + 1;
    return static_cast<int64_t>(static_cast<uint64_t>(low) + (count ? Bits() % count : Bits()));
  }

  double Uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(Bits() >> 11) * 0x1p-53;
  }
  bool Chance(double probability) { return Uniform(0, 1) < probability; }
  double Sign() { return Chance(0.5) ? 1 : -1; }

  // `items` is not empty.
  template <class Items>
  auto Pick(const Items& items) {
    return items[Between(0, std::ssize(items) - 1)];
  }

  template <class Items>
  void Shuffle(Items& items) {
    for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[Between(0, i)]);
  }

 private:
  uint64_t state_;
};

}  // namespace keyway::host
