// The piece of a row that one thread holds in registers, as f32 whatever the row's dtype is.
#pragma once

#include <bit>

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/scalar.cuh"

namespace keyway::cuda {

// Enough loads in flight for each thread to keep memory busy, even with 2-byte elements.
constexpr int kPerLane = 16;

// The part of a row that `lanes` threads hold at one time, as one of them sees it. Each warp has a
// piece of its own, in which its threads take turns at runs of four elements, so that neighbours
// read neighbouring memory.
struct Stretch {
  // With `plain`, the caller knows that there are whole warps and that every operand lies in whole,
  // aligned runs. No code is then compiled for other cases, and offsets are constants.
  __device__ Stretch(int64_t length, int64_t number, unsigned lane, unsigned lanes,
                     bool plain = false)
      : jump(4 * (plain || lanes > kWarp ? kWarp : lanes)), plain(plain), ragged(length % 4 != 0) {
    first = number * lanes * kPerLane + (lane / kWarp * kWarp * kPerLane + lane % kWarp * 4);
    left = static_cast<int>(std::min<int64_t>(length - first, kWarp * kPerLane));
  }

  // How far past `first` the thread's k-th value lies, and whether the row reaches that far.
  __device__ int Offset(int k) const { return k / 4 * jump + k % 4; }
  __device__ bool Has(int k) const { return Offset(plain ? k / 4 * 4 : k) < left; }

  // The thread's first position in the row.
  int64_t first;
  int left, jump;
  bool plain, ragged;
};

// How many threads it takes to hold a row: a power of two within a warp, or whole warps.
inline int LanesFor(int64_t length, int most) {
  const auto lanes = static_cast<unsigned>(std::min<int64_t>(CeilDiv(length, kPerLane), most));
  return lanes <= kWarp ? std::bit_ceil(lanes) : CeilDiv(lanes, kWarp) * kWarp;
}

template <int kCount, class Body>
__device__ void Unrolled(Body body) {
#pragma unroll
  for (int k = 0; k < kCount; ++k) body(k);
}

struct Tile {
  // The tile of value(k).
  template <class Value>
  __device__ static Tile Of(Value value) {
    Tile tile;
    Unrolled<kPerLane>([&](int k) { tile.values[k] = value(k); });
    return tile;
  }

  __device__ float operator[](int k) const { return values[k]; }

  // With `padding` past the end of the row.
  __device__ Tile Padded(const Stretch& stretch, float padding) const {
    if (stretch.Has(kPerLane - 1)) return *this;
    return Of([&](int k) { return stretch.Has(k) ? values[k] : padding; });
  }

  __device__ float Sum() const {
    float sums[4] = {values[0], values[1], values[2], values[3]};
    Unrolled<kPerLane - 4>([&](int k) { sums[k % 4] += values[k + 4]; });
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  __device__ float Dot(const Tile& other) const {
    float sums[2] = {};
    Unrolled<kPerLane>([&](int k) { sums[k % 2] += values[k] * other[k]; });
    return sums[0] + sums[1];
  }

  float values[kPerLane];
};

template <class Function, class... Tiles>
__device__ Tile Map(Function function, const Tiles&... tiles) {
  return Tile::Of([&](int k) { return function(tiles[k]...); });
}

// Whether every row of the view lies in whole, aligned runs of four. An absent operand does.
inline bool InRuns(const View& view) {
  if (view.dtype == KW_NONE) return true;
  uintptr_t addresses = Addresses(view.data) | view.row_length() * view.item_size();
  for (const int64_t stride : view.Rows().Broadcast(view.rank)) addresses |= stride;
  return view.row_step() == view.item_size() && addresses % (4 * view.item_size()) == 0;
}

// A row of f32, f16 or bf16 in memory, with any step. It tests false for an absent operand.
class Row {
 public:
  Row() = default;
  __host__ __device__ Row(std::byte* data, int64_t step, Type type)
      : data_(data), step_(step), type_(type) {}
  // The view's first row.
  Row(const View& view) : Row(view.data, view.row_step(), TypeOf(view.dtype)) {}

  __host__ __device__ explicit operator bool() const { return data_ != nullptr; }
  // The row that starts so many bytes further on.
  __device__ Row operator+(int64_t offset) const { return {data_ + offset, step_, type_}; }
  __device__ float operator[](int64_t i) const { return LoadFloat(type_, data_ + i * step_); }
  __device__ void Set(int64_t i, float value) const { StoreFloat(type_, data_ + i * step_, value); }
  __device__ void Set(int64_t i, double value) const {
    StoreRounded(type_, data_ + i * step_, value);
  }

