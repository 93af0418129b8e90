// What the host adds to a call: a kernel called directly, through a prepared plan, as a repeated
// one-shot call, and as a node of a graph. The kernel is the cpu provider's own, on one element.
#include <dlfcn.h>
#include <fmt/core.h>
#include <keyway/abi/provider.h>

#include <algorithm>
#include <chrono>
#include <keyway/graph.hpp>
#include <string_view>
#include <vector>

namespace {

// The cpu provider, loaded by hand, so that nothing stands between the caller and its kernels.
class BareProvider {
 public:
  BareProvider() {
    void* const library = dlopen(CPU_PROVIDER, RTLD_NOW | RTLD_LOCAL);
    const auto entry =
        reinterpret_cast<decltype(&kw_provider_entry)>(dlsym(library, "kw_provider_entry"));
    const char* const options[] = {nullptr};
    entry(KW_ABI_MAJOR, KW_ABI_MINOR)->create(&services_, options, &instance_);
  }

  // `name` is "cpu:entry_point".
  const kw_kernel& Find(std::string_view name) const {
    return **std::find_if(
        instance_.kernels, instance_.kernels + instance_.kernel_count,
        [&](const kw_kernel* kernel) { return name.substr(4) == kernel->entry_point; });
  }

  kw_call Call(const std::vector<keyway::Operand>& inputs,
               const std::vector<keyway::Operand>& outputs) {
    return {.struct_size = sizeof(kw_call),
            .input_count = static_cast<uint32_t>(inputs.size()),
            .output_count = 1,
            .inputs = keyway::Operand::Array(inputs),
            .outputs = keyway::Operand::Array(outputs),
            .services = &services_,
            .instance = instance_.state,
            .message = message_};
  }

 private:
  char message_[KW_MESSAGE_SIZE] = {};
  kw_services services_{sizeof(kw_services), 1};
  kw_instance instance_{.struct_size = sizeof(kw_instance), .message = message_};
};

constexpr int kCalls = 10'000;

// Keeps the least time for one call, in nanoseconds. The function makes `calls` of them.
template <class Function>
void Time(double& best, Function function, int calls = 1) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; i += calls) function();
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  best = std::min(best, elapsed.count() / kCalls);
}

// Each node takes the result of the last.
keyway::Program Chain(const keyway::Host& host, const char* op, size_t inputs, const float* x) {
  keyway::Graph graph(host);
  std::vector<keyway::Value> operands(inputs, graph.Leaf(keyway::Tensor(x, {1})));
  for (int i = 0; i < kCalls; ++i) operands[0] = graph(op, operands);
  keyway::Program program = graph.Compile({operands[0]});
  if (!program.Describe().starts_with(fmt::format("{} steps", kCalls)))
    throw std::runtime_error("the compiler shortened the chain");
  return program;
}

}  // namespace

int main() try {
  keyway::Policy policy;
  policy.require = "cpu";
  keyway::Options options;
  options.policy = &policy;
  const keyway::Host host(options);
  BareProvider bare;
  float data[3] = {1, 2, 0};
  const keyway::Tensor a(data, {1}), b(data + 1, {1}), y(data + 2, {1});
  const std::vector<keyway::Operand> outputs = {y};

  fmt::print("{:6}{:>12}{:>12}{:>16}{:>18}\n", "op", "direct, ns", "plan adds", "one-shot adds",
             "graph node adds");
  for (const char* op : {"relu", "add"}) {
    std::vector<keyway::Operand> inputs = {a};
    if (op == std::string_view("add")) inputs.emplace_back(b);
    const keyway::Plan plan = host.Prepare(op, inputs, outputs);
    const kw_kernel& kernel = bare.Find(plan.kernel());
    const kw_call call = bare.Call(inputs, outputs);
    keyway::Program chain = Chain(host, op, inputs.size(), data);
    double direct = 1e9, planned = 1e9, one_shot = 1e9, node = 1e9;
    for (int round = 0; round < 300; ++round) {
      Time(direct, [&] { kernel.run(&call); });
      Time(planned, [&] { plan.Run(inputs, outputs, nullptr); });
      Time(one_shot, [&] { host.Run(op, inputs, outputs); });
      Time(
          node, [&] { chain.Run(); }, kCalls);
    }
    fmt::print("{:6}{:12.1f}{:12.1f}{:16.1f}{:18.1f}\n", op, direct, planned - direct,
               one_shot - direct, node - direct);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
