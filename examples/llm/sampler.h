// Chooses the next token from its logits.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "tokenizer.h"

namespace llm {

struct Sampling {
  // Zero takes the likeliest token.
  double temperature = 0;
  // Only this many of the likeliest are kept, and then the fewest that hold this share of their
  // probability.
  int64_t top_k = 40;
  double top_p = 0.95;
  int64_t seed = 0;
};

class Sampler {
 public:
  explicit Sampler(const Sampling& sampling) : sampling_(sampling), random_(sampling.seed) {}

  // Fails for logits that are not finite.
  Token Choose(std::span<const float> logits);

 private:
  Sampling sampling_;
  std::mt19937_64 random_;
  std::vector<Token> candidates_;
};

}  // namespace llm
