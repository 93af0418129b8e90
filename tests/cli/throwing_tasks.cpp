// A kernel that throws from every task, whichever thread runs it.
#include <keyway/provider.hpp>
#include <stdexcept>

namespace {

void Relu(kw::Call call) {
  const auto x = call.input(0).elements<const float>();
  call.ForEach(std::ssize(x), [&](int64_t index, int) {
    if (x[index] < 0) throw x[index];
    throw std::runtime_error("no task succeeds");
  });
}

constexpr kw_kernel kRelu = kw::Kernel<Relu>("relu_f32");

}  // namespace

KW_PROVIDER(&kRelu)
