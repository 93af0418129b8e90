// One test of a kernel: a call, and everything else that decides what the kernel is handed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "contract/claim.h"

namespace keyway::host {

// What the inputs hold, within the bounds that their contract sets.
enum class Fill : uint8_t {
  kOrdinary,  // Of either sign, and around 1 in size.
  kSameSign,  // Nothing cancels, so sums grow.
  kTies,      // Small integers and halves, which tie and round.
  kSpecial,   // Ordinary, with some NaN, infinities, zeros and extreme integers.
  kWide,      // Every magnitude that the dtype has.
  kLarge,     // Enough to overflow a careless exponential.
  kTiny,      // The first float input is subnormal.
  kStray,     // Ordinary, but for one value outside bounds that the kernel must check.
};

// How an operand lies in memory.
enum class Arrangement : uint8_t {
  kDense,       // As the kernel's layout has it.
  kUnitAxes,    // The same, with meaningless strides on the axes of length one.
  kPadded,      // With a gap after every axis.
  kTransposed,  // The last two axes are swapped, and padded.
  kRotated,     // The first axis lies last but one.
  kReversed,    // All axes but the last run backward.
  kBackward,    // The last axis runs backward.
  kStepped,     // The last axis skips every other element.
  kBroadcast,   // The first axis that is longer than one has stride zero.
  kSplat,       // The last axis has stride zero.
};
inline constexpr int kArrangementCount = 10;

// Where each buffer lies between its two guard pages.
enum class Edge : uint8_t {
  kBack,    // Against the one after it.
  kFront,   // Against the one before it.
  kOffset,  // Aligned no further than the kernel asks.
};

struct Case {
  // Operands are counted through the call's inputs and then its outputs.
  Arrangement arrangement(size_t operand) const {
    return operand < arrangements.size() ? arrangements[operand] : Arrangement::kDense;
  }

  Call call;  // On the host. Its strides are ignored.
  std::vector<Arrangement> arrangements;
  Fill fill = Fill::kOrdinary;
  Edge edge = Edge::kBack;
  // Workers that take turns on one thread, or 0 for the real pool.
  int threads = 1;
  // The input that the first output is, or -1.
  int in_place = -1;
  // Whether prepare() sees larger shapes than run().
  bool roomy = false;
  uint32_t seed = 0;
  // Which device of the kernel's kind runs it.
  int32_t device = 0;
};

// The call as text, and then a word for each of the rest: "f32[3,17] @fill=special @seed=7".
std::string Format(const Case& test, const DTypes& dtypes);
Result<Case> ParseCase(const Op& op, std::string_view text, const DTypes& dtypes);

// What the kernel claims of an operand, counted as in Case.
const Claim::Operand& ClaimFor(const Claim& claim, const Call& call, size_t operand);

// The input whose memory an output shares, or -1.
int SharedInput(const Case& test, size_t output);

// The geometry of an operand in an arrangement. Nothing if that makes no difference to it, or if
// the kernel does not claim to take it.
std::optional<kw_tensor> Arranged(const Case& test, const Claim& claim, size_t operand,
                                  Arrangement arrangement);

// The call with the strides that the kernel gets. An arrangement that does not apply is dense.
Call ArrangedCall(const Case& test, const Claim& claim);

}  // namespace keyway::host