  // With zeros past the end of the row.
  __device__ Tile Load(const Stretch& stretch) const {
    if (type_ == Type::kF32) {
      const auto words = Read<uint32_t>(stretch);
      return Tile::Of([&](int k) { return __uint_as_float(words[k]); });
    }
    const auto pairs = Read<uint16_t>(stretch);
    const auto widen = [&](Type type) {
      return Tile::Of([&](int k) {
        const float2 pair = Unpack(type, pairs[k / 2]);
        return k % 2 == 0 ? pair.x : pair.y;
      });
    };
    return type_ == Type::kF16 ? widen(Type::kF16) : widen(Type::kBf16);
  }

  __device__ Tile operator()(const Stretch& stretch) const { return Load(stretch); }

  // These two take a row of bool, in which any value but zero is true.
  __device__ Tile LoadFlags(const Stretch& stretch) const {
    const auto words = Read<uint8_t>(stretch);
    return Tile::Of([&](int k) { return (words[k / 4] & 0xFF << k % 4 * 8) != 0 ? 1.0F : 0.0F; });
  }

  __device__ void StoreFlags(const Stretch& stretch, const Tile& tile) const {
    Words<uint8_t> words{};
    Unrolled<kPerLane>([&](int k) { words[k / 4] |= tile[k] != 0 ? 1 << k % 4 * 8 : 0; });
    Write<uint8_t>(stretch, words);
  }

  __device__ void Store(const Stretch& stretch, const Tile& tile) const {
    if (type_ == Type::kF32) {
      Words<uint32_t> words;
      Unrolled<kPerLane>([&](int k) { words[k] = __float_as_uint(tile[k]); });
      return Write<uint32_t>(stretch, words);
    }
    Words<uint16_t> pairs;
    const auto narrow = [&](Type type) {
      Unrolled<kPerLane / 2>([&](int k) { pairs[k] = Pack(type, tile[2 * k], tile[2 * k + 1]); });
    };
    type_ == Type::kF16 ? narrow(Type::kF16) : narrow(Type::kBf16);
    Write<uint16_t>(stretch, pairs);
  }

 private:
  template <class Element>
  using Words = std::array<uint32_t, kPerLane * sizeof(Element) / 4>;

  // Four elements, which move in one instruction.
  template <class Element>
  struct alignas(4 * sizeof(Element)) Run {
    uint32_t words[sizeof(Element)];
  };

  // Whether the thread's elements lie in whole, aligned runs.
  template <class Element>
  __device__ bool HasRuns(const Stretch& stretch) const {
    return stretch.plain ||
           (step_ == sizeof(Element) && (!stretch.ragged || stretch.Has(kPerLane - 1)) &&
            reinterpret_cast<uintptr_t>(data_) % sizeof(Run<Element>) == 0);
  }

  template <class Element>
  __device__ Run<Element>& RunAt(const Stretch& stretch, int r) const {
    return As<Run<Element>>(data_ + stretch.first * sizeof(Element) +
                            r * stretch.jump * sizeof(Element));
  }

  // Calls visit(k, element) for each that the thread has.
  template <class Element, class Visit>
  __device__ void OneByOne(Stretch stretch, Visit visit) const {
    // Or the compiler works out all sixteen offsets ahead of the caller's loop, and the registers
    // that they take are lost to the common case too.
    int64_t step = step_;
    asm volatile("" : "+l"(step), "+r"(stretch.jump));
    std::byte* run = data_ + stretch.first * step;
    Unrolled<kPerLane / 4>([&](int r) {
      Unrolled<4>([&](int i) {
        if (i < stretch.left) visit(4 * r + i, As<Element>(run + i * step));
      });
      run += stretch.jump * step;
      stretch.left -= stretch.jump;
    });
  }

  template <class Element>
  __device__ Words<Element> Read(const Stretch& stretch) const {
    constexpr int kSize = sizeof(Element);
    Words<Element> words{};
    if (HasRuns<Element>(stretch)) {
      Unrolled<kPerLane / 4>([&](int r) {
        const Run<Element> run = stretch.Has(4 * r) ? RunAt<Element>(stretch, r) : Run<Element>{};
        Unrolled<kSize>([&](int i) { words[r * kSize + i] = run.words[i]; });
      });
    } else {
      OneByOne<Element>(stretch, [&](int k, const Element& element) {
        words[k * kSize / 4] |= element << k * kSize % 4 * 8;
      });
    }
    return words;
  }

  template <class Element>
  __device__ void Write(const Stretch& stretch, const Words<Element>& words) const {
    constexpr int kSize = sizeof(Element);
    if (HasRuns<Element>(stretch)) {
      Unrolled<kPerLane / 4>([&](int r) {
        Run<Element> run;
        Unrolled<kSize>([&](int i) { run.words[i] = words[r * kSize + i]; });
        if (stretch.Has(4 * r)) RunAt<Element>(stretch, r) = run;
      });
    } else {
      OneByOne<Element>(stretch, [&](int k, Element& element) {
        element = words[k * kSize / 4] >> k * kSize % 4 * 8;
      });
    }
  }

  std::byte* data_ = nullptr;
  int64_t step_ = 0;
  Type type_{};
};

}  // namespace keyway::cuda
