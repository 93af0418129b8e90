// Content hashes, for revisions and cache keys. They are stored, so they never change.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace keyway::host {

// 16 hex digits that depend on each part and on where it ends.
std::string Hash(std::initializer_list<std::string_view> parts);

}  // namespace keyway::host
