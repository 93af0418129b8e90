// Views: the operations that rearrange a tensor without touching its data. Graphs and recipes call
// them by name, as they do ops; keyway/graph.h lists their attributes.
#pragma once

#include <span>
#include <string_view>

#include "contract/call.h"

namespace keyway::host {

// With its defaults filled in and its negative positions resolved, so equal views compare equal.
struct View {
  // A transpose is a kPermute.
  enum class Kind : uint8_t { kReshape, kPermute, kSlice, kBroadcast, kStrided };

  friend bool operator==(const View&, const View&) = default;

  Kind kind = Kind::kReshape;
  Dims shape;  // Of the result, for every kind.
  Dims axes;   // kPermute: where each axis comes from.
  // kSlice: the elements start, start + step, ... of one axis.
  int64_t axis = 0, start = 0, step = 1;
  // kStrided: in bytes, from the source's first element.
  Dims strides;
  int64_t offset = 0;
};

bool IsView(std::string_view name);
// "reshape"
const char* Name(View::Kind kind);

// Checks the arguments of the view of that name against the shape of its source.
Result<View> BindView(std::string_view name, std::span<const Argument> arguments,
                      const kw_tensor& source);
// Arguments from which BindView() gives the same view.
std::vector<Argument> ArgumentsOf(const View& view);

struct Viewed {
  kw_tensor tensor;  // Its data is the source's, moved on by `offset` unless that is null.
  int64_t offset;    // In bytes, from the source's first element to the view's.
};

// KW_DECLINED for a reshape that strides cannot express, which a contiguous copy mends. A kStrided
// view is not checked against the bounds of any storage.
Result<Viewed> Look(const View& view, const kw_tensor& source);

}  // namespace keyway::host
