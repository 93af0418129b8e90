// Plans and one-shot calls, through the public API alone.
#include <cstdlib>
#include <cstring>
#include <thread>

#include "api/fixture.h"

void* operator new(size_t size) {
  ++keyway::allocations;
  return std::malloc(size + 1);
}
void* operator new(size_t size, const std::nothrow_t&) noexcept { return operator new(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
KW_EXPORT void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace keyway {
namespace {

using testing::ElementsAre;

Tensor Transposed(Tensor matrix) {
  std::swap(matrix.dims[0], matrix.dims[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

TEST(Run, RefusesMoreAttributesThanAnyOpHas) {
  const std::vector<Attr> attributes(65, {"eps", 1.0});
  EXPECT_THAT([&] { ProbeHost().Run("neg", {}, {}, attributes); }, FailsWith("limit of 64"));
}

TEST(Run, CopiesOperandsIntoTheLayoutThatTheKernelClaims) {
  std::vector<float> x = Counting(6), y(6);
  EXPECT_STREQ(ProbeHost().Run("neg", {Transposed({x.data(), {2, 3}})}, {Tensor(y.data(), {3, 2})}),
               "probe:neg_f32");
  EXPECT_THAT(y, ElementsAre(-1, -4, -2, -5, -3, -6));
  ProbeHost().Run("neg", {Tensor(x.data(), {2, 3})}, {Transposed({y.data(), {3, 2}})});
  EXPECT_THAT(y, ElementsAre(-1, -4, -2, -5, -3, -6));
  EXPECT_THAT(ProbeHost().Query("explain", "neg f32[3,2]:t"),
              testing::HasSubstr("copies x to the contiguous layout (24 bytes)"));
}

TEST(Run, TakesOperandsAtAnyAddress) {
  alignas(64) char bytes[128];
  const float x[] = {1, 2};
  std::memcpy(bytes + 1, x, sizeof x);
  ProbeHost().Run("neg", {Tensor(KW_F32, bytes + 1, {2})}, {Tensor(KW_F32, bytes + 67, {2})});
  float y[2];
  std::memcpy(y, bytes + 67, sizeof y);
  EXPECT_THAT(y, ElementsAre(-1, -2));
}

TEST(Run, ActsAsIfItReadAllInputsFirst) {
  for (const char* provider : {"probe", "cpu", "reference"}) {
    for (const int shift : {0, 1, 16}) {
      alignas(64) float data[96];
      std::iota(std::begin(data), std::end(data), 0.0F);
      Policy policy;
      policy.require = provider;
      ProbeHost().Run("neg", {Tensor(data, {80})}, {Tensor(data + shift, {80})}, {}, &policy);
      for (int i = 0; i < 80; ++i)
        ASSERT_EQ(data[i + shift], -i) << provider << " shifted by " << shift;
    }
  }
}

TEST(Run, UpdatesInPlaceOrIntoACopy) {
  std::vector<float> dest = Counting(4), copy(4);
  const Tensor whole(dest.data(), {4}), head(dest.data(), {2});
  ProbeHost().Run("write_slice", {whole, head}, {Tensor(copy.data(), {4})}, {{"starts", {2}}});
  EXPECT_THAT(copy, ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(dest, ElementsAre(1, 2, 3, 4));
  ProbeHost().Run("write_slice", {whole, head}, {whole}, {{"starts", {1}}});
  EXPECT_THAT(dest, ElementsAre(1, 1, 2, 4));
}

TEST(Run, TellsCallsApartByEveryPartOfThem) {
  std::vector<float> x = Counting(2000), y(2000);
  // More distinct calls than a thread keeps plans for, twice over.
  for (int i = 0; i < 1400; ++i) {
    const int64_t count = i % 700 + 1;
    ProbeHost().Run("affine", {Tensor(x.data(), {count})}, {Tensor(y.data(), {count})},
                    {{i % 2 == 0 ? "mul" : "add", i % 3}});
    ASSERT_EQ(y[count - 1], i % 2 == 0 ? count * (i % 3) : count + i % 3);
  }
}

TEST(Run, TakesAVariadicOperandOfAnyLength) {
  std::vector<float> x = Counting(100), y(100);
  std::vector<Tensor> parts;
  for (int i = 100; i-- > 0;) parts.push_back({&x[i], {1}});
  ProbeHost().Run("concat", std::vector<Operand>(parts.begin(), parts.end()),
                  {Tensor(y.data(), {100})}, {{"axis", 0}});
  EXPECT_THAT(y, testing::ElementsAreArray(x.rbegin(), x.rend()));
}

TEST(Run, ExplainsARequestThatItCannotTake) {
  float data[4] = {};
  const Tensor x(data, {4});
  EXPECT_THAT([&] { ProbeHost().Run("neg", {x}, {}); },
              FailsWith("the output y is missing; pass f32[4]"));
  EXPECT_THAT([&] { ProbeHost().Run("neg", {x}, {Tensor(data, {2})}); }, FailsWith("which is [4]"));
  EXPECT_THAT([&] { ProbeHost().Run("neg", {Tensor(KW_F32, nullptr, {4})}, {x}); },
              FailsWith("has no data"));
  Tensor unsized = x;
  unsized.struct_size = 0;
  EXPECT_THAT([&] { ProbeHost().Run("neg", {unsized}, {x}); }, FailsWith("struct_size"));
}

// As an application of a later minor version would declare it.
template <class Struct>
struct Grown : Struct {
  explicit Grown(const Struct& base) : Struct(base) { this->struct_size = sizeof(Grown); }

  int64_t later = 0;
};

TEST(Run, TakesALaterVersionsStructsUnlessTheirNewFieldsAreSet) {
  float data[] = {1, 2, 0, 0};
  Grown<kw_tensor> x(Tensor(data, {2}));
  const Tensor y(data + 2, {2});
  Grown<kw_attr> mul(Attr("mul", 3.0));
  Grown<Policy> policy(Policy{});
  const kw_tensor *const input = &x, *const output = &y;
  const kw_attr* const attr = &mul;
  Grown<kw_request> request({0, 1, 1, 1, "affine", &input, &output, &attr, &policy});
  const auto run = [&] { detail::Check(kw_run(ProbeHost().get(), &request, nullptr)); };
  // Each is refused even when the call has a plan already.
  for (int64_t* later : {&x.later, &mul.later, &policy.later, &request.later}) {
    data[3] = 0;
    run();
    EXPECT_EQ(data[3], 6);
    *later = 1;
    EXPECT_THAT(run, FailsWith("upgrade Keyway"));
    *later = 0;
  }

  x.later = 1;
  kw_tensor* const inferred = &x;
  const kw_tensor* const given = &y;
  request.inputs = &given;
  uint32_t count = 1;
  detail::Check(kw_infer(ProbeHost().get(), &request, &inferred, &count));
  EXPECT_EQ(x.struct_size, sizeof x);
  EXPECT_EQ(x.later, 0);
}

TEST(Run, NeverIgnoresAPolicyWhoseSizeWasNotSet) {
  float data[2] = {};
  Policy policy;
  policy.require = "reference";
  policy.struct_size = 0;
  EXPECT_THAT(
      [&] { ProbeHost().Run("neg", {Tensor(data, {1})}, {Tensor(data + 1, {1})}, {}, &policy); },
      FailsWith("sizeof(kw_policy)"));
}

TEST(Plan, RunsSmallerShapesUnlessTheyAreFixed) {
  std::vector<float> x = Counting(12), y(6);
  const std::vector<float> w = {1, 0, 0, 0, 0, 1};
  const Tensor weights(w.data(), {2, 3});
  Plan plan = ProbeHost().Prepare("linear", {Tensor(KW_F32, nullptr, {3, 3}), weights}, {}, {},
                                  nullptr, 0b10);
  plan.Run({Tensor(x.data(), {2, 3}), weights}, {Tensor(y.data(), {2, 2})});
  EXPECT_THAT(y, ElementsAre(1, 3, 4, 6, 0, 0));
  EXPECT_THAT(
      [&] {
        plan.Run({Tensor(x.data(), {4, 3}), weights}, {Tensor(y.data(), {4, 2})});
      },
      FailsWith("f32[4,3] does not fit where f32[3,3] was planned"));
  EXPECT_THAT(
      [&] {
        plan.Run({Tensor(x.data(), {2, 3}), weights}, {Tensor(y.data(), {3, 2})});
      },
      FailsWith("which is [2,2]"));

  Plan unpacked = ProbeHost().Prepare("linear", {Tensor(x.data(), {3, 3}), weights}, {});
  EXPECT_THAT(
      [&] {
        unpacked.Run({Tensor(x.data(), {3, 2}), Tensor(w.data(), {2, 2})},
                     {Tensor(y.data(), {3, 2})});
      },
      FailsWith("K is 2, but was fixed at 3"));
}

TEST(Plan, AndARepeatedCallAllocateNothing) {
  std::vector<float> in = Counting(64), out(64);
  const Tensor x(in.data(), {8, 8}), y(out.data(), {8, 8}), strided = Transposed(x);
  Plan direct = ProbeHost().Prepare("softmax", {x}, {y}),
       staged = ProbeHost().Prepare("softmax", {strided}, {y});
  Plan recipe = ProbeHost().Prepare("probe.log_sigmoid", {strided}, {y});
  EXPECT_STREQ(recipe.kernel(), "recipe:probe.log_sigmoid");
  const auto run_all = [&] {
    recipe.Run({strided}, {y});
    direct.Run({x}, {y});
    staged.Run({strided}, {y});
    ProbeHost().Run("reduce_sum", {x}, {Tensor(out.data(), {8})}, {{"axes", {1}}});
  };
  const int at_first = allocations;
  run_all();
  const int once_warm = allocations;
  run_all();
  EXPECT_GT(once_warm, at_first);
  EXPECT_EQ(allocations, once_warm);
}

TEST(Plan, AndOneShotCallsAreSafeFromManyThreads) {
  constexpr int64_t kCount = 100000;
  const std::vector<float> x = Counting(kCount);
  const Tensor input(x.data(), {kCount});
  const Plan plan = ProbeHost().Prepare("add", {input, input}, {});
  ASSERT_EQ(plan.workspace_size(), 0);
  std::vector<std::jthread> threads;
  for (int t = 0; t < 16; ++t) {
    threads.emplace_back([&, t] {
      std::vector<float> y(kCount);
      const Tensor output(y.data(), {kCount});
      for (int round = 0; round < 10; ++round) {
        plan.Run({input, input}, {output}, nullptr);
        ProbeHost().Run("affine", {output}, {output}, {{"add", t}});
        for (int64_t i = 0; i < kCount; i += 997) ASSERT_EQ(y[i], 2 * x[i] + t);
      }
    });
  }
}

}  // namespace
}  // namespace keyway
