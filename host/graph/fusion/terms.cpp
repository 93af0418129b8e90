#include "graph/fusion/terms.h"

#include <bit>
#include <cmath>

namespace keyway::host::fusion {
namespace {

// These bound the work of a search, however often a graph repeats itself.
constexpr size_t kMaxForms = 16, kMaxSources = 4, kMaxOrigins = 12;

size_t Mix(size_t hash, uint64_t part) { return (std::rotl(hash, 23) ^ part) * 0x9E3779B97F4A7C15; }

// Factors that differ only by rounding, as 1 / sqrt(2) does from 0.70710678, are the same.
bool SameFactor(double a, double b, kw_dtype dtype) {
  return std::abs(a - b) <= std::abs(a) * (dtype == KW_F64 ? 0x1p-50 : 0x1p-22);
}

// Its leading bits, cut at a place where no round number lies.
uint64_t Roughly(double factor) { return (std::bit_cast<uint64_t>(factor) + 0x1A5C3E971B5) >> 42; }

bool SameAttribute(const Value& a, const Value& b) {
  return a.type == b.type && a.integer == b.integer && a.list == b.list &&
         std::bit_cast<uint64_t>(a.real) == std::bit_cast<uint64_t>(b.real);
}

// With the first two in order if they commute.
TermId InputAt(const Form& form, size_t slot) {
  const bool swapped = slot < 2 && form.op->commutative && form.inputs[0] > form.inputs[1];
  return form.inputs[swapped ? 1 - slot : slot];
}

void ZeroIdleStrides(kw_tensor& layout) {
  for (int axis = 0; axis < layout.rank; ++axis) {
    if (layout.dims[axis] == 1) layout.strides[axis] = 0;
  }
}

bool SameLens(const Term& a, const Term& b) {
  return a.core == b.core && a.offset == b.offset && SameFactor(a.factor, b.factor, a.dtype) &&
         std::ranges::equal(a.shape(), b.shape()) &&
         std::ranges::equal(Strides(a.layout), Strides(b.layout));
}

}  // namespace

size_t Terms::FormHash::operator()(const Form& form) const {
  size_t hash = Mix(Mix(reinterpret_cast<uintptr_t>(form.op), form.dtype), form.output);
  for (size_t slot = 0; slot < form.inputs.size(); ++slot) hash = Mix(hash, InputAt(form, slot));
  for (const Value& value : form.attributes) {
    hash = Mix(Mix(hash, value.integer), std::bit_cast<uint64_t>(value.real));
    for (const int64_t element : value.list) hash = Mix(hash, element);
  }
  return hash;
}

bool Terms::SameForm::operator()(const Form& a, const Form& b) const {
  if (a.op != b.op || a.dtype != b.dtype || a.output != b.output ||
      a.inputs.size() != b.inputs.size())
    return false;
  for (size_t slot = 0; slot < a.inputs.size(); ++slot) {
    if (InputAt(a, slot) != InputAt(b, slot)) return false;
  }
  return std::ranges::equal(a.attributes, b.attributes, SameAttribute);
}

TermId Terms::AddCore(kw_dtype dtype, Ints shape) {
  Term term{.dtype = dtype, .core = static_cast<TermId>(terms_.size())};
  term.layout.dtype = KW_U8;
  term.layout.rank = static_cast<int32_t>(shape.size());
  std::ranges::copy(shape, term.layout.dims);
  SetContiguousStrides(term.layout);
  ZeroIdleStrides(term.layout);
  return Add(std::move(term));
}

TermId Terms::Add(Term term) {
  terms_.push_back(std::make_unique<Term>(std::move(term)));
  return static_cast<TermId>(terms_.size() - 1);
}

TermId Terms::Find(const Form& form) const {
  const auto found = by_form_.find(form);
  return found == by_form_.end() ? kNoId : found->second;
}

void Terms::Attach(Form form, TermId term) {
  const auto [entry, added] = by_form_.try_emplace(std::move(form), term);
  if (!added && entry->second == term) return;
  // Where two terms turn out to be equal, the later one is what later nodes are built on.
  entry->second = term;
  if (At(term).forms.size() < kMaxForms) At(term).forms.push_back(&entry->first);

  const Form& attached = entry->first;
  Vicinity& vicinity = At(At(term).core).vicinity;
  const uint64_t bit = BitOf(attached.op);
  for (uint64_t& ops : vicinity) ops |= bit;
  const size_t step = attached.output == Form::kCopy ? 0 : 1;
  for (const TermId input : attached.inputs) {
    if (input == kNoId || At(input).core == At(term).core) continue;
    const Vicinity& before = At(At(input).core).vicinity;
    for (size_t i = step; i < vicinity.size(); ++i) vicinity[i] |= before[i - step];
  }
}

uint64_t Terms::BitOf(const Op* op) {
  return bits_.try_emplace(op, uint64_t{1} << bits_.size() % 64).first->second;
}

bool Terms::MayLieNear(TermId term, const Vicinity& ops) const {
  return std::ranges::equal(ops, At(At(term).core).vicinity,
                            [](uint64_t wanted, uint64_t there) { return (wanted & ~there) == 0; });
}

TermId Terms::Lens(TermId core, double factor, kw_tensor layout, int64_t offset) {
  ZeroIdleStrides(layout);
  const kw_dtype dtype = At(core).dtype;
  Term lens{dtype, core, SameFactor(factor, 1, dtype) ? 1 : factor, layout, offset};
  if (SameLens(lens, At(core))) return core;

  size_t hash = Mix(Mix(Mix(0, core), offset), Roughly(lens.factor));
  for (int axis = 0; axis < layout.rank; ++axis)
    hash = Mix(Mix(hash, layout.dims[axis]), layout.strides[axis]);
  for (auto [at, end] = lenses_.equal_range(hash); at != end; ++at) {
    if (SameLens(lens, At(at->second))) return at->second;
  }
  return lenses_.emplace(hash, Add(std::move(lens)))->second;
}

TermId Terms::Scale(TermId id, double factor) {
  const Term& term = At(id);
  return factor == 1 ? id : Lens(term.core, term.factor * factor, term.layout, term.offset);
}

TermId Terms::Unscaled(TermId id) {
  const Term& term = At(id);
  return term.factor == 1 ? id : Lens(term.core, 1, term.layout, term.offset);
}

TermId Terms::Look(TermId source, const View& view) {
  const Term& from = At(source);
  const Result<Viewed> viewed = host::Look(view, from.layout);
  if (!viewed) return kNoId;
  const TermId term = Lens(from.core, from.factor, viewed->tensor, from.offset + viewed->offset);
  NoteSource(term, source);
  NoteSource(Unscaled(term), Unscaled(source));
  return term;
}

void Terms::NoteSource(TermId view, TermId source) {
  std::vector<TermId>& sources = At(view).sources;
  if (view != source && sources.size() < kMaxSources && std::ranges::count(sources, source) == 0)
    sources.push_back(source);
}

std::vector<TermId> Terms::Origins(TermId term) {
  std::vector<TermId> origins{term};
  const auto add = [&](TermId origin) {
    if (std::ranges::count(origins, origin) == 0) origins.push_back(origin);
  };
  for (size_t next = 0; next < origins.size() && origins.size() < kMaxOrigins; ++next) {
    const Term& origin = At(origins[next]);
    std::ranges::for_each(origin.sources, add);
    add(Scale(origin.core, origin.factor));
  }
  return origins;
}

bool Terms::Akin(TermId a, TermId b) const {
  return At(a).core == At(b).core && SameFactor(At(a).factor, At(b).factor, At(a).dtype);
}

}  // namespace keyway::host::fusion
