// Measures the memory that cross-entropy and attention need beyond their operands: the workspace
// that a plan asks for, and how far the process's peak resident size grows while the plan is made
// and run. The second would also show memory that a kernel took in any other way. Linux only.
#include <fmt/core.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <random>
#include <string>
#include <vector>

#include "keyway/keyway.hpp"
#include "resident.h"

namespace {

using keyway::List;
using keyway::Operand;
using keyway::Tensor;

// An f32 tensor whose pages are all resident.
class Filled {
 public:
  explicit Filled(List<int64_t> shape) : tensor_(KW_F32, nullptr, shape), values_(tensor_.numel()) {
    std::minstd_rand random(1);
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (float& value : values_) value = uniform(random);
    tensor_.data = values_.data();
  }

  operator Operand() const { return tensor_; }

 private:
  Tensor tensor_;
  std::vector<float> values_;
};

class Meter {
 public:
  void CrossEntropy(int64_t rows, int64_t classes) const {
    std::vector<int64_t> labels(rows);
    for (int64_t row = 0; row < rows; ++row) labels[row] = row * 7919 % classes;
    const Tensor targets(labels.data(), {rows});
    const Filled logits({rows, classes}), loss{List<int64_t>()};
    const std::string size = fmt::format("[{},{}]", rows, classes);
    Measure("softmax_cross_entropy", size, {logits, targets}, {loss});
    // The gradient takes the place of the logits.
    Measure("softmax_cross_entropy_backward", size, {logits, targets, loss}, {logits});
  }

  void Attention(int64_t length) const {
    const std::vector<int64_t> shape = {1, 1, length, 64};
    const Filled q(shape), k(shape), v(shape), dy(shape), result(shape);
    const std::string size = fmt::format("[1,1,{},64]", length);
    Measure("flash_attn", size, {q, k, v}, {result}, {{"causal", true}});
    for (const char* op :
         {"flash_attn_backward_q", "flash_attn_backward_k", "flash_attn_backward_v"}) {
      Measure(op, size, {q, k, v, dy}, {result}, {{"causal", true}});
    }
  }

  void StartReport() {
    reports_ = true;
    fmt::print(kLine, "kernel", "f32", "workspace KiB", "peak growth KiB");
  }

 private:
  static constexpr const char* kLine = "{:36}{:>16}{:>16}{:>18}\n";

  void Measure(const char* op, const std::string& size, List<Operand> inputs, List<Operand> outputs,
               List<keyway::Attr> attrs = {}) const {
    const int64_t before = ResetPeak();
    keyway::Plan plan = host_.Prepare(op, inputs, outputs, attrs);
    plan.Run(inputs, outputs);
    const int64_t growth = PeakKiB() - before;
    if (reports_)
      fmt::print(kLine, plan.kernel(), size, (plan.workspace_size() + 1023) / 1024, growth);
  }

  keyway::Host host_;
  bool reports_ = false;
};

}  // namespace

int main() try {
  Meter meter;
  // Small calls load the code and start the threads, which are no part of any one call's cost.
  meter.CrossEntropy(64, 4096);
  meter.Attention(512);

  meter.StartReport();
  meter.CrossEntropy(2048, 32000);
  for (const int64_t length : {1024, 2048, 4096, 7168, 10240}) meter.Attention(length);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "memory: {}\n", error.what());
  return 1;
}
