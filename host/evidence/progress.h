// How a long run says where it is.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace keyway::host {

// Called by one thread at a time, as a step begins. May be empty.
using Progress = std::function<void(size_t done, size_t total, std::string_view step)>;

}  // namespace keyway::host
