// A library that was found, and the kernels that it offers.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "contract/lower.h"
#include "core/file.h"
#include "keyway/abi/provider.h"

namespace keyway::host {

struct Provider;

// One claim at one key.
struct Kernel {
  Key key() const { return {claim->op, claim->device, link->dtypes}; }
  const std::string& entry_point() const { return link->entry_point; }
  // "cpu:softmax"
  std::string Name() const;
  // A hash of the op, the claim, the key and the binary.
  std::string Revision() const;

  const Provider* provider;
  const Claim* claim;
  const Claim::Link* link;
};

// A kernel's functions, in this process. Fields that an older provider lacks are null.
struct LinkedKernel {
  kw_kernel functions;
  void* instance;
};

// A device, as its driver describes it.
struct DeviceInfo {
  kw_device id;
  std::string name;
  uint64_t memory;
};

struct Provider {
  enum class Status : uint8_t { kLoaded, kSkipped, kRejected };

  // Loads the library into this process on first use, and finds the entry point. Safe from any
  // thread.
  Result<LinkedKernel> Link(const Kernel& kernel) const;
  // Likewise, its optional part of that name, or null if it has none.
  Result<const void*> Extension(const char* extension) const;
  // The reference, or the one that stands for recipes.
  bool is_built_in() const { return path.empty(); }
  bool is_recipe() const { return is_built_in() && name == kRecipe; }
  bool is_reference() const { return is_built_in() && name != kRecipe; }

  static constexpr std::string_view kRecipe = "recipe";

  std::string name;  // From its contracts, or else its file's stem.
  fs::path path;     // Empty for a built-in one.
  Status status = Status::kLoaded;
  // Unless loaded: a type, such as "UnknownEntryPoint", and then the file, the cause and the
  // remedy.
  std::string reason_type, reason;
  // Kernels that were skipped, unique symbols, a changed floating-point mode.
  std::vector<std::string> warnings;

  Pack pack;
  // Describe-only ones too. Empty unless loaded.
  std::vector<Kernel> kernels;

  std::string binary_hash;
  // What create() chose, such as an instruction set. Empty if the library was never tried.
  std::string variant;
  // A hash of all else that decides how its kernels behave: the libraries that it links, the CPU,
  // its options and its environment variables.
  std::string context_hash;

  // Those that it drives, if it was tried.
  std::optional<std::vector<DeviceInfo>> devices;

  std::shared_ptr<class Library> library;
  // Where its kernels get memory and streams, which another provider may drive.
  const class Devices* host_devices = nullptr;
};

// "loaded"
std::string_view Name(Provider::Status status);

}  // namespace keyway::host
