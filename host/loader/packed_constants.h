// Packed constants, shared between the launches that need the same bytes and freed with the last.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core/file.h"
#include "core/tensor.h"

namespace keyway::host {

class PackedConstants {
 public:
  // The buffer that holds `source` packed in the way that `form` names. If there is none, `make`
  // fills one in.
  Result<std::shared_ptr<const Buffer>> Share(std::string_view form, const kw_tensor& source,
                                              const std::function<Result<Buffer>()>& make);

  // While the result lives, constants that lie in `file` are told apart without being read, and
  // their pages leave memory once they are packed.
  std::shared_ptr<const void> Announce(const MappedFile& file);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Buffer>> buffers_;
  // By a number that is never used again, as an address may be.
  std::map<uint64_t, std::weak_ptr<const MappedFile>> files_;
  uint64_t announced_ = 0;
};

}  // namespace keyway::host
