#include "loader/packed_constants.h"

#include "core/hash.h"
#include "core/pages.h"

namespace keyway::host {

Result<Memory> PackedConstants::Share(std::string_view form, const kw_tensor& source,
                                      const std::function<Result<Memory>()>& make) {
  const Extent extent = ExtentOf(source);
  const std::string_view bytes(static_cast<const char*>(source.data) + extent.low, extent.size());
  const std::lock_guard lock(mutex_);

  std::shared_ptr<const MappedFile> file;
  std::string identity;
  for (const auto& [number, announced] : files_) {
    const std::shared_ptr<const MappedFile> open = announced.lock();
    if (!open || !LiesIn(open->bytes, bytes)) continue;
    file = open;
    identity = fmt::format("file {}+{}", number, bytes.data() - file->bytes.data());
  }
  // Any other address may come to hold new weights while a plan for the old ones lives.
  if (!file) identity = Hash({bytes});

  const std::string key = fmt::format("{} {} {} {} {}", form, source.dtype, Format(Shape(source)),
                                      Format(Strides(source)), identity);
  if (auto buffer = buffers_[key].lock()) return buffer;
  Memory buffer = KW_TRY(make());
  if (file) Evict(file->bytes, bytes);
  std::erase_if(buffers_, [](const auto& entry) { return entry.second.expired(); });
  buffers_[key] = buffer;
  return buffer;
}

std::shared_ptr<const void> PackedConstants::Announce(const MappedFile& file) {
  auto announced = std::make_shared<const MappedFile>(file);
  const std::lock_guard lock(mutex_);
  std::erase_if(files_, [](const auto& entry) { return entry.second.expired(); });
  files_[++announced_] = announced;
  return announced;
}

}  // namespace keyway::host
