// Advice to the system about pages of memory.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <string_view>

namespace keyway::host {

inline constexpr size_t kHugePage = 2 << 20;

inline bool LiesIn(std::string_view whole, std::string_view part) {
  const size_t offset =
      reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(whole.data());
  return offset <= whole.size() && part.size() <= whole.size() - offset;
}

// Takes some of a mapped file out of this process's memory, until it is next read.
inline void Evict(std::string_view file, std::string_view part) {
  // Reading a page maps its neighbours too, as far as a huge page reaches.
  const size_t offset = part.data() - file.data();
  const size_t start = offset < kHugePage ? 0 : offset / kHugePage * kHugePage - kHugePage;
  const std::string_view pages = file.substr(start, offset - start + part.size() + kHugePage);
  madvise(const_cast<char*>(pages.data()), pages.size(), MADV_DONTNEED);
}

// Streaming through weights is faster with fewer misses in the TLB. `memory` starts a huge page,
// and a last partial one is left out, so that no memory is wasted.
inline void PreferHugePages(void* memory, size_t size) {
  if (size >= kHugePage) madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace keyway::host
