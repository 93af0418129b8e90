// Times the cpu provider's qmatmul beside ggml's, on one thread, taking turns, with the weights
// out of the cache, and prints the ratios.
//
//   qmatmul FOLDER [TYPE...] [ROWS...]
//
// FOLDER holds libggml-cpu.so, built for this CPU.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <random>
#include <string>
#include <vector>

#include "keyway/keyway.hpp"

namespace {

constexpr int64_t kN = 14336, kK = 4096;

struct Type {
  const char* name;
  int ggml_id;
};

constexpr Type kTypes[] = {{"q4_0", 2},   {"q5_0", 6},   {"q8_0", 8},    {"q4_K", 12},
                           {"q5_K", 13},  {"q6_K", 14},  {"iq4_nl", 20}, {"mxfp4", 39},
                           {"tq1_0", 34}, {"tq2_0", 35}, {"q1_0", 41},   {"q2_0", 42}};

// ggml's C API, called by name, so that building this needs none of its headers.
class Ggml {
 public:
  explicit Ggml(const std::string& folder)
      : library_(dlopen((folder + "/libggml-cpu.so").c_str(), RTLD_NOW)) {
    if (library_ == nullptr) throw std::runtime_error(dlerror());
    backend_ = Call("ggml_backend_cpu_init");
    Call<void>("ggml_backend_cpu_set_n_threads", backend_, 1);
  }

