#include "host.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "keyway/device.h"
#include "tensors.h"
#include "torch_threads.h"

namespace keyway::python {
namespace {

// The GIL guards these.
Host current_host;
nb::handle policy_variable;

const char* OrNull(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

// A message may quote a file name that is not UTF-8.
nb::str Decode(const char* text) {
  return nb::borrow<nb::str>(Own(PyUnicode_DecodeUTF8(text, std::strlen(text), "replace")));
}

class Policy {
 public:
  Policy(int32_t precision, int32_t deterministic, int32_t batch_invariant,
         int32_t allow_unverified, std::string require, std::string prefer)
      : require_(std::move(require)), prefer_(std::move(prefer)), abi_{sizeof(kw_policy),
                                                                       precision,
                                                                       deterministic,
                                                                       batch_invariant,
                                                                       allow_unverified,
                                                                       OrNull(require_),
                                                                       OrNull(prefer_)} {}
  Policy(const Policy&) = delete;

  const kw_policy* abi() const { return &abi_; }

 private:
  std::string require_, prefer_;
  kw_policy abi_;
};

void Log(void*, int32_t level, const char* message) {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire acquired;
  try {
    Import("keyway._host", "log")(level, Decode(message));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("keyway's log");
  }
}

std::vector<const char*> NullTerminated(const std::vector<nb::bytes>& texts) {
  std::vector<const char*> list;
  for (const nb::bytes& text : texts) list.push_back(text.c_str());
  list.push_back(nullptr);
  return list;
}

// Paths are bytes, as os.fsencode() gives them, and empty where there is none.
void Open(const std::vector<nb::bytes>& plugin_dirs, const nb::bytes& cache_dir,
          const nb::bytes& lockfile, int32_t threads, const nb::bytes& torch_library) {
  const std::vector<const char*> folders = NullTerminated(plugin_dirs);
  kw_host_options options{.struct_size = sizeof options,
                          .plugin_dirs = folders.data(),
                          .cache_dir = cache_dir.c_str(),
                          .threads = threads,
                          .lockfile = lockfile.c_str(),
                          .log = Log};
  std::shared_ptr<TorchThreads> executor;
  if (torch_library.size() > 0) {
    executor = std::make_shared<TorchThreads>(torch_library.c_str(), threads);
    options.executor = executor.get();
    options.parallel_for = [](void* self, int64_t count, kw_task task, void* context) {
      static_cast<const TorchThreads*>(self)->ParallelFor(count, task, context);
    };
  }
  kw_host* host = nullptr;
  CheckWithoutGil([&] { return kw_host_create(&options, &host); });
  current_host = Host(host, [executor](kw_host* unused) { kw_host_destroy(unused); });
}

nb::str Query(const char* topic, const char* subject) {
  const Host host = CurrentHost();
  const CurrentPolicy policy;
  char* json = nullptr;
  CheckWithoutGil([&] { return kw_query(host.get(), topic, subject, policy.get(), &json); });
  return TakeText(json);
}

void Synchronize(int32_t kind, int32_t index) {
  void* const stream = CurrentStream({kind, index});
  const Host host = CurrentHost();
  CheckWithoutGil([&] { return kw_synchronize(host.get(), {kind, index}, stream); });
}

}  // namespace

Host CurrentHost() {
  while (!current_host) Import("keyway._host", "open_host")();
  return current_host;
}

CurrentPolicy::CurrentPolicy() {
  PyObject* value = nullptr;
  if (PyContextVar_Get(policy_variable.ptr(), nullptr, &value) != 0) throw nb::python_error();
  if (value == nullptr) return;
  owner_ = nb::steal(value);
  policy_ = nb::cast<const Policy&>(owner_).abi();
}

void Check(kw_error* error) {
  if (error == nullptr) [[likely]]
    return;
  const std::unique_ptr<kw_error, decltype(&kw_error_free)> owner(error, kw_error_free);
  const nb::object exception = Import("keyway._errors", "from_status")(
      kw_error_code(error), Decode(kw_error_message(error)));
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

nb::str TakeText(char* text) {
  const std::unique_ptr<char, decltype(&kw_text_free)> owner(text, kw_text_free);
  return Decode(text);
}

void BindHost(nb::module_& module) {
  nb::class_<Policy>(module, "Policy", nb::dynamic_attr())
      .def(nb::init<int32_t, int32_t, int32_t, int32_t, std::string, std::string>());
  policy_variable = Own(PyContextVar_New("keyway.policy", nullptr)).release();
  module.attr("current_policy") = policy_variable;

  module.def("version", kw_version);
  module.def("open", Open);
  module.def("is_open", [] { return current_host != nullptr; });
  module.def("close", [] { current_host.reset(); });
  module.def("query", Query);
  module.def("synchronize", Synchronize);
}

}  // namespace keyway::python
