// Trains through a cross-entropy that is written out of primitive ops. Shows the plan, and how far
// the process's peak resident size grows beyond the logits, which are donated. Linux only.
#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <exception>
#include <random>
#include <vector>

#include "keyway/graph.hpp"
#include "resident.h"

namespace {

using keyway::Value;

Value CrossEntropy(keyway::Graph& g, Value logits, Value targets) {
  const std::vector<int64_t> last = {-1};
  const std::vector<keyway::Attr> each_row = {{"axes", last}, {"keepdims", true}};
  const Value shifted = g("sub", {logits, g("reduce_max", {logits}, each_row)});
  const Value sums = g("reduce_sum", {g("exp", {shifted})}, each_row);
  const Value logs = g("sub", {shifted, g("log", {sums})});
  const Value picked = g("gather", {logs, g.Reshape(targets, {-1, 1})}, {{"axis", -1}});
  return g("reduce_mean", {g("neg", {g.Reshape(picked, {-1})})}, {{"axes", last}});
}

void Measure(const keyway::Host& host, int64_t rows, int64_t classes, bool reports) {
  std::vector<float> scores(rows * classes);
  std::minstd_rand random(1);
  for (float& score : scores) score = static_cast<float>(random()) * 0x1p-29f;
  std::vector<int64_t> labels(rows);
  for (int64_t row = 0; row < rows; ++row) labels[row] = row * 7919 % classes;
  // What the last row's target should become.
  const float* const last_row = &scores[(rows - 1) * classes];
  double sum = 0;
  for (int64_t i = 0; i < classes; ++i) sum += std::exp(double{last_row[i]});
  const double expected = (std::exp(double{last_row[labels.back()]}) / sum - 1) / rows;

  const int64_t before = ResetPeak();
  keyway::Graph graph(host);
  const Value logits = graph.Leaf(keyway::Tensor(scores.data(), {rows, classes}), "logits",
                                  KW_VALUE_PARAMETER | KW_VALUE_DONATED);
  const Value targets = graph.Leaf(keyway::Tensor(labels.data(), {rows}), "targets");
  const Value loss = CrossEntropy(graph, logits, targets);
  graph.Backward(loss);
  keyway::Program program = graph.Compile({loss, graph.Gradient(logits)});
  program.Run();
  const int64_t growth = PeakKiB() - before;
  if (!reports) return;

  fmt::print("{}\n", program.Describe());
  fmt::print("loss {:.6f}; a gradient in the logits' memory {:.6e}, expected {:.6e}\n",
             graph.Read<float>(loss)[0], last_row[labels.back()], expected);
  fmt::print("logits {} MiB; peak growth {} KiB, from building the graph to the end of a run\n",
             scores.size() * sizeof(float) >> 20, growth);
}

}  // namespace

int main() try {
  const keyway::Host host;
  // A small graph loads the code and starts the threads, which are no part of any one's cost.
  Measure(host, 64, 4096, false);
  Measure(host, 16384, 32000, true);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "cross_entropy_graph: {}\n", error.what());
  return 1;
}
