#include "evidence/cases.h"

#include <algorithm>
#include <array>
#include <map>

#include "contract/call_text.h"
#include "core/hash.h"
#include "evidence/effort.h"
#include "evidence/inputs.h"
#include "evidence/resize.h"
#include "evidence/sketch.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::host {
namespace {

// Around the widths of vectors, of unrolled loops and of tiles.
constexpr std::array<int64_t, 36> kBoundaries = {
    1,  2,  3,  4,  5,  6,  7,  8,  9,  12,  13,  15,  16,  17,  23,  24,  31,  32,
    33, 47, 48, 49, 63, 64, 65, 71, 96, 127, 128, 129, 193, 255, 256, 257, 513, 1025};

// Past this, a 16-bit counter has wrapped and most kernels have started threads.
constexpr int64_t kManyElements = 65536;

// Budgets, in the units of Effort().
constexpr double kSmall = 6e4;
constexpr double kLarge = 2.6e6;
constexpr double kDeep = 6e7;        // Only a sample of its results is checked.
constexpr double kQuickSet = 1.6e7;  // One 256^3 matmul.
constexpr double kUtmost = 2e9;      // For a kernel that admits nothing smaller.

// Whether a contract with many keys has an earlier one that differs from this kernel's only in
// optional inputs and in the dtypes of indices.
bool IsMinorKey(const Kernel& kernel) {
  constexpr size_t kManyKeys = 16;
  const Claim& claim = *kernel.claim;
  const auto essence = [&](const Claim::Link& link) {
    OperandDTypes dtypes = link.dtypes;
    for (size_t i = 0; i < claim.op->inputs.size(); ++i) {
      const Input& input = claim.op->inputs[i];
      if (input.optional || (input.values.min && !kw::IsFloat(dtypes[i]))) dtypes[i] = KW_NONE;
    }
    return dtypes;
  };
  return claim.links.size() > kManyKeys &&
         &*std::ranges::find(claim.links, essence(*kernel.link), essence) != kernel.link;
}

struct Drawn {
  Sketch sketch;
  Call call;
};

class Generator {
 public:
  Generator(const Kernel& kernel, const DTypes& dtypes)
      : claim_(*kernel.claim),
        key_(kernel.key()),
        dtypes_(dtypes),
        hints_(claim_),
        random_(std::stoull(Hash({Format(key_, dtypes)}), nullptr, 16)) {}

  std::vector<Case> Generate(Depth depth, bool abridged) && {
    budget_ = kQuickSet;
    AddSmall(abridged ? 9 : 24);
    const auto kept = [&] { return !abridged || random_.Chance(0.25); };
    for (const std::string& example : key_.op->examples) {
      if (kept()) Add(Admitted(example));
    }
    if (kept()) Add(Plain(0));
    if (kept()) Add(Plain(random_.Between(4, 6)));
    if (kept()) AddEmpty(4);
    if (kept()) AddLarge(&Generator::Long);
    if (kept()) AddLarge(&Generator::Bulky);
    if (cases_.empty()) AddWorkloads();
    if (depth == Depth::kQuick) return std::move(cases_);

    // A contract gets about the same effort however many keys it fans out to. Each has its own
    // seed, so together they cover as much as one key with all the cases would.
    const int rounds = static_cast<int>(12 / claim_.links.size());
    budget_ = (1 + rounds) * kQuickSet;
    for (int round = 0; round < rounds; ++round) {
      AddSmall(12);
      if (round % 2 == 1) AddLarge(round % 4 == 1 ? &Generator::Bulky : &Generator::Long);
      if (round % 4 == 1) Add(Plain(KW_MAX_RANK - round / 4));
      if (round % 4 == 2) AddEmpty(KW_MAX_RANK);
      if (round % 8 == 1) AddLarge(&Generator::Deep);
    }
    return std::move(cases_);
  }

 private:
  bool Admits(const Call& call) const { return claim_.Admits(call) && CanFill(call); }

  std::optional<Call> Admitted(std::string_view text) const {
    std::optional<Call> call = CallAtKey(text, key_, dtypes_);
    return call && Admits(*call) && Effort(*call) <= kUtmost ? call : std::nullopt;
  }

  std::optional<Drawn> Try(Sketch sketch) const {
    std::optional<Call> call = Draw(sketch, key_, claim_, hints_, dtypes_);
    if (!call || !Admits(*call)) return std::nullopt;
    return Drawn{std::move(sketch), *std::move(call)};
  }

  // A call with short axes. If every one that is found is costly, the cheapest of them.
  std::optional<Drawn> Start(int rank, int64_t longest = 4) {
    const int tries = hints_.empty() ? 60 : 400;
    std::optional<Drawn> cheapest;
    double least = kUtmost;
    for (int i = 0, found = 0; i < tries && found < 4 && least > kSmall; ++i) {
      // The op may not allow that rank.
      if (i > tries / 4) rank = static_cast<int>(random_.Between(0, 4));
      std::optional<Drawn> drawn = Try({random_.Bits(), rank, longest, {}});
      if (!drawn || !drawn->call.HasResult()) continue;
      ++found;
      if (const double effort = Effort(drawn->call); effort < least) {
        least = effort;
        cheapest = std::move(drawn);
      }
    }
    return cheapest;
  }

