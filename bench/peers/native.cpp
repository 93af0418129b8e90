// What the Python files beside this one need from native code: the host's reading of a call, its
// roofline probes, and a loop with no interpreter in it.
#include <array>
#include <cmath>
#include <cstdio>
#include <tuple>

#include "contract/call_text.h"
#include "dispatch/dispatcher.h"
#include "evidence/effort.h"
#include "evidence/roofline.h"

namespace keyway::host {
namespace {

constexpr size_t kMostInputs = 16;

// workloads.py has the same layout.
struct Description {
  struct Input {
    kw_tensor tensor;
    double min, max;
    int64_t constant;
  };

  std::array<Input, kMostInputs> inputs;
  int64_t input_count;
  double flops, bytes;
  std::array<char, 1024> error;
};

Status Describe(const char* text, Description& description) {
  static const auto kHost = Dispatcher::Open({});
  if (!kHost) return kHost.error();
  const Registry& registry = (*kHost)->registry();
  const std::vector<Call> calls = KW_TRY(ParseCalls(registry.catalogue(), text));
  if (calls.size() != 1 || calls[0].inputs.size() > kMostInputs)
    return Fail(KW_INVALID_ARGUMENT, "give one call, with at most {} inputs", kMostInputs);
  const Call& call = calls[0];
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Input::Values& values = call.op->inputs[call.DeclaredInput(i)].values;
    description.inputs[i] = {call.inputs[i], EvalOr(values.min, call, -INFINITY),
                             EvalOr(values.max, call, INFINITY), call.IsConstant(i)};
  }
  description.input_count = std::ssize(call.inputs);
  const Work work = Work::Of(call);
  description.flops = work.flops;
  description.bytes = work.bytes;
  return {};
}

template <class... Words>
void Repeat(int64_t count, void* function, Words... words) {
  for (; count > 0; --count) reinterpret_cast<void (*)(Words...)>(function)(words...);
}

}  // namespace

extern "C" {

KW_EXPORT void describe(const char* text, Description* description) {
  if (const Status done = Describe(text, *description); !done) {
    std::snprintf(description->error.data(), description->error.size(), "%s",
                  done.error().message.c_str());
  }
}

// Bytes a second in a working set of that size, or with a size of 0, f32 operations a second.
KW_EXPORT double probe(int threads, double bytes) {
  Settings settings;
  settings.threads = threads;
  const Services services(settings);
  Roofline roofline(services);
  return bytes > 0 ? roofline.BytesPerSecond(bytes) : roofline.FlopsPerSecond();
}

// For a C function whose arguments are all pointers or integers. It ignores those that it lacks.
KW_EXPORT void repeat(int64_t count, void* function, const std::array<void*, 13>* words) {
  std::apply([&](auto... each) { Repeat(count, function, each...); }, *words);
}

}  // extern "C"
}  // namespace keyway::host
