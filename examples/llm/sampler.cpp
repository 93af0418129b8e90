#include "sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "fail.h"

namespace llm {

Token Sampler::Choose(std::span<const float> logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    Fail("the model gave logits that are not finite; try --cache f32, or convert it again");
  if (sampling_.temperature == 0) return std::ranges::max_element(logits) - logits.begin();

  const int64_t kept = std::min(sampling_.top_k, std::ssize(logits));
  candidates_.resize(logits.size());
  std::iota(candidates_.begin(), candidates_.end(), 0);
  std::ranges::partial_sort(candidates_, candidates_.begin() + kept, [&](Token a, Token b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  std::vector<double> running(kept);
  double sum = 0;
  for (int64_t i = 0; i < kept; ++i) {
    sum += std::exp((logits[candidates_[i]] - logits[candidates_[0]]) / sampling_.temperature);
    running[i] = sum;
  }
  const double nucleus = *std::ranges::lower_bound(running, sampling_.top_p * sum);
  // The standard fixes the engine's numbers, but not those of a distribution.
  const double uniform = std::ldexp(static_cast<double>(random_() >> 11), -53);
  return candidates_[std::ranges::lower_bound(running, uniform * nucleus) - running.begin()];
}

}  // namespace llm
