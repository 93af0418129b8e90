// A program that embeds the host: a tiny classifier, softmax(linear(x, weights)).
#include <array>
#include <cstdio>
#include <keyway/keyway.hpp>

namespace {

constexpr int64_t kFeatures = 4, kClasses = 3;
using Features = std::array<float, kFeatures>;

constexpr std::array<Features, kClasses> kWeights = {
    {{1, 0, -1, 0}, {0, 1, 0, -1}, {0.5, 0.5, 0.5, 0.5}}};

void Classify(std::initializer_list<Features> samples) {
  std::printf("Keyway %s\n", kw_version());
  const keyway::Host host;

  // Tensors are views of the program's own memory.
  std::array<float, kClasses> scores{};
  const keyway::Tensor weights(KW_F32, kWeights.data(), {kClasses, kFeatures});
  const keyway::Tensor y(scores.data(), {kClasses});

  // A plan chooses and prepares its kernel once, for calls that repeat.
  keyway::Plan softmax = host.Prepare("softmax", {y}, {y});

  for (const Features& sample : samples) {
    const keyway::Tensor x(sample.data(), {kFeatures});
    // A one-shot call needs no preparation, and says what it ran on.
    const char* linear = host.Run("linear", {x, weights}, {y});
    softmax.Run({y}, {y});
    for (const float score : scores) std::printf("%.4f ", score);
    std::printf("on %s and %s\n", linear, softmax.kernel());
  }
}

}  // namespace

int main() {
  try {
    Classify({{1, 2, 3, 4}, {4, 0, -1, 0}});
  } catch (const keyway::Error& error) {
    std::fprintf(stderr, "embed: %s\n", error.what());
    return 1;
  }
}
