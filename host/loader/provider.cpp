#include "loader/provider.h"

#include "core/hash.h"
#include "loader/library.h"
#include "loader/reason.h"

namespace keyway::host {
namespace {

Result<const Instance*> Running(const Provider& provider) {
  if (!provider.library) return Error{KW_UNAVAILABLE, provider.reason};
  Result<const Instance*> instance = provider.library->Get();
  if (instance) return instance;
  const std::string file = provider.is_reference() ? provider.name : provider.path.string();
  return Error{KW_UNAVAILABLE, Published(instance.error(), file).message};
}

}  // namespace

std::string Kernel::Name() const { return provider->name + ':' + entry_point(); }

std::string Kernel::Revision() const {
  const std::string_view dtypes(reinterpret_cast<const char*>(link->dtypes.data()),
                                link->dtypes.size() * sizeof(kw_dtype));
  return Hash({claim->op->revision, claim->revision, dtypes, entry_point(), provider->binary_hash});
}

Result<LinkedKernel> Provider::Link(const Kernel& kernel) const {
  const Instance& instance = *KW_TRY(Running(*this));
  const auto found = instance.kernels().find(kernel.entry_point());
  if (kernel.claim->describe_only || found == instance.kernels().end()) {
    return Fail(KW_UNAVAILABLE, "{} is only described, and cannot run", kernel.Name());
  }
  return LinkedKernel{found->second, instance.state()};
}

Result<const void*> Provider::Extension(const char* extension) const {
  return KW_TRY(Running(*this))->Extension(extension);
}

std::string_view Name(Provider::Status status) {
  constexpr std::string_view kNames[] = {"loaded", "skipped", "rejected"};
  return kNames[static_cast<size_t>(status)];
}

}  // namespace keyway::host
