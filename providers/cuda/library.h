// NVIDIA's libraries are opened on first use, since loading them takes longer than most programs
// spend in the kernels that need neither.
#pragma once

#include <dlfcn.h>

#include <string>

namespace keyway::cuda {

// The sonames of the versions that the provider was compiled for.
std::string CublasLtName();
std::string CudnnName();

// Why the library cannot be found, or null. It is not loaded.
inline const char* WhyMissing(const std::string& name) {
  // With RTLD_NOLOAD, a library that is there but not loaded gives neither a handle nor an error.
  dlerror();
  void* const loaded = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (loaded == nullptr) return dlerror();
  dlclose(loaded);
  return nullptr;
}

// A library that stays open for good. A table of its functions derives from this.
class Library {
 public:
  explicit Library(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_LAZY)) {
    if (handle_ == nullptr) error_ = dlerror();
  }

  // Empty if the library and all its functions were found.
  const std::string& error() const { return error_; }

 protected:
  template <class Function>
  Function* Find(const char* name) {
    void* const symbol = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    if (symbol == nullptr && error_.empty()) error_ = dlerror();
    return reinterpret_cast<Function*>(symbol);
  }

 private:
  void* handle_;
  std::string error_;
};

// Declares a member of such a table, with the function's own name and type.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared.
#define KEYWAY_IMPORT(function) \
  decltype(::function)* function = Find<decltype(::function)>(#function)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace keyway::cuda
