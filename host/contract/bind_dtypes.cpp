// Matches a call's dtypes with the signatures of its op.
#include <algorithm>
#include <cmath>

#include "contract/bind.h"
#include "core/text.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::host {
namespace {

// Where a signature stopped fitting.
struct Mismatch {
  size_t step = 0;
  int operand = -1;
  std::string rule;
  std::vector<kw_dtype> choices;
};

// `key` holds the dtypes that were given. Those of the other outputs that `exists` are filled in.
std::optional<Mismatch> Match(const Signature& signature, const DTypes& dtypes,
                              const std::vector<bool>& exists, OperandDTypes& key) {
  for (size_t step = 0; step < signature.order.size(); ++step) {
    const int operand = signature.order[step];
    if (!exists[operand]) continue;
    std::vector<kw_dtype> choices = signature.unions[operand].Choices(key, dtypes);
    if (key[operand] == KW_NONE && !choices.empty()) key[operand] = choices[0];
    if (std::ranges::count(choices, key[operand]) == 0) {
      return Mismatch{step, operand, signature.unions[operand].text(), std::move(choices)};
    }
  }
  return std::nullopt;
}

double Distance(kw_dtype a, kw_dtype b) {
  const auto width = [](kw_dtype dtype) {
    return std::log2(static_cast<double>(KW_BLOCK_BYTES(dtype)) /
                     static_cast<double>(KW_BLOCK_LENGTH(dtype)));
  };
  return std::fabs(width(a) - width(b)) + (kw::IsFloat(a) != kw::IsFloat(b) ? 8 : 0) +
         (kw::IsBlock(a) != kw::IsBlock(b) ? 8 : 0);
}

Error Explain(const Op& op, const Mismatch& mismatch, kw_dtype given, const DTypes& dtypes) {
  std::string message =
      fmt::format("{} is {}, but must be \"{}\"", op.OperandNames()[mismatch.operand],
                  dtypes.Name(given), mismatch.rule);
  if (mismatch.choices.size() > 1) {
    message += fmt::format(
        " ({})",
        Join(Collect(mismatch.choices, [&](kw_dtype dtype) { return dtypes.Name(dtype); })));
  }
  if (!mismatch.choices.empty()) {
    const kw_dtype nearest = *std::ranges::min_element(
        mismatch.choices, {}, [&](kw_dtype dtype) { return Distance(given, dtype); });
    message += fmt::format("; the nearest valid choice is {}", dtypes.Name(nearest));
  }
  return {KW_INVALID_ARGUMENT, message};
}

Result<OperandDTypes> GivenDTypes(const Request& request, const DTypes& dtypes, const Call& call) {
  const Op& op = *call.op;
  OperandDTypes given = call.key().dtypes;
  for (size_t i = op.inputs.size(); i < call.inputs.size(); ++i) {
    if (call.inputs[i].dtype == given[op.inputs.size() - 1]) continue;
    return Fail(KW_INVALID_ARGUMENT,
                "all of {} must share a dtype, but number {} is {}; the nearest valid choice is {}",
                op.inputs.back().name, i + 2 - op.inputs.size(), dtypes.Name(call.inputs[i].dtype),
                dtypes.Name(given[op.inputs.size() - 1]));
  }
  for (size_t i = 0; i < request.outputs.size(); ++i)
    given[op.inputs.size() + i] = request.outputs[i].dtype;
  kw_dtype& first_output = given[op.inputs.size()];
  for (const Argument& argument : request.arguments) {
    if (argument.name != kTo) continue;
    const kw_dtype to =
        KW_TRY(dtypes.Find(argument.text ? *argument.text : Format(argument.value)).In(kTo));
    if (first_output != KW_NONE && first_output != to) {
      return Fail(KW_INVALID_ARGUMENT, "to={}, but {} is {}; make them agree", dtypes.Name(to),
                  op.outputs[0].name, dtypes.Name(first_output));
    }
    first_output = to;
  }
  return given;
}

}  // namespace

Status BindDTypes(const Request& request, const DTypes& dtypes, Call& call) {
  const Op& op = *call.op;
  const OperandDTypes given = KW_TRY(GivenDTypes(request, dtypes, call));
  std::vector<bool> exists;
  for (size_t i = 0; i < op.inputs.size(); ++i) exists.push_back(given[i] != KW_NONE);
  for (const Output& output : op.outputs) {
    exists.push_back(!output.when || KW_TRY(output.when.Eval(call)).integer != 0);
    if (!exists.back() && given[exists.size() - 1] != KW_NONE) {
      return Fail(KW_INVALID_ARGUMENT, "the output {} exists only when {}; leave it out",
                  output.name, output.when.text());
    }
  }

  // The signatures that fit longest say what was most likely meant.
  Mismatch furthest;
  for (const Signature& signature : op.signatures) {
    OperandDTypes key = given;
    const std::optional<Mismatch> mismatch = Match(signature, dtypes, exists, key);
    if (!mismatch) {
      for (size_t i = 0; i < call.outputs.size(); ++i)
        call.outputs[i].dtype = key[op.inputs.size() + i];
      return {};
    }
    if (furthest.operand < 0 || mismatch->step > furthest.step) {
      furthest = *mismatch;
    } else if (mismatch->operand == furthest.operand) {
      const size_t before = furthest.choices.size();
      for (const kw_dtype dtype : mismatch->choices) {
        if (std::ranges::count(furthest.choices, dtype) == 0) furthest.choices.push_back(dtype);
      }
      if (furthest.choices.size() > before) furthest.rule += " | " + mismatch->rule;
    }
  }
  return Explain(op, furthest, given[furthest.operand], dtypes);
}

}  // namespace keyway::host
