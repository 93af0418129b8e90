// The value of each element of each block type. The arithmetic is in f32, from left to right.
#include <bit>
#include <cmath>

#include "common/blocks/lattices.h"
#include "keyway/cpp/scalar.hpp"
#include "reference/blocks.h"

namespace keyway::reference {
namespace {

using namespace blocks;  // NOLINT(google-build-using-namespace): this file is about all of them.

float F(Half half) { return static_cast<float>(kw::Load(KW_F16, &half)); }

// The i-th field of `bits` bits, counted from the lowest.
int Field(uint32_t word, int bits, int i) {
  return static_cast<int>(word >> bits * i) & ((1 << bits) - 1);
}
int Field(const uint8_t* bytes, int bits, int i) {
  return Field(bytes[i * bits / 8], bits, i % (8 / bits));
}

// The same, where a run of bytes gives the lowest field of each, then the next of each, and so on.
int Striped(const uint8_t* bytes, int bits, int run, int i) {
  const int fields = 8 / bits;
  return Field(bytes[i / (run * fields) * run + i % run], bits, i / run % fields);
}

float Value(const Q4_0& b, int e) { return F(b.d) * (Striped(b.qs, 4, 16, e) - 8); }
float Value(const Q4_1& b, int e) { return F(b.d) * Striped(b.qs, 4, 16, e) + F(b.m); }
float Value(const Q5_0& b, int e) {
  return F(b.d) * (Striped(b.qs, 4, 16, e) + 16 * Field(b.qh, 1, e) - 16);
}
float Value(const Q5_1& b, int e) {
  return F(b.d) * (Striped(b.qs, 4, 16, e) + 16 * Field(b.qh, 1, e)) + F(b.m);
}
float Value(const Q8_0& b, int e) { return F(b.d) * b.qs[e]; }
float Value(const Q8_1& b, int e) { return F(b.d) * b.qs[e]; }
float Value(const Q8_K& b, int e) { return b.d.value * b.qs[e]; }

float Value(const Q2_K& b, int e) {
  const int both = b.sc[e / 16];
  return F(b.d) * (both & 15) * Striped(b.qs, 2, 32, e) - F(b.dmin) * (both >> 4);
}

float Value(const Q3_K& b, int e) {
  const int scale = Striped(b.lo, 4, 8, e / 16) + 16 * Striped(b.hi, 2, 4, e / 16) - 32;
  return F(b.d) * scale * (Striped(b.qs, 2, 32, e) + 4 * Striped(b.hm, 1, 32, e) - 4);
}

template <class Block>
float ScaledBySixBits(const Block& b, int j, int code) {
  const int scale = j < 4 ? b.sc[j] & 63 : (b.sc[j + 4] & 15) + 16 * (b.sc[j - 4] >> 6);
  const int minimum = j < 4 ? b.sc[j + 4] & 63 : (b.sc[j + 4] >> 4) + 16 * (b.sc[j] >> 6);
  return F(b.d) * scale * code - F(b.dmin) * minimum;
}
float Value(const Q4_K& b, int e) { return ScaledBySixBits(b, e / 32, Striped(b.qs, 4, 32, e)); }
float Value(const Q5_K& b, int e) {
  return ScaledBySixBits(b, e / 32, Striped(b.qs, 4, 32, e) + 16 * Striped(b.qh, 1, 32, e));
}

float Value(const Q6_K& b, int e) {
  const int8_t scale = b.sc[e / 16];
  return F(b.d) * scale * (Striped(b.ql, 4, 64, e) + 16 * Striped(b.qh, 2, 32, e) - 32);
}

float Value(const IQ4_NL& b, int e) { return F(b.d) * kNonLinear[Striped(b.qs, 4, 16, e)]; }
float Value(const IQ4_XS& b, int e) {
  const int scale = Field(b.lo, 4, e / 32) + 16 * Field(b.hi, 2, e / 32) - 32;
  return F(b.d) * scale * kNonLinear[Striped(b.qs, 4, 16, e)];
}

float Value(const MXFP4& b, int e) {
  return std::ldexp(1.0F, b.e - 128) * kDoubledFp4[Striped(b.qs, 4, 16, e)];
}
float Value(const NVFP4& b, int e) {
  // The two bytes that would be NaN have values here.
  const uint8_t byte = b.sc[e / 16];
  const double scale = byte == 0x7F ? 0 : byte == 0xFF ? 480 : std::abs(kw::Load(KW_F8E4M3, &byte));
  return static_cast<float>(scale / 2) * kDoubledFp4[Striped(b.qs, 4, 8, e)];
}

float Value(const Q1_0& b, int e) { return Field(b.qs, 1, e) == 1 ? F(b.d) : -F(b.d); }
float Value(const Q2_0& b, int e) { return F(b.d) * (Field(b.qs, 2, e) - 1); }
float Value(const PQ2_0& b, int e) { return F(b.d) * (Field(b.qs, 2, e) - 1); }
float Value(const TQ2_0& b, int e) { return F(b.d) * (Striped(b.qs, 2, 32, e) - 1); }

template <int kBytes>
int TernaryDigit(const uint8_t (&run)[kBytes], int i) {
  constexpr int kPowers[] = {1, 3, 9, 27, 81};
  return run[i % kBytes] * kPowers[i / kBytes] % 256 * 3 / 256;
}
template <class Block>
float Ternary(const Block& b, int e) {
  constexpr int kSecond = 5 * sizeof b.a, kThird = kSecond + 5 * sizeof b.b;
  const int digit = e < kSecond  ? TernaryDigit(b.a, e)
                    : e < kThird ? TernaryDigit(b.b, e - kSecond)
                                 : TernaryDigit(b.c, e - kThird);
  return F(b.d) * (digit - 1);
}
float Value(const TQ1_0& b, int e) { return Ternary(b, e); }
float Value(const PTQ1_0& b, int e) { return Ternary(b, e); }

float Sign(int bit) { return bit == 1 ? -1 : 1; }
// Seven sign bits imply an eighth, which makes the count of ones even.
float EvenSign(uint32_t seven, int e) {
  return Sign(e % 8 < 7 ? Field(seven, 1, e % 8) : std::popcount(seven) % 2);
}

float Value(const IQ2_XXS& b, int e) {
  const auto& record = b.records[e / 32];
  const uint32_t w = record.w.value;
  return F(b.d) * (0.5F + Field(w, 4, 7)) * 0.25F * kIq2Xxs(record.ix[e / 8 % 4], e % 8) *
         EvenSign(Field(w, 7, e / 8 % 4), e);
}

float Value(const IQ2_XS& b, int e) {
  const int q = b.q[e / 8].value;
  return F(b.d) * (0.5F + Field(b.sc, 4, e / 16)) * 0.25F * kIq2Xs(q & 511, e % 8) *
         EvenSign(q >> 9, e);
}

float Value(const IQ2_S& b, int e) {
  const int row = b.qs[e / 8] + 256 * Field(b.qh, 2, e / 8);
  return F(b.d) * (0.5F + Field(b.sc, 4, e / 16)) * 0.25F * kIq2S(row, e % 8) *
         Sign(Field(b.sg, 1, e));
}

float Value(const IQ3_XXS& b, int e) {
  const uint32_t w = b.w[e / 32].value;
  return F(b.d) * (0.5F + Field(w, 4, 7)) * 0.5F * kIq3Xxs(b.qs[e / 4], e % 4) *
         EvenSign(Field(w, 7, e / 8 % 4), e);
}

float Value(const IQ3_S& b, int e) {
  const int row = b.qs[e / 4] + 256 * Field(b.qh, 1, e / 4);
  return F(b.d) * (1 + 2 * Field(b.sc, 4, e / 32)) * kIq3S(row, e % 4) * Sign(Field(b.sg, 1, e));
}

float Value(const IQ1_S& b, int e) {
  const uint32_t w = b.w[e / 32].value;
  const int row = b.qs[e / 8] + 256 * Field(w, 3, e / 8 % 4);
  return F(b.d) * (1 + 2 * Field(w, 3, 4)) * (kIq1(row, e % 8) + Sign(Field(w, 1, 15)) / 8);
}

float Value(const IQ1_M& b, int e) {
  Half d{};
  for (int i = 0; i < 4; ++i) d.bits |= Field(b.w[i].value, 4, 3) << 4 * i;
  const int nibble = Field(b.qh, 4, e / 8), row = b.qs[e / 8] + 256 * (nibble & 7);
  return F(d) * (1 + 2 * Field(b.w[e / 64].value, 3, e / 16 % 4)) *
         (kIq1(row, e % 8) + Sign(nibble >> 3) / 8);
}

}  // namespace

void DecodeBlock(kw_dtype dtype, const std::byte* block, float* values) {
  All::Dispatch(dtype, [&]<class Block>() {
    for (int e = 0; e < Block::kType.length; ++e)
      values[e] = Value(*reinterpret_cast<const Block*>(block), e);
  });
}

}  // namespace keyway::reference
