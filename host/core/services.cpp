#include "core/services.h"

#include <algorithm>
#include <cstdlib>

#include "core/tensor.h"
#include "core/thread_pool.h"

namespace keyway::host {
namespace {

const Services& Owner(const kw_services* self) { return *static_cast<const Services*>(self->host); }

void* Allocate(const kw_services*, size_t size) {
  void* memory = nullptr;
  return posix_memalign(&memory, Buffer::kAlignment, std::max<size_t>(size, 1)) == 0 ? memory
                                                                                     : nullptr;
}

}  // namespace

Services::Services(const Settings& settings)
    : settings_(settings),
      pool_(std::make_unique<ThreadPool>(std::max(settings.threads, 1))),
      abi_{.struct_size = sizeof(kw_services),
           .threads = std::max(settings.threads, 1),
           .host = this} {
  abi_.parallel_for = [](const kw_services* self, int64_t count, kw_task task, void* context) {
    const Services& owner = Owner(self);
    if (owner.settings_.executor && count > 1)
      return owner.settings_.executor(count, task, context);
    owner.pool_->ParallelFor(count, task, context);
  };
  abi_.log = [](const kw_services* self, int32_t level, const char* message) {
    if (message != nullptr) Owner(self).settings_.Log(level, message);
  };
  abi_.allocate = Allocate;
  abi_.deallocate = [](const kw_services*, void* memory) { std::free(memory); };
  abi_.cancelled = [](const kw_services* self) -> int32_t { return Owner(self).cancelled(); };
  abi_.extension = [](const kw_services*, const char*) -> const void* { return nullptr; };
}

Services::~Services() = default;

void Services::StandAside() const { pool_->StandAside(); }

}  // namespace keyway::host
