// How well tuning carries over: on matmul shapes that it did not see, the time of the kernel that
// is chosen over that of the fastest. Run `keyway tune matmul` first, with the same cache.
//
//   tuning [SHAPES]    400 by default.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "contract/call_text.h"
#include "core/text.h"
#include "dispatch/dispatcher.h"
#include "evidence/bench.h"
#include "evidence/stopwatch.h"

namespace keyway::host {
namespace {

// Lengths from 1 to 2048, even in their logarithm. Every fourth b is transposed.
std::string SomeCall(std::mt19937& random) {
  for (;;) {
    const auto length = [&] {
      return std::lround(std::exp2(std::uniform_real_distribution(0.0, 11.0)(random)));
    };
    const int64_t m = length(), k = length(), n = length();
    if (m * k * n <= int64_t{1} << 29)
      return fmt::format("f32[{0},{1}] f32[{1},{2}]{3}", m, k, n, random() % 4 == 0 ? ":t" : "");
  }
}

void PrintRow(const std::string& label, std::vector<double> ratios) {
  std::ranges::sort(ratios);
  double logs = 0;
  for (const double ratio : ratios) logs += std::log(ratio);
  fmt::print("{:<14}{:>16.3f}{:>18.3f}{:>8.2f}\n", label,
             std::exp(logs / static_cast<double>(ratios.size())),
             ratios[(ratios.size() * 95 + 99) / 100 - 1], ratios.back());
}

Status Measure(int shapes) {
  const auto host = KW_TRY(Dispatcher::Open({}));
  const Op& matmul = *KW_TRY(host->registry().catalogue().Find("matmul"));
  std::mt19937 random(2);
  std::map<std::string, std::vector<double>> ratios;
  std::vector<std::string> misses;
  for (int i = 0; i < shapes; ++i) {
    const Call call = KW_TRY(ParseCall(matmul, SomeCall(random), host->registry().dtypes()));
    const std::vector<const Kernel*> kernels = Contenders(call, host->evidence());
    if (kernels.size() < 2)
      return Fail(KW_NOT_FOUND, "matmul has no rivals; build the blas provider");
    const auto timings = host->evidence().Compare(*kernels[0], *kernels[1], call);
    if (!timings || !timings->first.tuned)
      return Fail(KW_NOT_FOUND, "run `keyway tune matmul` first");
    const Kernel* chosen = &KW_TRY(host->MakePlan(call))->kernel();

    const std::vector<Outcome> outcomes = TimeKernels(kernels, call, 0.05, host->services());
    const double fastest = std::ranges::min(outcomes, {}, &Outcome::seconds).seconds;
    for (size_t k = 0; k < kernels.size(); ++k) {
      if (outcomes[k].kind != Outcome::Kind::kPassed) return Error{KW_FAILED, outcomes[k].detail};
      ratios["always " + kernels[k]->provider->name].push_back(outcomes[k].seconds / fastest);
      if (kernels[k] != chosen) continue;
      const double ratio = ratios["chosen"].emplace_back(outcomes[k].seconds / fastest);
      if (ratio <= 1.25) continue;
      misses.push_back(fmt::format("{:.2f}  {} on {}, ranked by {}", ratio, chosen->provider->name,
                                   FormatCall(call, host->registry().dtypes()),
                                   timings->first.call));
    }
  }
  fmt::print("Time over the fastest alternative's, on {} shapes with {} threads:\n", shapes,
             host->services().threads());
  fmt::print("{:<14}{:>16}{:>18}{:>8}\n", "", "geometric mean", "95th percentile", "worst");
  for (const auto& [label, each] : ratios) PrintRow(label, each);
  for (const std::string& miss : misses) fmt::print("  {}\n", miss);
  return {};
}

}  // namespace
}  // namespace keyway::host

int main(int argc, char** argv) {
  using namespace keyway::host;
  const int shapes = argc > 1 ? ParseNumber<int>(argv[1]).value_or(0) : 400;
  if (shapes < 1 || argc > 2) {
    fmt::print(stderr, "usage: tuning [SHAPES]\n");
    return 2;
  }
  const Status measured = Measure(shapes);
  if (!measured) fmt::print(stderr, "tuning: {}\n", measured.error().message);
  return measured ? 0 : 1;
}
