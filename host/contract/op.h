// An op, lowered: checked, with every expression parsed. proto/keyway/contracts.proto says what the
// fields mean.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "contract/expr.h"
#include "contract/recipe.h"
#include "contract/signature.h"

namespace keyway::v1 {
class Op;
}

namespace keyway::host {

enum class Tier : uint8_t { kExact, kStandard, kFast };

struct Tolerance {
  enum class Scale : uint8_t { kExact = 1, kResult, kAbsolute, kRowMax, kTensorMax, kDecoded };

  // The largest claim that a tier admits.
  double cap(Tier tier) const { return caps[static_cast<size_t>(tier)]; }

  Scale scale = Scale::kExact;
  std::array<double, 3> caps{};
  Expr floor;
  Expr growth;
};

// What an input's shape must be: `whole` if that is set, and otherwise `entries`.
struct ShapePattern {
  struct Entry {
    enum Kind : uint8_t { kDim, kRest, kComputed } kind;
    int slot = -1;  // The dim that it binds; -1 for a nameless "..." and for kComputed.
    Expr computed;
  };

  std::string text;
  std::vector<Entry> entries;  // At most one is kRest.
  Expr whole;
};

struct Input {
  struct Values {
    Expr min, max, also;
    bool distinct = false, finite = false, checked = false;
  };

  std::string name, doc;
  ShapePattern shape;
  bool optional = false, variadic = false;
  Values values;
  Expr sample_shape;
};

struct Output {
  std::string name, doc;
  Expr shape;
  Expr when;
  int updates = -1;  // An input, or -1.
  bool partial = false;
  Tolerance tolerance;  // Its own, or else the op's.
};

struct Attribute {
  bool required() const { return !optional && !fallback; }

  std::string name, doc;
  Type type = Type::kUnset;
  bool keeps_integers = false;  // A NUMBER: its type is kReal, but an integer stays one.
  bool optional = false;
  std::vector<std::string> choices;
  Expr fallback;  // The default.
  Expr sample;
};

// A name that a shape pattern binds: an integer, or a list if it names a "...".
struct Dim {
  std::string name;
  bool fixed = false;
  Expr sample;
};

struct Workload {
  std::string name, call;
};

struct Op {
  // The names of the inputs, and then of the outputs.
  std::vector<std::string> OperandNames() const;

  std::string name, family, doc, reference_api;
  std::string kernel_class;  // In lower case: "elementwise", "matmul".
  std::string provider;      // Who defined it; empty for the bundled catalogue.
  bool implemented = false;  // Or else spec-only.

  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Attribute> attributes;
  std::vector<Dim> dims;
  std::vector<Expr> lets;
  // All of the above, in that order.
  std::vector<Symbol> symbols;

  std::vector<Signature> signatures;  // The main one, and then the combinations.
  std::vector<Expr> rules;
  Tolerance tolerance;
  Expr flops, bytes;
  std::vector<Workload> workloads;
  std::vector<std::string> examples;
  Recipes recipes, gradients;
  bool commutative = false;

  // As written, with a variant's inherited fields filled in, and a hash of all in it that bears on
  // what the op computes.
  std::shared_ptr<const v1::Op> source;
  std::string revision;
};

}  // namespace keyway::host
