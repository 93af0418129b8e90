// What compiling a graph costs in time, and its arena in memory. overhead.cpp times a run.
#include <fmt/core.h>

#include <chrono>
#include <keyway/graph.hpp>

namespace {

using keyway::Graph;
using keyway::Value;

template <class Function>
double BestSeconds(int rounds, Function function) {
  double best = 1e9;
  while (rounds-- > 0) {
    const auto start = std::chrono::steady_clock::now();
    function();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::min(best, elapsed.count());
  }
  return best;
}

Graph Unlimited(const keyway::Host& host) {
  keyway::GraphLimits limits;
  limits.tensors = limits.nodes = 1 << 20;
  return Graph(host, limits);
}

// A decoder of GPT-2's form, with its norms written out for the compiler to find. It is only
// compiled, so its leaves need no memory.
struct Transformer {
  Value Weight(keyway::List<int64_t> shape) {
    return weights.emplace_back(
        graph.Leaf(KW_F32, shape, nullptr, KW_VALUE_BOUND | KW_VALUE_PARAMETER));
  }

  Value Norm(Value x) {
    const Value mean =
        graph("reduce_mean", {graph("sqr", {x})}, {{"axes", -1}, {"keepdims", true}});
    const Value scale = graph("rsqrt", {graph("affine", {mean}, {{"add", 1e-5}})});
    return graph("mul", {graph("mul", {x, scale}), Weight({width})});
  }

  Value Linear(Value x, int64_t from, int64_t to) {
    return graph("linear", {x, Weight({to, from}), Weight({to})});
  }

  Value Attention(Value x) {
    const Value qkv = graph.Permute(graph.Reshape(Linear(x, width, 3 * width), {1, tokens, -1, 64}),
                                    {0, 2, 1, 3});
    const auto part = [&](int64_t i) {
      return graph.Slice(qkv, 1, i * width / 64, (i + 1) * width / 64);
    };
    const Value heads = graph("flash_attn", {part(0), part(1), part(2)}, {{"causal", true}});
    const Value joined = graph("contiguize", {graph.Permute(heads, {0, 2, 1, 3})});
    return Linear(graph.Reshape(joined, {tokens, width}), width, width);
  }

  Value Layers(int64_t count) {
    Value x = graph.Leaf(KW_F32, {tokens, width}, "x", KW_VALUE_BOUND);
    while (count-- > 0) {
      x = graph("add", {x, Attention(Norm(x))});
      const Value hidden = graph("gelu_tanh", {Linear(Norm(x), width, 4 * width)});
      x = graph("add", {x, Linear(hidden, 4 * width, width)});
    }
    return x;
  }

  Graph graph;
  int64_t tokens, width;
  std::vector<Value> weights;
};

void TimeToCompile(const keyway::Host& host) {
  constexpr int kNodesInALayer = 28;
  fmt::print("{:>8}{:>14}{:>14}\n", "nodes", "compile, ms", "us a node");
  for (const int wanted : {10'000, 25'000, 50'000, 100'000}) {
    Transformer model{Unlimited(host), 16, 128};
    const Value y = model.Layers(wanted / kNodesInALayer);
    const size_t nodes = model.graph.Nodes({y}).size() - model.weights.size();
    const double seconds = BestSeconds(3, [&] { model.graph.Compile({y}); });
    fmt::print("{:8}{:14.1f}{:14.2f}\n", nodes, seconds * 1e3, seconds / nodes * 1e6);
  }
}

void Memory(const keyway::Host& host) {
  fmt::print("\n{:28}{:>14}{:>16}{:>8}\n", "12 layers of [1024,768]", "arena, MiB",
             "most live, MiB", "ratio");
  Transformer model{Unlimited(host), 1024, 768};
  const auto show = [&](const char* name, const std::vector<Value>& outputs) {
    const std::string plan = model.graph.Compile(outputs).Describe("json");
    const auto mebibytes = [&](std::string_view field) {
      return std::stod(plan.substr(plan.find(':', plan.find(field)) + 1, 20)) / (1 << 20);
    };
    const double arena = mebibytes("arena_bytes"), live = mebibytes("peak_live_bytes");
    fmt::print("{:28}{:14.1f}{:16.1f}{:8.3f}\n", name, arena, live, arena / live);
  };
  std::vector<Value> outputs = {model.graph("reduce_mean", {model.Layers(12)}, {{"axes", {0, 1}}})};
  show("forward", outputs);
  model.graph.Backward(outputs[0]);
  for (const Value weight : model.weights) outputs.push_back(model.graph.Gradient(weight));
  show("forward and backward", outputs);
}

}  // namespace

int main() try {
  const keyway::Host host;
  TimeToCompile(host);
  Memory(host);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