  // Changes one size, unless the result is not admitted or costs too much.
  bool Change(Drawn& drawn, size_t size, int64_t length, double budget) const {
    if (size >= drawn.sketch.sizes.size()) return false;
    Sketch sketch = drawn.sketch;
    sketch.sizes[size] = length;
    std::optional<Drawn> changed = Try(std::move(sketch));
    if (!changed || Effort(changed->call) > budget) return false;
    drawn = *std::move(changed);
    return true;
  }

  // The last size is the likeliest to be the innermost axis.
  size_t SomeSize(const Drawn& drawn) {
    const int64_t last = std::ssize(drawn.sketch.sizes) - 1;
    return random_.Chance(0.4) ? last : random_.Between(0, last);
  }

  std::optional<Call> Plain(int64_t rank) {
    const std::optional<Drawn> drawn = Start(static_cast<int>(rank), rank > 3 ? 2 : 4);
    return drawn ? std::optional(drawn->call) : std::nullopt;
  }

  void AddSmall(int count) {
    for (int i = 0; i < count && budget_ > 0; ++i) {
      std::optional<Drawn> drawn = Start(random_.Pick(std::array{0, 1, 1, 2, 2, 2, 3}));
      if (!drawn && cases_.empty() && i >= 3) return;
      if (!drawn) continue;
      const double budget = std::max(kSmall, 2 * Effort(drawn->call));
      const size_t changes = std::min<size_t>(drawn->sketch.sizes.size(), 3);
      for (size_t change = 0; change < changes; ++change) {
        Change(*drawn, SomeSize(*drawn), random_.Pick(kBoundaries), budget);
      }
      Add(drawn->call);
    }
  }

  void AddEmpty(size_t most) {
    const std::optional<Drawn> start = Start(2);
    const size_t sizes = start ? start->sketch.sizes.size() : 0;
    for (size_t i = 0; i < std::min(sizes, most); ++i) {
      Drawn drawn = *start;
      if (Change(drawn, sizes - 1 - i, 0, kUtmost)) Add(drawn.call);
    }
  }

  // One axis is longer than kManyElements.
  std::optional<Drawn> Long() {
    std::optional<Drawn> drawn = Start(static_cast<int>(random_.Between(0, 1)), 1);
    const int64_t length = kManyElements + random_.Between(1000, 4000) * 2 + 1;
    return drawn && Change(*drawn, SomeSize(*drawn), length, kLarge) ? drawn : std::nullopt;
  }

  // Grows all axes in turn, until `enough` or the budget allows no more.
  template <class Enough>
  std::optional<Drawn> Grow(double budget, Enough enough) {
    std::optional<Drawn> drawn = Start(static_cast<int>(random_.Between(1, 2)));
    for (int step = 0, refusals = 0; drawn && step < 48 && refusals < 6 && !enough(drawn->call);
         ++step) {
      if (drawn->sketch.sizes.empty()) return std::nullopt;
      const size_t size = random_.Between(0, std::ssize(drawn->sketch.sizes) - 1);
      // Long strides at first, and short ones near the end, so as not to overshoot.
      const double far = LargestOperand(drawn->call) < kManyElements / 8 && refusals == 0 ? 6 : 1.7;
      // No budget stops the growth of an empty tensor's other axes.
      const double length = std::min(
          static_cast<double>(drawn->sketch.sizes[size]) * random_.Uniform(1.2, far), 0x1p62);
      refusals += !Change(*drawn, size, static_cast<int64_t>(length) + 1, budget);
    }
    return drawn;
  }

  std::optional<Drawn> Bulky() {
    return Grow(kLarge, [](const Call& call) { return LargestOperand(call) > kManyElements; });
  }

  // Enough work for cache blocking, in an op whose work grows faster than its operands.
  std::optional<Drawn> Deep() {
    std::optional<Drawn> drawn = Grow(kDeep, [](const Call& call) {
      return Effort(call) > kDeep / 3 || Elements(call) > 8 * kManyElements;
    });
    return drawn && OutgrowsOperands(drawn->call) ? drawn : std::nullopt;
  }

  void AddLarge(std::optional<Drawn> (Generator::*make)()) {
    for (int tries = 0; tries < 4 && !cases_.empty() && budget_ > 0; ++tries) {
      const std::optional<Drawn> drawn = (this->*make)();
      if (!drawn || (tries < 3 && LargestOperand(drawn->call) <= kManyElements)) continue;
      return Add(drawn->call);
    }
  }

  // A `when` that no draw meets may have been written for the shapes of a real model.
  void AddWorkloads() {
    for (const Workload& workload : key_.op->workloads) {
      const std::optional<Call> call = Admitted(workload.call);
      for (int i = 0; i < 12 && budget_ > 0; ++i) Add(call);
    }
  }

