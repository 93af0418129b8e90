// Hosts, their options and their policies, through the public API alone.
#include "api/fixture.h"

namespace keyway {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string Served(const char* op, int64_t count, const Policy& policy = {},
                   const Host& host = ProbeHost()) {
  return host.Prepare(op, {Tensor(KW_F32, nullptr, {count})}, {}, {}, &policy).kernel();
}

template <class Field, class Value>
Policy With(Field kw_policy::*field, Value value) {
  Policy policy;
  policy.*field = value;
  return policy;
}

TEST(Choice, GoesByFitAndThenPriority) {
  EXPECT_EQ(Served("abs", 8), "probe:abs_f32");
  EXPECT_THAT(Served("abs", 9), StartsWith("cpu:"));
  EXPECT_THAT(ProbeHost().Query("explain", "abs f32[9]"),
              HasSubstr("only takes calls where numel(x) <= 8"));
}

TEST(Choice, ListsADescribeOnlyKernelAndNeverTakesIt) {
  EXPECT_THAT(ProbeHost().Query("kernels", "relu"),
              HasSubstr(R"("provider":"probe","entry_point":"relu_f32","rank":null)"));
  EXPECT_THAT(Served("relu", 8), StartsWith("cpu:"));
}

TEST(Choice, KeepsToThePrecisionAndDeterminismAskedFor) {
  EXPECT_THAT(Served("sqr", 8), StartsWith("cpu:"));
  EXPECT_EQ(Served("sqr", 8, With(&kw_policy::precision, KW_PRECISION_FAST)), "probe:sqr_f32");
  EXPECT_THAT(Served("neg", 8, With(&kw_policy::deterministic, KW_YES)), StartsWith("cpu:"));
  EXPECT_THAT(Served("neg", 8, With(&kw_policy::allow_unverified, KW_NO)),
              StartsWith("reference:"));
}

TEST(Choice, PrefersWhereItCan) {
  EXPECT_THAT(Served("neg", 8, With(&kw_policy::prefer, "cpu")), StartsWith("cpu:"));
  EXPECT_THAT(Served("neg", 8, With(&kw_policy::prefer, "cpu,neg=reference")),
              StartsWith("reference:"));
  EXPECT_THAT(Served("abs", 9, With(&kw_policy::prefer, "absent,probe")), StartsWith("cpu:"));
}

TEST(Choice, NeverSubstitutesForWhatIsRequired) {
  EXPECT_THAT(Served("abs", 9, With(&kw_policy::require, "neg=probe")), StartsWith("cpu:"));
  EXPECT_THAT([] { Served("abs", 9, With(&kw_policy::require, "probe")); },
              FailsWith("only takes calls where"));
  EXPECT_THAT([] { Served("exp", 9, With(&kw_policy::require, "probe")); },
              FailsWith("no kernel at that key"));
  EXPECT_THAT([] { Served("exp", 9, With(&kw_policy::require, "prob")); },
              FailsWith("did you mean \"probe\""));
  EXPECT_THAT([] { Served("exp", 9, With(&kw_policy::require, "expp=cpu")); },
              FailsWith("did you mean \"exp\""));
}

TEST(Host, SharesNothingWithAnother) {
  Options options = ProbeOptions();
  options.plugin_dirs = nullptr;
  float data[16] = {};
  const Tensor x(data, {8}), y(data + 8, {8});
  for (int round = 0; round < 6; ++round) {
    EXPECT_THAT(Host(options).Run("abs", {x}, {y}), StartsWith("cpu:"));
    EXPECT_THAT(ProbeHost().Run("abs", {x}, {y}), StartsWith("probe:"));
  }
}

TEST(Host, RunsOnTheApplicationsExecutorEvenIfThatCallsBackIn) {
  struct Executor {
    const Host* host = nullptr;
    int loops = 0;
  } executor;
  Options options = ProbeOptions();
  options.threads = 2;
  options.executor = &executor;
  options.parallel_for = [](void* self, int64_t count, kw_task task, void* context) {
    Executor& own = *static_cast<Executor*>(self);
    float other[] = {3, 0};
    own.host->Run("sqr", {Tensor(other, {1})}, {Tensor(other + 1, {1})});
    own.loops += other[1] == 9 ? 1 : 0;
    for (int64_t i = 0; i < count; ++i) task(context, i, static_cast<int32_t>(i % 2));
  };
  const Host host(options);
  executor.host = &host;
  std::vector<float> x = Counting(1 << 20);
  const Tensor tensor(x.data(), {1 << 20});
  host.Run("add", {tensor, tensor}, {tensor});
  EXPECT_EQ(executor.loops, 1);
  EXPECT_EQ(x.back(), 1 << 21);
}

TEST(Host, WarmsUpSoThatKernelsAreVerifiedBeforeTheirFirstCall) {
  Options options = ProbeOptions();
  options.helper = KW_HELPER_SPAWN;
  options.policy = nullptr;
  const Host host(options);
  const auto verified = HasSubstr(R"("state":"verified","reason":"","priority":100)");
  EXPECT_THAT(host.Query("kernels", "abs"), testing::Not(verified));
  host.WarmUp("abs f32[4]\nneg f16[4]");
  EXPECT_THAT(host.Query("kernels", "abs"), verified);
  EXPECT_THAT([&] { host.WarmUp("abs f32[4]\nabs i8[4]"); }, FailsWith("line 2"));
}

TEST(Host, InfersOutputs) {
  const Tensor x(KW_BF16, nullptr, {5, 3});
  const std::vector<Tensor> outputs = ProbeHost().Infer("rms_norm_backward", {x, x});
  ASSERT_EQ(outputs.size(), 3);
  EXPECT_EQ(outputs[0].bytes(), 30);
  EXPECT_EQ(outputs[1].dtype, KW_NONE);
  EXPECT_EQ(ProbeHost().Infer("cast", {x}, {{"to", "i64"}})[0].dtype, KW_I64);
}

}  // namespace
}  // namespace keyway