  template <class Result = void*, class... Arguments>
  Result Call(const char* name, Arguments... arguments) const {
    void* const function = dlsym(library_, name);
    if (function == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  // The list that one of the backend's extensions returns.
  template <class Item>
  const Item* Ask(const char* name) const {
    void* const function =
        Call("ggml_backend_reg_get_proc_address", Call("ggml_backend_cpu_reg"), name);
    if (function == nullptr) throw std::runtime_error(std::string("this ggml lacks ") + name);
    return reinterpret_cast<const Item* (*)(void*)>(function)(nullptr);
  }

  void* backend() const { return backend_; }

 private:
  void* library_;
  void* backend_;
};

// One product in ggml. As in llama.cpp, weights go to the first special buffer that takes them.
class GgmlProduct {
 public:
  GgmlProduct(const Ggml& ggml, const Type& type, const keyway::Tensor& x, const keyway::Tensor& w)
      : ggml_(ggml) {
    struct Parameters {
      size_t size = 1 << 20;
      void* memory = nullptr;
      bool no_alloc = true;
    };
    void* const plain = ggml.Call("ggml_backend_cpu_buffer_type");
    void* const device = ggml.Call("ggml_backend_get_device", ggml.backend());
    for (auto* special = ggml.Ask<void*>("ggml_backend_dev_get_extra_bufts");; ++special) {
      void* const home = *special != nullptr ? *special : plain;
      const auto context = [&] {
        return contexts_.emplace_back(ggml.Call("ggml_init", Parameters()));
      };
      const auto allocate = [&](void* tensors, void* where) {
        buffers_.push_back(ggml.Call("ggml_backend_alloc_ctx_tensors_from_buft", tensors, where));
      };
      void *const weights = context(), *const rest = context();
      void* const their_w = ggml.Call("ggml_new_tensor_2d", weights, type.ggml_id, kK, kN);
      void* const their_x = ggml.Call("ggml_new_tensor_2d", rest, 0, kK, x.dims[0]);
      y_ = ggml.Call("ggml_mul_mat", rest, their_w, their_x);
      allocate(weights, home);
      if (home != plain && !ggml.Call<bool>("ggml_backend_dev_supports_op", device, y_)) continue;
      allocate(rest, plain);
      ggml.Call<void>("ggml_backend_tensor_set", their_w, w.data, size_t{0}, w.bytes());
      ggml.Call<void>("ggml_backend_tensor_set", their_x, x.data, size_t{0}, x.bytes());
      graph_ = ggml.Call("ggml_new_graph", rest);
      ggml.Call<void>("ggml_build_forward_expand", graph_, y_);
      buffer_name_ = ggml.Call<const char*>("ggml_backend_buft_name", home);
      return;
    }
  }
  GgmlProduct(const GgmlProduct&) = delete;
  ~GgmlProduct() {
    for (void* buffer : buffers_) ggml_.Call<void>("ggml_backend_buffer_free", buffer);
    for (void* context : contexts_) ggml_.Call<void>("ggml_free", context);
  }

  void Run() const { ggml_.Call<int>("ggml_backend_graph_compute", ggml_.backend(), graph_); }
  const float* y() const { return ggml_.Call<const float*>("ggml_get_data", y_); }
  const char* buffer_name() const { return buffer_name_; }

 private:
  const Ggml& ggml_;
  std::vector<void*> contexts_, buffers_;
  void* y_ = nullptr;
  void* graph_ = nullptr;
  const char* buffer_name_ = nullptr;
};

// In the process's CPU time, which leaves out the turns that other programs take.
template <class Call>
double Seconds(const Call& call) {
  const std::clock_t start = std::clock();
  call();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// Empties the caches by reading far more than they hold, and so measures read bandwidth too.
class Sweeper {
 public:
  Sweeper() : memory_(static_cast<char*>(std::aligned_alloc(2 << 20, kBytes)), std::free) {
    if (!memory_) throw std::runtime_error("out of memory");
    madvise(memory_.get(), kBytes, MADV_HUGEPAGE);
    std::memset(memory_.get(), 1, kBytes);
  }

  // In bytes a second. A core reads fastest from several streams at once.
  double Sweep() const {
    constexpr size_t kStreams = 4, kLength = kBytes / kStreams;
    const volatile char* const bytes = memory_.get();
    return kBytes / Seconds([&] {
             for (size_t at = 0; at < kLength; at += 64) {
               for (size_t stream = 0; stream < kStreams; ++stream) {
                 [[maybe_unused]] const char byte = bytes[stream * kLength + at];
               }
             }
           });
  }

 private:
  static constexpr size_t kBytes = 384 << 20;
  std::unique_ptr<char, void (*)(void*)> memory_;
};

std::vector<float> Normal(int64_t count) {
  std::minstd_rand random(count);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return normal(random); });
  return values;
}

// Encoding is slow, so a few rows repeat.
std::vector<char> Weights(const Ggml& ggml, const Type& type) {
  constexpr int64_t kDistinct = 101;
  const auto row = ggml.Call<size_t>("ggml_row_size", type.ggml_id, kK);
  std::vector<char> bytes(kN * row);
  ggml.Call<size_t>("ggml_quantize_chunk", type.ggml_id, Normal(kDistinct * kK).data(),
                    bytes.data(), int64_t{0}, kDistinct, kK, static_cast<float*>(nullptr));
  for (size_t n = kDistinct; n < kN; ++n)
    std::memcpy(&bytes[n * row], &bytes[n % kDistinct * row], row);
  return bytes;
}

// The root mean square of a difference, relative to that of `exact`.
double Error(const float* actual, const std::vector<float>& exact) {
  double error = 0, size = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(actual[i] - exact[i], 2);
    size += std::pow(exact[i], 2);
  }
  return std::sqrt(error / size);
}

// Returns how many times faster Keyway is.
double Compare(const keyway::Host& host, const Ggml& ggml, const Sweeper& sweeper, const Type& type,
               int64_t m) {
  const std::vector<char> blocks = Weights(ggml, type);
  const std::vector<float> activations = Normal(m * kK);
  std::vector<float> result(m * kN), exact(kN);
  const keyway::Tensor x(activations.data(), {m, kK}), y(result.data(), {m, kN});
  const keyway::Tensor w(host.DType(type.name), blocks.data(), {kN, kK});
  keyway::Plan plan = host.Prepare("qmatmul", {x, w}, {y}, {}, nullptr, 0b10);
  const GgmlProduct product(ggml, type, x, w);

  double ours = INFINITY, theirs = INFINITY, bandwidth = 0;
  for (int round = 0; round < (m > 64 ? 2 : 9); ++round) {
    bandwidth = std::max(bandwidth, sweeper.Sweep());
    ours = std::min(ours, Seconds([&] { plan.Run({x, w}, {y}); }));
    bandwidth = std::max(bandwidth, sweeper.Sweep());
    theirs = std::min(theirs, Seconds([&] { product.Run(); }));
  }

  keyway::Policy policy;
  policy.precision = KW_PRECISION_EXACT;
  host.Run("qmatmul", {keyway::Tensor(activations.data(), {kK}), w},
           {keyway::Tensor(exact.data(), {kN})}, {}, &policy);
  std::printf("%-7s %4d %9.2f %9.2f %6.2f %5.0f%% of %4.1f %6.2f%% %6.2f%%  %s, %s\n", type.name,
              static_cast<int>(m), 1e3 * ours, 1e3 * theirs, theirs / ours,
              100 * static_cast<double>(w.bytes()) / ours / bandwidth, 1e-9 * bandwidth,
              100 * Error(result.data(), exact), 100 * Error(product.y(), exact), plan.kernel(),
              product.buffer_name());
  std::fflush(stdout);
  if (!(Error(product.y(), result) < 0.02)) throw std::runtime_error("the two results differ");
  return theirs / ours;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: qmatmul FOLDER_WITH_LIBGGML [TYPE...] [ROWS...]");
  std::vector<Type> types;
  std::vector<int64_t> rows;
  for (const std::string word : std::span(argv + 2, argv + argc)) {
    if (const auto* type = std::ranges::find(kTypes, word, &Type::name); type != std::end(kTypes)) {
      types.push_back(*type);
    } else if (rows.emplace_back(std::atoi(word.c_str())) < 1) {
      throw std::runtime_error(word + " is neither a tuned type nor a number of rows");
    }
  }
  if (types.empty()) types.assign(std::begin(kTypes), std::end(kTypes));
  if (rows.empty()) rows = {1, 8, 512};

  const Ggml ggml(argv[1]);
  struct Feature {
    const char* name;
    const char* value;
  };
  std::printf("ggml reports:");
  for (const auto* feature = ggml.Ask<Feature>("ggml_backend_get_features"); feature->name;
       ++feature) {
    std::printf(" %s=%s", feature->name, feature->value);
  }
  std::printf("\nOne thread. Errors are the first row's, against the exact kernel.\n");
  std::printf("type    rows Keyway ms   ggml ms  ratio  read of GB/s   error  ggml's\n");

  keyway::Policy policy;
  policy.require = "cpu";
  keyway::Options options;
  options.threads = 1;
  options.policy = &policy;
  const keyway::Host host(options);
  const Sweeper sweeper;
  for (const int64_t m : rows) {
    double product = 1;
    for (const Type& type : types) product *= Compare(host, ggml, sweeper, type, m);
    std::printf("geometric mean %21.2f\n",
                std::pow(product, 1 / static_cast<double>(types.size())));
  }
} catch (const std::runtime_error& error) {
  std::fprintf(stderr, "qmatmul: %s\n", error.what());
  return EXIT_FAILURE;
}
