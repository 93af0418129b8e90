// A provider that is running in this process: its entry was called, and its answer checked.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/services.h"
#include "loader/dynamic_loading.h"

namespace keyway::host {

// Refuses (loader/reason.h) another major version than the host's.
Status CheckAbi(uint32_t major, uint32_t minor);

class Instance {
 public:
  // Errors are refusals. `options` are "name=value", and `services` outlives the instance.
  static Result<std::unique_ptr<Instance>> Load(const LibraryFile& library,
                                                std::vector<std::string> options,
                                                const Services& services);
  // For a provider that is linked in, with the contracts that it must hold.
  static Result<std::unique_ptr<Instance>> Create(ProviderEntry entry, std::string_view contracts,
                                                  std::vector<std::string> options,
                                                  const Services& services);

  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  void* state() const { return state_; }
  const std::string& variant() const { return variant_; }
  // The link registry. Fields that an older provider lacks are null.
  const std::unordered_map<std::string_view, kw_kernel>& kernels() const { return kernels_; }
  const void* Extension(const char* name) const;
  // Whether loading it changed the floating-point mode, which has been restored.
  bool changed_float_mode() const { return changed_float_mode_; }

 private:
  Instance() = default;
  Status Start(ProviderEntry entry, std::string_view contracts, const Services& services);
  Status ReadRegistry(const kw_instance& made);

  std::vector<std::string> options_;
  kw_provider provider_{};
  bool created_ = false, changed_float_mode_ = false;
  void* state_ = nullptr;
  std::string variant_;
  std::unordered_map<std::string_view, kw_kernel> kernels_;
};

}  // namespace keyway::host
