#include "contract/expr.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "core/tensor.h"

namespace keyway::host {
namespace {

using testing::HasSubstr;

// x is a [2,3,4] tensor, w is absent, n is 7, mode is 'sum' and limit is not given.
class Names final : public Scope {
 public:
  Result<Value> Get(int slot) const override {
    const Value values[] = {
        Value::Tensors({&x_, 1}), Value::Tensors({}), Value::Int(7), Value::Enum("sum"), {}};
    return values[slot];
  }

 private:
  kw_tensor x_ = *MakeTensor(KW_F16, Dims{2, 3, 4});
};

// The value, or else the error.
std::string Answer(const std::string& text) {
  using Role = Symbol::Role;
  const Symbol symbols[] = {{"x", Type::kTensor, Role::kInput, 0},
                            {"w", Type::kTensor, Role::kInput, 1},
                            {"n", Type::kInt, Role::kAttribute, 0},
                            {"mode", Type::kEnum, Role::kAttribute, 1, {"mean", "sum"}},
                            {"limit", Type::kReal, Role::kAttribute, 2}};
  const Result<Expr> expr = Expr::Parse(text, symbols, Type::kUnset);
  if (!expr) return expr.error().message;
  const Result<Value> value = expr->Eval(Names());
  return value ? Format(*value) : value.error().message;
}

TEST(Expr, GivesWhatPythonAndNumPyWould) {
  const std::pair<const char*, const char*> cases[] = {
      {"1 + 2 * 3 - 4", "3"},
      {"10 - 3 - 2", "5"},
      {"-7 / 2", "-4"},
      {"-7 % 2", "1"},
      {"7 % -2", "-1"},
      {"7 / 2.0", "3.5"},
      {"(true ? 7 : 0.5) / 2", "3.5"},
      {"1e-3", "0.001"},
      {"-inf", "-inf"},
      {"ceil_div(n, 2)", "4"},
      {"x.shape[-1]", "4"},
      {"x.shape[1:]", "[3,4]"},
      {"x.shape[:-1]", "[2,3]"},
      {"x.shape[::2]", "[2,4]"},
      {"x.shape[5:]", "[]"},
      {"x.shape[[2, 0]]", "[4,2]"},
      {"[n, x.shape..., 1]", "[7,2,3,4,1]"},
      {"x.shape * 2 + [1, 0, 0]", "[5,6,8]"},
      {"x.shape >= 2", "true"},
      {"x.shape > 2", "false"},
      {"x.shape == [2, 3]", "false"},
      {"x.shape != [2, 3, 5]", "true"},
      {"numel(x) + numel(w)", "24"},
      {"bytes(x, w, x)", "96"},
      {"mode == 'sum' && !has(limit)", "true"},
      {"has(w) && rank(w) > 0", "false"},
      {"!has(limit) || limit > 0", "true"},
      {"with(x.shape, -2, 9)", "[2,9,4]"},
      {"broadcast_shapes([3, 1], x.shape, [])", "[2,3,4]"},
      {"broadcast_shapes([1], [0])", "[0]"},
      {"broadcasts_to([3, 1], x.shape)", "true"},
      {"broadcasts_to(x.shape, [3, 4])", "false"},
      {"valid_axes([0, -1], 3)", "true"},
      {"valid_axes([2, -1], 3)", "false"},
      {"valid_axes(3, 3)", "false"},
      {"reduced_shape(x.shape, [0, -1], false)", "[3]"},
      {"reduced_shape(x.shape, 1, true)", "[2,1,4]"},
      {"max(x.shape, 3)", "[3,3,4]"},
      {"prod([])", "1"},
      {"floor(-0.5)", "-1"},
      {"abs(-n)", "7"},
  };
  for (const auto& [text, expected] : cases) EXPECT_EQ(Answer(text), expected) << text;
}

TEST(Expr, NamesTheCauseOfEachError) {
  const std::pair<std::string, const char*> cases[] = {
      {"1 +", "expected a value at the end"},
      {"(1", "expected \")\""},
      {"1 2", "expected an operator"},
      {"nn", "did you mean \"n\""},
      {"numell(x)", "did you mean \"numel\""},
      {"mode == 'summ'", "did you mean \"sum\""},
      {"x + 1", "not (a tensor, an integer)"},
      {"x.shape * 0.5", "not (a list of integers, a real number)"},
      {"n ? 1 : 2", "a condition must be true or false"},
      {"true ? 1 : [1]", "one choice is an integer"},
      {"[x.shape]", "must be an integer"},
      {"size()", "only a sample"},
      {"9223372036854775807 + 1", "overflows"},
      {"(-9223372036854775807 - 1) / -1", "overflows"},
      {"n / 0", "divided by zero"},
      {"x.shape[3]", "outside a list of 3"},
      {"w.shape", "absent"},
      {"limit + 1", "limit is not given"},
      {"range(1000000000000)", "limit of 16"},
      {"x.shape + [1]", "differ in length"},
      {"ceil(inf)", "not a 64-bit integer"},
      {std::string(100000, '(') + "1", "limit of 64"},
      {std::string(100000, '-') + "1", "limit of 64"},
  };
  for (const auto& [text, expected] : cases)
    EXPECT_THAT(Answer(text), HasSubstr(expected)) << text.substr(0, 40);
}

TEST(Expr, IntegerArithmeticIsExactOrAnError) {
  setenv("RC_PARAMS", "seed=1", 1);
  EXPECT_TRUE(rc::check([](int64_t a, int64_t b) {
    RC_PRE(a != INT64_MIN && b != INT64_MIN && b != 0);
    const __int128 remainder = (a % static_cast<__int128>(b) + b) % b;
    const std::pair<char, __int128> exact[] = {{'+', __int128{a} + b},
                                               {'-', __int128{a} - b},
                                               {'*', __int128{a} * b},
                                               {'/', (a - remainder) / b},
                                               {'%', remainder}};
    for (const auto& [sign, value] : exact) {
      const auto narrow = static_cast<int64_t>(value);
      const std::string expected =
          narrow == value ? std::to_string(narrow) : "an integer overflows 64 bits";
      const std::string answer = Answer(fmt::format("{} {} {}", a, sign, b));
      RC_ASSERT(answer == expected);
    }
  }));
}

}  // namespace
}  // namespace keyway::host
