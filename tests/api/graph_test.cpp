// What the Python tests of graphs cannot see: allocations, observers and lifetimes.
#include "keyway/graph.hpp"

#include "api/fixture.h"

namespace keyway {
namespace {

TEST(Program, RunsWithNoAllocation) {
  std::vector<float> data = Counting(65), weights = Counting(64);
  Graph graph(ProbeHost());
  const Value x = graph.Leaf(Tensor(data.data() + 1, {8, 8}));
  const Value w = graph.Leaf(Tensor(weights.data(), {8, 8}), "w", KW_VALUE_CONSTANT);
  // A write that overlaps its input. The probe's neg never works in place, and needs operands that
  // are contiguous and aligned to 64.
  graph("relu", {graph.Slice(x, 0, 0, 7)}, {}, {graph.Slice(x, 0, 1, 8)});
  graph("neg", {x}, {}, {x});
  const Value y = graph("softmax", {graph("linear", {graph("neg", {graph.Transpose(x)}), w})});
  Program program = graph.Compile({y});
  EXPECT_THAT(program.Describe(), testing::HasSubstr("probe:neg_f32"));

  const int before = allocations;
  program.Run();
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(data[9], -2);
}

TEST(Program, OutlivesItsGraph) {
  std::vector<float> y(3);
  Program program = [&] {
    Graph graph(ProbeHost());
    const Value x = graph.Leaf(KW_F32, {3});
    graph.Allocate();
    graph.Write<float>(x, {1, 2, 3});
    graph("exp", {graph("sub", {x, x})}, {}, {graph.Leaf(Tensor(y.data(), {3}))});
    return graph.Compile({});
  }();
  program.Run();
  EXPECT_THAT(y, testing::ElementsAre(1, 1, 1));
}

TEST(Program, ShowsEachStepToAnObserverThatMayStopIt) {
  std::vector<float> data = Counting(4);
  Graph graph(ProbeHost());
  const Value squares =
      graph("mul", {graph.Leaf(Tensor(data.data(), {4})), graph.Leaf(Tensor(data.data(), {4}))});
  const Value y = graph("cumsum", {squares}, {{"axis", 0}});
  Program program = graph.Compile({y});
  program.Run([&](const kw_step& step) {
    EXPECT_EQ(Value(step.value), squares);
    EXPECT_STREQ(step.op, "mul");
    EXPECT_EQ(static_cast<const float*>(step.outputs[0]->data)[3], 16);
    return false;
  });
  EXPECT_THAT(graph.Read<float>(y), testing::Each(0));
  EXPECT_THROW(program.Run([](const kw_step&) -> bool { throw std::logic_error("mine"); }),
               std::logic_error);
  program.Run();
  EXPECT_THAT(graph.Read<int64_t>(y), testing::ElementsAre(1, 5, 14, 30));
}

TEST(Compare, ShowsBothResultsAndChangesNoStorage) {
  std::vector<float> data = Counting(4);
  Graph graph(ProbeHost());
  const Value x = graph.Leaf(Tensor(data.data(), {4}));
  graph("relu", {graph("affine", {x}, {{"add", -2.0}}, {x})}, {}, {x});
  Policy cpu, reference;
  cpu.require = "cpu";
  reference.require = "reference";
  int seen = 0;
  EXPECT_FALSE(graph.Compare({x}, &cpu, &reference, 0, [&](const kw_step& a, const kw_step& b) {
    EXPECT_THAT(a.kernel, testing::StartsWith("cpu:"));
    EXPECT_THAT(b.kernel, testing::StartsWith("reference:"));
    EXPECT_NE(a.outputs[0]->data, b.outputs[0]->data);
    EXPECT_EQ(static_cast<const float*>(b.outputs[0]->data)[0], -1);
    return ++seen == 0;
  }));
  EXPECT_EQ(seen, 1);
  EXPECT_EQ(data, Counting(4));
}

}  // namespace
}  // namespace keyway
