#include "contract/call_text.h"
#include "contract/fixture.h"

namespace keyway::host {
namespace {

using testing::HasSubstr;

class Calls : public testing::Test {
 protected:
  void SetUp() override {
    const Pack pack = LowerText(OpText("project", R"t(
        input { name: "x" dtype: "float" shape: "[batch..., K]" }
        input { name: "w" dtype: "same_as(x)" shape: "[N, K]" }
        input { name: "bias" dtype: "same_as(x)" shape: "[N / groups]" optional: true }
        output { name: "y" dtype: "same_as(x)" shape: "[batch..., N]" }
        output { name: "used" dtype: "bool" shape: "bias.shape" when: "has(bias)" }
        combination: "x: i8, y: i32 | same_as(x)"
        attribute { name: "groups" type: INT default: "1" }
        attribute { name: "scale" type: REAL default: "1 / sqrt(K)" }
        attribute { name: "mode" type: ENUM choices: ["mean", "sum"] default: "mean" }
        attribute { name: "axes" type: INTS optional: true }
        rule: "groups >= 1 && N % groups == 0"
        workload { name: "w" call: "f32[4] f32[2,4]" })t") +
                                    OpText("join", R"t(
        input { name: "parts" dtype: "f32 | i32" shape: "[...]" variadic: true }
        output { name: "y" dtype: "promote_int_to_float(parts)" shape: "concat_shape(parts, axis)" }
        attribute { name: "axis" type: INT }
        rule: "valid_axes(axis, rank(parts))"
        workload { name: "w" call: "f32[4] axis=0" })t"),
                                catalogue_);
    ASSERT_EQ(Messages(pack), "");
  }

  Result<Call> Parse(const std::string& line) {
    const std::vector<Call> calls = KW_TRY(ParseCalls(catalogue_, line));
    return calls.at(0);
  }

  // The outputs, or else the error.
  std::string Outcome(const std::string& line) {
    const Result<Call> call = Parse(line);
    if (!call) return call.error().message;
    return Join(
        Collect(call->outputs, [&](auto& output) { return catalogue_.dtypes.Describe(output); }),
        " ");
  }

  Catalogue catalogue_;
};

TEST_F(Calls, InfersOutputs) {
  const std::pair<const char*, const char*> cases[] = {
      {"project f16[5,0,4] f16[2,4]", "f16[5,0,2] -"},
      {"project f32[4] f32[6,4] f32[3] groups=2", "f32[6] bool[3]"},
      {"project f32[3, 4] f32[2, 4] -", "f32[3,2] -"},
      {"project i8[4] i8[2,4]", "i32[2] -"},
      {"project i8[4] i8[2,4] to=i8", "i8[2] -"},
      {"join i32[2,1] i32[2,0] i32[2,5] axis=-1", "f32[2,6]"},
      {"\xEF\xBB\xBF# An op alone.\r\n\r\njoin\r\n", "f32[4]"},
  };
  for (const auto& [line, expected] : cases) EXPECT_EQ(Outcome(line), expected) << line;
}

TEST_F(Calls, ShowTheRuleBrokenAndTheNearestValidChoice) {
  const std::array<const char*, 3> cases[] = {
      {"projct f32[4]", "unknown op", "did you mean \"project\""},
      {"project f31[4]", "unknown dtype", "did you mean \"f32\""},
      {"project i16[4] i16[2,4]", "x is i16, but must be \"float | i8\"",
       "nearest valid choice is i8"},
      {"project f32[4] f16[2,4]", "w is f16, but must be \"same_as(x)\"",
       "nearest valid choice is f32"},
      {"project i8[4] i8[2,4] to=i64", "y is i64", "nearest valid choice is i32"},
      {"project f32[4] f32[2,5]", "w is [2,5], but must be \"[N, K]\"",
       "nearest valid shape is [2,4]"},
      {"project f32[] f32[2,4]", "x is []", "rank 1 or more"},
      {"project f32[4] f32[6,4] f32[4]", "must be \"[N / groups]\"", "nearest valid shape is [6]"},
      {"project f32[4] f32[6,4] groups=4",
       "\"groups >= 1 && N % groups == 0\" is broken by groups=4, N=6", "groups=3"},
      {"project f32[4]", "the input w is missing", "(x, w, bias?)"},
      {"project f32[4] f32[2,4] mode=summ", "one of mean, sum", "did you mean \"sum\""},
      {"project f32[4] f32[2,4] group=1", "no attribute \"group\"", "did you mean \"groups\""},
      {"project f32[4] f32[2,4] groups=1.5", "groups", "must be an integer"},
      {"join f32[2,3] axis=2", "valid_axes", "axis=1"},
      {"join f32[2,3] f32[3,3] axis=1", "may differ only on axis 1", "axis=0"},
      {"join f32[2] i32[2] axis=0", "share a dtype", "f32"},
      {"join f32[2]", "axis", "required"},
      {"join f32[1,1,1,1,1,1,1,1,1] axis=0", "rank 9", "limit of 8"},
      {"join f32[4294967296,4294967296,0] axis=0", "overflows", "limit"},
      {"join f32[2] axis=0\njoin f32[2]", "line 2", "required"},
  };
  for (const auto& [line, rule, remedy] : cases)
    EXPECT_THAT(Outcome(line), testing::AllOf(HasSubstr(rule), HasSubstr(remedy))) << line;
}

TEST_F(Calls, FillInDefaultsFromShapes) {
  const Call call = *Parse("project f32[16] f32[2,16] mode=1 groups=1");
  EXPECT_EQ(call.attributes[1].real, 0.25);
  EXPECT_EQ(call.attributes[2].integer, 1);
  EXPECT_EQ(call.attributes[3].type, Type::kUnset);
  EXPECT_EQ(call.defaulted, 0b1011);
}

TEST_F(Calls, SurviveTheirOwnText) {
  for (const std::string text :
       {"f32[3,4]:t f32[2,4]:const", "i8[4] i8[2,4] scale=0.1 axes= to=i8",
        "f32[2,3,5,4]:channels_last f32[2,4]:strides=0,-1 f32[1] groups=2 mode=sum axes=0,-2"}) {
    EXPECT_EQ(FormatCall(*Parse("project " + text), catalogue_.dtypes), text);
  }
}

TEST_F(Calls, RefuseAnOutputThatOverlapsItself) {
  Request request = Parse("project f32[3,4] f32[2,4]")->ToRequest();
  request.outputs[0].strides[0] = 0;
  EXPECT_THAT(Bind(request, catalogue_.dtypes).error().message, HasSubstr("may share memory"));
}

}  // namespace
}  // namespace keyway::host
