// The bundled block types, byte for byte. docs/formats.md says what the fields mean. Every struct
// has an alignment of one, so it may be laid over any place in a tensor.
#pragma once

#include <cstdint>
#include <string_view>

#include "keyway/provider.hpp"

namespace keyway::blocks {

struct Type {
  constexpr Type(std::string_view name, int64_t length, int64_t bytes)
      : name(name), length(length), bytes(bytes), dtype(kw::BlockDType(name, length, bytes)) {}

  std::string_view name;
  int64_t length, bytes;
  kw_dtype dtype;
};

// The most elements that a block holds.
constexpr int64_t kLongest = 256;

template <class T>
struct [[gnu::packed]] Unaligned {
  T value;
};

// An f16.
struct [[gnu::packed]] Half {
  uint16_t bits;
};

// NOLINTBEGIN(readability-identifier-naming): the types go by the names that GGUF gives them.
// clang-format off
struct Q4_0    { static constexpr Type kType{"q4_0", 32, 18};     Half d; uint8_t qs[16]; };
struct Q4_1    { static constexpr Type kType{"q4_1", 32, 20};     Half d, m; uint8_t qs[16]; };
struct Q5_0    { static constexpr Type kType{"q5_0", 32, 22};     Half d; uint8_t qh[4], qs[16]; };
struct Q5_1    { static constexpr Type kType{"q5_1", 32, 24};     Half d, m;
                                                                  uint8_t qh[4], qs[16]; };
struct Q8_0    { static constexpr Type kType{"q8_0", 32, 34};     Half d; int8_t qs[32]; };
struct Q8_1    { static constexpr Type kType{"q8_1", 32, 36};     Half d, s; int8_t qs[32]; };

struct Q2_K    { static constexpr Type kType{"q2_K", 256, 84};    uint8_t sc[16], qs[64];
                                                                  Half d, dmin; };
struct Q3_K    { static constexpr Type kType{"q3_K", 256, 110};   uint8_t hm[32], qs[64];
                                                                  uint8_t lo[8], hi[4]; Half d; };
struct Q4_K    { static constexpr Type kType{"q4_K", 256, 144};   Half d, dmin;
                                                                  uint8_t sc[12], qs[128]; };
struct Q5_K    { static constexpr Type kType{"q5_K", 256, 176};   Half d, dmin; uint8_t sc[12];
                                                                  uint8_t qh[32], qs[128]; };
struct Q6_K    { static constexpr Type kType{"q6_K", 256, 210};   uint8_t ql[128], qh[64];
                                                                  int8_t sc[16]; Half d; };
struct Q8_K    { static constexpr Type kType{"q8_K", 256, 292};   Unaligned<float> d;
                                                                  int8_t qs[256];
                                                                  Unaligned<int16_t> sums[16]; };

struct IQ4_NL  { static constexpr Type kType{"iq4_nl", 32, 18};   Half d; uint8_t qs[16]; };
struct IQ4_XS  { static constexpr Type kType{"iq4_xs", 256, 136}; Half d;
                                                                  uint8_t hi[2], lo[4], qs[128]; };
struct MXFP4   { static constexpr Type kType{"mxfp4", 32, 17};    uint8_t e, qs[16]; };
struct NVFP4   { static constexpr Type kType{"nvfp4", 64, 36};    uint8_t sc[4], qs[32]; };

struct Q1_0    { static constexpr Type kType{"q1_0", 128, 18};    Half d; uint8_t qs[16]; };
struct Q2_0    { static constexpr Type kType{"q2_0", 64, 18};     Half d; uint8_t qs[16]; };
struct PQ2_0   { static constexpr Type kType{"pq2_0", 128, 34};   Half d; uint8_t qs[32]; };
struct TQ2_0   { static constexpr Type kType{"tq2_0", 256, 66};   uint8_t qs[64]; Half d; };
// Three runs of bytes, each of which holds five ternary digits, or four in the last run.
struct TQ1_0   { static constexpr Type kType{"tq1_0", 256, 54};   uint8_t a[32], b[16], c[4];
                                                                  Half d; };
struct PTQ1_0  { static constexpr Type kType{"ptq1_0", 128, 28};  uint8_t a[16], b[8], c[2];
                                                                  Half d; };

struct IQ1_S   { static constexpr Type kType{"iq1_s", 256, 50};   Half d; uint8_t qs[32];
                                                                  Unaligned<uint16_t> w[8]; };
struct IQ1_M   { static constexpr Type kType{"iq1_m", 256, 56};   uint8_t qs[32], qh[16];
                                                                  Unaligned<uint16_t> w[4]; };
struct IQ2_XXS { static constexpr Type kType{"iq2_xxs", 256, 66}; Half d;
                                                                  struct { uint8_t ix[4];
                                                                           Unaligned<uint32_t> w;
                                                                  } records[8]; };
struct IQ2_XS  { static constexpr Type kType{"iq2_xs", 256, 74};  Half d; Unaligned<uint16_t> q[32];
                                                                  uint8_t sc[8]; };
struct IQ2_S   { static constexpr Type kType{"iq2_s", 256, 82};   Half d; uint8_t qs[32], sg[32];
                                                                  uint8_t qh[8], sc[8]; };
struct IQ3_XXS { static constexpr Type kType{"iq3_xxs", 256, 98}; Half d; uint8_t qs[64];
                                                                  Unaligned<uint32_t> w[8]; };
struct IQ3_S   { static constexpr Type kType{"iq3_s", 256, 110};  Half d; uint8_t qs[64], qh[8];
                                                                  uint8_t sg[32], sc[4]; };
// clang-format on
// NOLINTEND(readability-identifier-naming)

// What the 4-bit codes of iq4_nl and iq4_xs stand for.
inline constexpr int8_t kNonLinear[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                          1,    13,   25,  38,  53,  69,  89,  113};
// Twice what those of mxfp4 and nvfp4 stand for, which makes them whole.
inline constexpr int8_t kDoubledFp4[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

template <class... Block>
struct List {
  static_assert(((sizeof(Block) == Block::kType.bytes && alignof(Block) == 1) && ...));

  // Calls `body` with the listed struct of `dtype`, and says whether there is one:
  //
  //   All::Dispatch(w.dtype(), [&]<class Block>() { Multiply<Block>(call); });
  template <class Body>
  static constexpr bool Dispatch(kw_dtype dtype, Body&& body) {
    return ((dtype == Block::kType.dtype && (body.template operator()<Block>(), true)) || ...);
  }

  template <class... More>
  using With = List<Block..., More...>;
};

using Encodable = List<Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, Q8_K,
                       IQ4_NL, IQ4_XS, MXFP4, NVFP4, Q1_0, Q2_0, PQ2_0, TQ2_0, TQ1_0, PTQ1_0>;
using All = Encodable::With<IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S>;

}  // namespace keyway::blocks
