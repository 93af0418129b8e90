// Terms: what tensors hold, apart from where they lie and how they were computed. Tensors that are
// known to hold the same elements are one term, so comparing two computations is comparing two ids.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace keyway::host::fusion {

using TermId = int32_t;  // kNoId for an absent operand.

// One way to compute a term: an output of an op.
struct Form {
  static Form Of(const Call& call, std::vector<TermId> inputs, int output) {
    return {call.op, call.outputs[output].dtype, std::move(inputs), call.attributes, output};
  }

  const Op* op;
  kw_dtype dtype;
  std::vector<TermId> inputs;
  std::vector<Value> attributes;
  int output = 0;  // Or kCopy.

  // A copy that a reshape needs. No other copy is a term of its own.
  static constexpr int kCopy = -1;
};

// For each distance from a term, counted in ops: a bit for each op that lies no further back.
using Vicinity = std::array<uint64_t, 12>;

// Every term is `factor` times a strided view of a core: a term that is no view of another. So all
// chains of views and scalings that come to the same thing are the same term.
struct Term {
  Ints shape() const { return Shape(layout); }

  kw_dtype dtype;
  TermId core;
  double factor = 1;
  // In elements of the core, taken as contiguous. An axis of one element has a stride of zero.
  kw_tensor layout;
  int64_t offset = 0;
  // The first few spellings of it. A core that is not a leaf has its canonical one first.
  std::vector<const Form*> forms;
  // The first few terms that it was seen to be a view of.
  std::vector<TermId> sources;
  Vicinity vicinity{};  // Of a core, and for all of its views.
};

class Terms {
 public:
  // References stay good.
  const Term& operator[](TermId id) const { return *terms_[id]; }

  TermId AddCore(kw_dtype dtype, Ints shape);
  TermId Find(const Form& form) const;
  // Records that `form` computes `term`.
  void Attach(Form form, TermId term);

  // The term of that core, factor and layout.
  TermId Lens(TermId core, double factor, kw_tensor layout, int64_t offset);
  TermId Scale(TermId term, double factor);
  TermId Unscaled(TermId term);
  // kNoId if strides cannot express the view.
  TermId Look(TermId source, const View& view);
  void NoteSource(TermId view, TermId source);
  // The term, and then those that it is a view of, nearest first.
  std::vector<TermId> Origins(TermId term);
  // Whether they are views of the same elements.
  bool Akin(TermId a, TermId b) const;

  // The op's bit in a vicinity, which other ops may share.
  uint64_t BitOf(const Op* op);
  // False if the term lacks one of those ops at its distance.
  bool MayLieNear(TermId term, const Vicinity& ops) const;

 private:
  Term& At(TermId id) { return *terms_[id]; }
  const Term& At(TermId id) const { return *terms_[id]; }
  TermId Add(Term term);

  struct FormHash {
    size_t operator()(const Form& form) const;
  };
  struct SameForm {
    bool operator()(const Form& a, const Form& b) const;
  };

  std::vector<std::unique_ptr<Term>> terms_;
  std::unordered_map<const Op*, uint64_t> bits_;
  std::unordered_map<Form, TermId, FormHash, SameForm> by_form_;
  std::unordered_multimap<size_t, TermId> lenses_;
};

}  // namespace keyway::host::fusion
