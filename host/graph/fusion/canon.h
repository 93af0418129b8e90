// Canonical form: the rules by which the usual spellings of a computation become one term. This is
// the only part of fusion that knows any op by name. docs/fusion.md lists the rules.
#pragma once

#include "graph/fusion/terms.h"

namespace keyway::host::fusion {

// `dtype` is a scalar type.
Value ElementAt(kw_dtype dtype, const void* data);

class Canon {
 public:
  explicit Canon(const Catalogue& catalogue) : catalogue_(catalogue) {}

  Terms& terms() { return terms_; }

  // The term that `form` computes, which has that shape.
  TermId Apply(Form form, Ints shape);
  TermId Look(TermId source, const View& view);
  TermId Reshape(TermId source, Ints shape) { return Look(source, {View::Kind::kReshape, shape}); }
  // A tensor that holds one value throughout.
  TermId Uniform(kw_dtype dtype, Ints shape, const Value& value);
  bool IsUniform(TermId term) const { return UniformValue(term) != nullptr; }

  // The rules in reverse: forms of `op` that may compute `term`. They need not be right, since a
  // match is checked by applying them.
  std::vector<Form> Readings(TermId term, const Op* op);
  // An op that is sure to be in a term's vicinity if `op` can be read there, or null.
  const Op* Landmark(const Op* op) const;

 private:
  // Each of these gives the term of a simpler form that computes the same, or kNoId.
  TermId Respell(const Form& form, Ints shape);
  TermId RespellAffine(TermId x, double mul, double add);
  TermId RespellConstant(const Form& form, Ints shape);
  TermId RespellProduct(const Form& form, Ints shape);
  TermId RespellChoice(const Form& form, Ints shape);
  TermId RespellMask(const Form& form, Ints shape);
  TermId RespellReduction(const Form& form, Ints shape);
  TermId RespellCast(const Form& form, Ints shape);
  TermId HoistFactors(const Form& form, Ints shape);
  TermId HoistReshapes(const Form& form, Ints shape);
  TermId DropBroadcasts(const Form& form, Ints shape);

  void ReadProducts(TermId term, const Op* op, std::vector<Form>& readings);
  void ReadReductions(TermId term, const Op* op, std::vector<Form>& readings);

  // An op whose result has the dtype and shape of its one input.
  TermId Map(const Op* op, TermId x, std::vector<Value> attributes = {});
  TermId Affine(TermId x, double mul, double add);
  // The canonical form of a core, if that is of `op`.
  const Form* Definition(TermId term, const Op* op) const;
  // What a uniform term holds, or null.
  const Value* UniformValue(TermId term) const;
  bool IsUniformly(TermId term, double value) const;
  // The negation of a condition, where one op can say it, and otherwise kNoId.
  TermId Opposite(TermId condition);
  // The smallest view that broadcasts to the term.
  TermId Compact(TermId term);
  // Whether it shows all of its core, in order.
  bool IsReshaped(const Term& term) const;
  bool IsReduction(const Op* op) const {
    return op == sum_ || op == mean_ || op == max_ || op == min_;
  }

  const Op* Named(std::string_view name) const {
    const auto found = catalogue_.ops.find(name);
    return found == catalogue_.ops.end() ? nullptr : found->second.get();
  }

  const Catalogue& catalogue_;
  Terms terms_;
  const Op *add_ = Named("add"), *sub_ = Named("sub"), *mul_ = Named("mul"), *div_ = Named("div"),
           *log_ = Named("log"), *neg_ = Named("neg"), *affine_ = Named("affine"),
           *pow_ = Named("pow"), *powi_ = Named("powi"), *sqr_ = Named("sqr"),
           *sqrt_ = Named("sqrt"), *rsqrt_ = Named("rsqrt"), *recip_ = Named("recip"),
           *matmul_ = Named("matmul"), *eq_ = Named("eq"), *ne_ = Named("ne"),
           *where_ = Named("where"), *masked_fill_ = Named("masked_fill"), *tril_ = Named("tril"),
           *triu_ = Named("triu"), *sum_ = Named("reduce_sum"), *mean_ = Named("reduce_mean"),
           *max_ = Named("reduce_max"), *min_ = Named("reduce_min"), *cast_ = Named("cast"),
           *fill_ = Named("fill"), *contiguize_ = Named("contiguize");
};

}  // namespace keyway::host::fusion
