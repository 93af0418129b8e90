// Packed constants, shared between the launches that need the same bytes and freed with the last.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core/file.h"
#include "loader/device.h"

namespace keyway::host {

class PackedConstants {
 public:
  // The memory that holds `source`, which is on the host, in the form that `form` names: packed by
  // a kernel, or on a device. If there is none, `make` fills some in.
  Result<Memory> Share(std::string_view form, const kw_tensor& source,
                       const std::function<Result<Memory>()>& make);

  // While the result lives, constants that lie in `file` are told apart without being read, and
  // their pages leave memory once they are packed.
  std::shared_ptr<const void> Announce(const MappedFile& file);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Memory::weak_type> buffers_;
  // By a number that is never used again, as an address may be.
  std::map<uint64_t, std::weak_ptr<const MappedFile>> files_;
  uint64_t announced_ = 0;
};

}  // namespace keyway::host
