// Scalar conversions, against the definitions of the formats.
#include "keyway/cpp/scalar.hpp"

#include <gtest/gtest.h>

namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

double Decode(kw_dtype dtype, uint32_t bits) { return kw::Load(dtype, &bits); }

uint32_t Encode(kw_dtype dtype, double value) {
  uint32_t bits = 0;
  kw::Store(dtype, &bits, value);
  return bits;
}

struct NarrowFormat {
  kw_dtype dtype;
  int fraction_bits, bias;
  uint32_t sign, largest_finite;
};
constexpr NarrowFormat kFormats[] = {{KW_F16, 10, 15, 0x8000, 0x7BFF},
                                     {KW_BF16, 7, 127, 0x8000, 0x7F7F},
                                     {KW_F8E4M3, 3, 7, 0x80, 0x7E}};

TEST(ScalarTest, DecodesEveryFiniteValueAndEncodesItBack) {
  for (const NarrowFormat& f : kFormats) {
    for (uint32_t bits = 0; bits <= f.largest_finite; ++bits) {
      const int exponent = static_cast<int>(bits >> f.fraction_bits);
      const double fraction = std::ldexp(bits % (1U << f.fraction_bits), -f.fraction_bits);
      const double want = exponent == 0 ? std::ldexp(fraction, 1 - f.bias)
                                        : std::ldexp(1 + fraction, exponent - f.bias);
      ASSERT_EQ(Decode(f.dtype, bits), want) << bits;
      ASSERT_EQ(Encode(f.dtype, want), bits);
      ASSERT_EQ(Encode(f.dtype, Decode(f.dtype, bits | f.sign)), bits | f.sign);
    }
  }
}

// One ulp of a double from the midpoint, a conversion by way of f32 would round twice and go wrong.
TEST(ScalarTest, RoundsOnceToNearestEven) {
  for (const NarrowFormat& f : kFormats) {
    for (uint32_t low = 0; low < f.largest_finite; ++low) {
      const double middle = (Decode(f.dtype, low) + Decode(f.dtype, low + 1)) / 2;
      ASSERT_EQ(Encode(f.dtype, std::nextafter(middle, 0)), low);
      ASSERT_EQ(Encode(f.dtype, middle), low + low % 2);
      ASSERT_EQ(Encode(f.dtype, std::nextafter(middle, kInf)), low + 1);
    }
  }
}

TEST(ScalarTest, HandlesTheEndsOfTheRange) {
  const struct {
    kw_dtype dtype;
    double value;
    uint32_t bits;
  } kCases[] = {{KW_F16, 65519.99, 0x7BFF}, {KW_F16, 65520, 0x7C00}, {KW_F16, -1e300, 0xFC00},
                {KW_F16, 1e-320, 0},        {KW_BF16, kInf, 0x7F80}, {KW_BF16, 3.4e38, 0x7F80},
                {KW_BF16, -0.0, 0x8000},    {KW_F8E4M3, 448, 0x7E},  {KW_F8E4M3, 480, 0x7E},
                {KW_F8E4M3, -kInf, 0xFE}};
  for (const auto& c : kCases) EXPECT_EQ(Encode(c.dtype, c.value), c.bits) << c.value;
  EXPECT_EQ(Decode(KW_F16, 0xFC00), -kInf);
  for (const NarrowFormat& f : kFormats) {
    EXPECT_TRUE(std::isnan(Decode(f.dtype, f.sign - 1)));
    EXPECT_TRUE(std::isnan(Decode(f.dtype, Encode(f.dtype, NAN))));
  }
}

TEST(ScalarTest, RealsSaturateAndIntegersWrap) {
  const struct {
    kw_dtype dtype;
    double value;
    int64_t stored;
  } kCases[] = {{KW_I8, -1.9, -1},
                {KW_I8, 128, 127},
                {KW_I16, -1e9, -32768},
                {KW_U8, -3, 0},
                {KW_I32, NAN, 0},
                {KW_U32, 5e9, UINT32_MAX},
                {KW_I64, 0x1p63, INT64_MAX},
                {KW_I64, -kInf, INT64_MIN},
                {KW_BOOL, 0.1, 1},
                {KW_BOOL, NAN, 1},
                {KW_BOOL, -0.0, 0}};
  int64_t memory = 0;
  for (const auto& c : kCases) {
    kw::Store(c.dtype, &memory, c.value);
    EXPECT_EQ(kw::LoadInteger(c.dtype, &memory), c.stored) << c.value;
  }
  memory = 0;
  kw::StoreInteger(KW_I8, &memory, 0x1FF);
  EXPECT_EQ(memory, 0xFF);
  EXPECT_EQ(kw::LoadInteger(KW_I8, &memory), -1);
  EXPECT_EQ(kw::LoadInteger(KW_BOOL, &memory), 1);
}

}  // namespace
