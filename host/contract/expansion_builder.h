// Builds an Expansion, an instruction at a time. Those that would change nothing are never added.
#pragma once

#include "contract/expand.h"

namespace keyway::host {

// Values are positions in Expansion::values, and -1 is an absent operand.
class ExpansionBuilder {
 public:
  // `least` is the narrowest float that ops may give, or KW_NONE.
  ExpansionBuilder(const Catalogue& catalogue, kw_device device, kw_dtype least)
      : catalogue_(catalogue), device_(device), least_(least) {}

  const kw_tensor& operator[](int value) const { return expansion_.values[value]; }

  // A value from outside. An absent one keeps its place.
  int Given(kw_tensor tensor);
  // The callee's outputs. It may be an op or a view, and leaves its inputs as they are.
  Result<std::vector<int>> Apply(std::string_view callee, std::vector<int> inputs,
                                 std::vector<Argument> arguments);
  Result<int> Cast(int value, kw_dtype dtype);
  // `least` in the place of a narrower float.
  kw_dtype Wide(kw_dtype dtype) const;
  Result<int> Widen(int value);

  // Drops what the results do not need.
  Expansion Finish(std::vector<int> results) &&;

 private:
  Result<Call> BindOp(std::string_view name, std::span<const int> inputs,
                      std::vector<Argument> arguments) const;
  Result<Call> BindAsWideAsItGoes(std::string_view name, std::vector<int>& inputs,
                                  std::vector<Argument> arguments);
  std::vector<int> Add(Call call, std::vector<int> inputs);
  Result<int> Copy(int value);
  Result<int> AddView(std::string_view name, int source, std::span<const Argument> arguments);
  void DropUnread();
  void DropNeedlessCopies();

  const Catalogue& catalogue_;
  const kw_device device_;
  const kw_dtype least_;
  Expansion expansion_;
};

}  // namespace keyway::host
