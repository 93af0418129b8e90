#include "core/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace keyway::host {

std::string Hash(std::initializer_list<std::string_view> parts) {
  XXH64_hash_t hash = 0;
  for (const std::string_view part : parts)
    hash = XXH3_64bits_withSeed(part.data(), part.size(), hash);
  return fmt::format("{:016x}", hash);
}

}  // namespace keyway::host
