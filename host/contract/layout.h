// The memory layouts that a kernel can claim. proto/keyway/contracts.proto defines each.
#pragma once

#include <cstdint>
#include <string_view>

#include "keyway/abi/tensor.h"

namespace keyway::host {

enum class Layout : uint8_t { kContiguous, kInnerContiguous, kStrided, kMatrix, kChannelsLast };

// "inner_contiguous"
std::string_view Name(Layout layout);

// Every layout needs strides that keep elements aligned.
bool HasLayout(const kw_tensor& tensor, Layout layout);

// A dense tensor of the same dtype and shape that has the layout, with no data.
kw_tensor InLayout(const kw_tensor& tensor, Layout layout);

}  // namespace keyway::host
