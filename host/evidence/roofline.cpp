#include "evidence/roofline.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "evidence/effort.h"
#include "evidence/stopwatch.h"

namespace keyway::host {
namespace {

// Enough independent sums to hide the latency of two pipelines, and few enough for 16 registers.
constexpr int kSums = 12;

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// The two loops, for vectors of one width. Each returns a value that depends on all its work.
template <class Vector>
struct Loops {
  [[gnu::always_inline]] static float Multiply(int64_t steps, float factor) {
    Vector sums[kSums];
    for (int i = 0; i < kSums; ++i) sums[i] = Vector{} + static_cast<float>(i);
    for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * factor + factor;
    }
    Vector total{};
#pragma GCC unroll 12
    for (const Vector& sum : sums) total += sum;
    return total[0];
  }

  // A core reads memory fastest from several streams at once.
  [[gnu::always_inline]] static float Read(const std::byte* data, size_t size) {
    Vector sums[4] = {};
    const size_t length = size / sizeof sums;
    const auto* first = reinterpret_cast<const Vector*>(data);
    for (const Vector* at = first; at < first + length; ++at) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) sums[i] += at[i * length];
    }
    return (sums[0] + sums[1] + sums[2] + sums[3])[0];
  }
};

struct VectorUnit {
  int lanes;
  float (*multiply)(int64_t steps, float factor);
  float (*read)(const std::byte* data, size_t size);
};

#ifdef __x86_64__
[[gnu::target("avx512f")]] float Multiply512(int64_t steps, float factor) {
  return Loops<Floats16>::Multiply(steps, factor);
}
[[gnu::target("avx512f")]] float Read512(const std::byte* data, size_t size) {
  return Loops<Floats16>::Read(data, size);
}
[[gnu::target("avx2,fma")]] float Multiply256(int64_t steps, float factor) {
  return Loops<Floats8>::Multiply(steps, factor);
}
[[gnu::target("avx2,fma")]] float Read256(const std::byte* data, size_t size) {
  return Loops<Floats8>::Read(data, size);
}
#endif

VectorUnit WidestUnit() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return {16, Multiply512, Read512};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return {8, Multiply256, Read256};
#endif
  return {4, Loops<Floats4>::Multiply, Loops<Floats4>::Read};
}

// The best time for every thread to run `task` once, each with its own index.
double BestTime(const Services& services, std::function<float(int64_t)> task) {
  constexpr double kPatience = 0.06;
  const kw_task run = [](void* context, int64_t index, int32_t) {
    [[maybe_unused]] const volatile float kept = (*static_cast<decltype(task)*>(context))(index);
  };
  double best = INFINITY;
  const double end = Now() + kPatience;
  for (int round = 0; round < 4 || Now() < end; ++round) {
    const double start = Now();
    services.abi()->parallel_for(services.abi(), services.threads(), run, &task);
    best = std::min(best, Now() - start);
  }
  return best;
}

double MeasureBandwidth(const Services& services, double bytes) {
  constexpr size_t kPage = 4096, kLeastTraffic = size_t{8} << 20;
  const size_t threads = services.threads();
  const size_t share = std::max<size_t>(static_cast<size_t>(bytes) / threads / kPage, 1) * kPage;
  const size_t passes = std::max<size_t>(kLeastTraffic / share, 1);
  const Result<Buffer> buffer = Buffer::Allocate(share * threads);
  if (!buffer) return NAN;
  std::memset(buffer->data(), 1 << 5, buffer->size());
  const VectorUnit unit = WidestUnit();
  const double reading = BestTime(services, [&](int64_t index) {
    float sum = 0;
    for (size_t pass = 0; pass < passes; ++pass)
      sum += unit.read(buffer->data() + index * share, share);
    return sum;
  });
  const double copying = BestTime(services, [&](int64_t index) {
    // Through a volatile pointer, or the compiler would keep only the last pass.
    std::byte* volatile own = buffer->data() + index * share;
    for (size_t pass = 0; pass < passes; ++pass) std::memcpy(own, own + share / 2, share / 2);
    return 0.0F;
  });
  return static_cast<double>(share * threads * passes) / std::min(reading, copying);
}

Result<double> MeasureBandwidth(const Device& device, size_t bytes) {
  constexpr int kRounds = 3, kCopies = 8;
  const size_t half = bytes / 2;
  const Memory memory = KW_TRY(device.Allocate(bytes));
  KW_TRY(device.Fill(memory.get(), 1, bytes, nullptr));
  const auto copy = [&]() -> Status {
    for (int i = 0; i < kCopies; ++i)
      KW_TRY(device.Copy(memory.get(), memory.get() + half, half, KW_COPY_ON_DEVICE, nullptr));
    return {};
  };
  double best = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    const double seconds = KW_TRY(device.Time(nullptr, copy));
    best = std::min(best, seconds);
  }
  return static_cast<double>(bytes) * kCopies / best;
}

// Rounded down, where a cache's bandwidth is no lower, so that it stays a roof.
double WorkingSet(double bytes) {
  return std::exp2(std::floor(std::log2(std::clamp(bytes, 0x1p14, 0x1p28))));
}

}  // namespace

Work Work::Of(const Call& call) {
  return {EvalOr(call.op->flops, call, 0), EvalOr(call.op->bytes, call, 0),
          call.key().dtypes[0] == KW_F64};
}

double Roofline::FlopsPerSecond() {
  constexpr int64_t kSteps = 100000;
  if (flops_ > 0) return flops_;
  const VectorUnit unit = WidestUnit();
  const double seconds = BestTime(services_, [&](int64_t) { return unit.multiply(kSteps, 0.5F); });
  flops_ = 2.0 * kSteps * kSums * unit.lanes * services_.threads() / seconds;
  return flops_;
}

double Roofline::BytesPerSecond(double bytes) {
  const double size = WorkingSet(bytes);
  const auto [known, added] = bandwidths_.try_emplace(size);
  if (added) known->second = MeasureBandwidth(services_, size);
  return known->second;
}

double Roofline::Share(const Work& work, double seconds, const Device& device) {
  if (!device.is_cpu()) {
    const auto [known, added] = device_bandwidths_.try_emplace(WorkingSet(work.bytes));
    if (added) {
      const Result<double> measured = MeasureBandwidth(device, static_cast<size_t>(known->first));
      known->second = measured ? *measured : NAN;
    }
    return work.bytes / known->second / seconds;
  }
  const double computing = work.flops / FlopsPerSecond() * (work.in_f64 ? 2 : 1);
  return std::max(computing, work.bytes / BytesPerSecond(work.bytes)) / seconds;
}

}  // namespace keyway::host