  // The choice that has been made least often so far.
  template <class Choice>
  Choice Rarest(std::vector<Choice> choices, std::map<Choice, int>& uses) {
    random_.Shuffle(choices);
    const Choice choice = std::ranges::min(choices, {}, [&](Choice each) { return uses[each]; });
    ++uses[choice];
    return choice;
  }

  void ChooseAliasing(Case& test) {
    std::vector<int> choices;
    for (int i = 0; i < std::ssize(claim_.inputs); ++i) {
      test.in_place = i;
      if (claim_.inputs[i].in_place && SharedInput(test, 0) == i) choices.push_back(i);
    }
    test.in_place = !choices.empty() && random_.Chance(0.35) ? Rarest(choices, in_place_uses_) : -1;
    test.call.constants = 0;
    for (int i = 0; i < std::min<int>(std::ssize(claim_.inputs), 64); ++i) {
      const bool packs =
          claim_.inputs[i].packs && Present(test.call.inputs[i]) && i != test.in_place;
      if (packs && random_.Chance(0.5)) test.call.constants |= uint64_t{1} << i;
    }
  }

  void ChooseArrangements(Case& test) {
    const size_t operands = test.call.inputs.size() + test.call.outputs.size();
    arrangement_uses_.resize(std::max(arrangement_uses_.size(), operands));
    for (size_t operand = 0; operand < operands; ++operand) {
      std::vector<Arrangement> choices;
      for (int i = random_.Chance(0.3) ? kArrangementCount : 1; i < kArrangementCount; ++i) {
        if (Arranged(test, claim_, operand, Arrangement(i))) choices.push_back(Arrangement(i));
      }
      test.arrangements.push_back(choices.empty() ? Arrangement::kDense
                                                  : Rarest(choices, arrangement_uses_[operand]));
    }
  }

  void Add(const std::optional<Call>& call) {
    if (!call || (budget_ <= 0 && cases_.size() >= 3)) return;
    const double effort = Effort(*call);
    // Sampling saves the reference's arithmetic, but every element is still made and placed.
    budget_ -= std::min(effort, kLarge + 2 * static_cast<double>(Elements(*call)));

    Case test{*call};
    for (kw_tensor& x : test.call.inputs) x = Present(x) ? InLayout(x, Layout::kContiguous) : x;
    test.seed = static_cast<uint32_t>(random_.Between(1, 9999));
    test.edge = Edge(cases_.size() % 3);
    ChooseAliasing(test);
    if (effort > 4 * kSmall && cases_.size() >= 3) {
      test.fill = large_cases_ % 2 == 0 ? Fill::kOrdinary : Fill::kSameSign;
      test.threads = large_cases_ % 2 == 0 ? 3 : 0;
      if (large_cases_++ % 4 >= 2) ChooseArrangements(test);
    } else {
      std::vector<Fill> fills = FairFills(claim_, *call);
      // Special values come round twice as often, since they vary the most.
      test.fill = cases_.size() % 5 == 1 ? Fill::kSpecial : Rarest(std::move(fills), fill_uses_);
      test.threads = random_.Pick(std::array{1, 1, 2, 3, 8});
      test.roomy = random_.Chance(0.25);
      if (cases_.size() % 4 != 0) ChooseArrangements(test);
    }
    cases_.push_back(std::move(test));
  }

  const Claim& claim_;
  const Key key_;
  const DTypes& dtypes_;
  const Hints hints_;
  Random random_;
  double budget_ = 0;
  std::vector<Case> cases_;
  int large_cases_ = 0;
  std::map<Fill, int> fill_uses_;
  std::map<int, int> in_place_uses_;
  std::vector<std::map<Arrangement, int>> arrangement_uses_;
};

}  // namespace

std::vector<Case> GenerateCases(const Kernel& kernel, Depth depth, const DTypes& dtypes) {
  return Generator(kernel, dtypes).Generate(depth, depth == Depth::kFull && IsMinorKey(kernel));
}

std::optional<Call> CallAtKey(std::string_view text, const Key& key, const DTypes& dtypes) {
  Result<Request> request = ParseRequest(*key.op, text, dtypes);
  if (!request) return std::nullopt;
  std::erase_if(request->arguments, [](const Argument& given) { return given.name == "to"; });
  for (size_t i = 0; i < request->inputs.size(); ++i) {
    kw_tensor& tensor = request->inputs[i];
    const kw_dtype dtype = key.dtypes[std::min(i, key.op->inputs.size() - 1)];
    if (!Present(tensor) || tensor.dtype == dtype) continue;
    const std::optional<kw_tensor> retyped =
        dtype == KW_NONE ? kw_tensor{} : Reshaped(tensor, dtype, Shape(tensor));
    if (!retyped) return std::nullopt;
    tensor = *retyped;
  }
  return BindAt(*std::move(request), key, dtypes);
}

}  // namespace keyway::host
