// Calls like a given one, but larger or smaller. Shrinking, sampling, racing and tuning all use
// these, and none needs to know the op: a change is tried, and kept if the op's rules accept it.
#pragma once

#include <optional>
#include <vector>

#include "contract/call.h"

namespace keyway::host {

bool SameAttributes(const Call& a, const Call& b);

// A tensor of the same rank as `tensor` that lies in memory in the same way: its axes are in the
// same order and direction, and have gaps where those of `tensor` do.
std::optional<kw_tensor> Reshaped(const kw_tensor& tensor, kw_dtype dtype, Ints shape);

// The call that a request makes at `key`, with contiguous outputs. It sets `to` if the key needs
// it.
std::optional<Call> BindAt(Request request, const Key& key, const DTypes& dtypes);

// Axes of the inputs that have one length, and may have to change together.
struct AxisGroup {
  struct Place {
    size_t input;
    int axis;

    friend bool operator==(const Place&, const Place&) = default;
  };

  int64_t length;
  std::vector<Place> places;
};

// Outermost first. Groups overlap, and the op's rules may allow only some of them to change.
std::vector<AxisGroup> AxisGroups(const Call& call);

// The call with those axes at another length. Inputs keep their kind of layout.
std::optional<Call> Resized(const Call& call, const AxisGroup& group, int64_t length,
                            const DTypes& dtypes);

// The call without the first axis of its inputs of the highest rank.
std::optional<Call> WithoutFirstAxis(const Call& call, const DTypes& dtypes);

// Some positions along one axis of a call, as a call of their own. Whether the op treats positions
// apart, so that the part's results are some of the whole's, is for the user to establish.
struct Part {
  // Nothing unless every output has that axis too, and the attributes stay as they are.
  static std::optional<Part> Of(const Call& whole, const AxisGroup& group,
                                std::vector<int64_t> positions, const DTypes& dtypes);

  // Dense copies of this part of the whole's inputs, or of its outputs.
  Result<std::vector<OwnedTensor>> Inputs(const std::vector<OwnedTensor>& whole) const;
  Result<std::vector<OwnedTensor>> Outputs(const std::vector<OwnedTensor>& whole) const;

  Call call;
  std::vector<int64_t> positions;
  // Where the axis is in each operand, or -1.
  std::vector<int> input_axes, output_axes;
};

}  // namespace keyway::host
