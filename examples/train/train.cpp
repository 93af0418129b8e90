// A program that trains: a small network learns (a + b) mod 23 with AdamW, and prints its loss.
#include <array>
#include <cmath>
#include <cstdio>
#include <keyway/graph.hpp>
#include <random>
#include <vector>

namespace {

using keyway::Graph;
using keyway::Value;

constexpr int64_t kModulus = 23, kPairs = kModulus * kModulus, kWidth = 16, kHidden = 128;
constexpr int kSteps = 150;
constexpr float kRate = 0.01f, kBeta1 = 0.9f, kBeta2 = 0.99f, kEps = 1e-8f, kDecay = 0.1f;

class Model {
 public:
  explicit Model(Graph& graph) : graph_(graph) {}

  const std::vector<Value>& parameters() const { return parameters_; }

  // The logits for `tokens`, which holds a and b for each pair.
  Value operator()(Value tokens) {
    Value x = graph_("index_select", {Parameter({kModulus, kWidth}, 1), tokens}, {{"axis", 0}});
    x = graph_.Reshape(x, {kPairs, 2 * kWidth});
    x = graph_("gelu_erf", {Linear(x, 2 * kWidth, kHidden)});
    return Linear(graph_("layer_norm", {x}), kHidden, kModulus);
  }

 private:
  Value Linear(Value x, int64_t in, int64_t out) {
    const double bound = 1 / std::sqrt(in);
    return graph_("linear", {x, Parameter({out, in}, bound), Parameter({out}, bound)});
  }

  // Uniform within the bound, and the same with every standard library.
  Value Parameter(keyway::List<int64_t> shape, double bound) {
    const Value parameter = graph_.Leaf(KW_F32, shape, nullptr, KW_VALUE_PARAMETER);
    std::vector<float> values(graph_.Geometry(parameter).numel());
    for (float& value : values) value = bound * (2.0 * random_() / std::minstd_rand::modulus - 1);
    graph_.Allocate({parameter});
    graph_.Write<float>(parameter, values);
    return parameters_.emplace_back(parameter);
  }

  Graph& graph_;
  std::minstd_rand random_;
  std::vector<Value> parameters_;
};

void Train() {
  std::vector<int64_t> tokens, sums;
  for (int64_t a = 0; a < kModulus; ++a) {
    for (int64_t b = 0; b < kModulus; ++b) {
      tokens.insert(tokens.end(), {a, b});
      sums.push_back((a + b) % kModulus);
    }
  }

  const keyway::Host host;
  Graph graph(host);
  Model model(graph);
  const Value logits = model(graph.Leaf(keyway::Tensor(tokens.data(), {2 * kPairs})));
  const Value targets = graph.Leaf(keyway::Tensor(sums.data(), {kPairs}));
  const Value loss = graph("softmax_cross_entropy", {logits, targets});
  graph.Backward(loss);

  // The updates are nodes too. They come last, so the backward pass sees the old weights.
  std::array<float, 7> settings = {kRate, kBeta1, kBeta2, kEps, kDecay};
  const Value adamw = graph.Leaf(keyway::Tensor(settings.data(), {7}));
  for (const Value weights : model.parameters()) {
    const keyway::Tensor like = graph.Geometry(weights);
    const auto moment = [&] { return graph.Leaf(KW_F32, like.shape()); };
    graph("adamw_step", {weights, graph.Gradient(weights), moment(), moment(), adamw});
  }
  graph.Allocate();

  keyway::Program program = graph.Compile({loss});
  for (int step = 1; step <= kSteps; ++step) {
    settings[5] = 1 / (1 - std::pow(kBeta1, step));
    settings[6] = 1 / (1 - std::pow(kBeta2, step));
    program.Run();
    std::printf("step %3d  loss %.6f\n", step, graph.Read<float>(loss)[0]);
  }
}

}  // namespace

int main() {
  try {
    Train();
  } catch (const keyway::Error& error) {
    std::fprintf(stderr, "train: %s\n", error.what());
    return 1;
  }
}
