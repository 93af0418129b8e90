// Everything that a provider written in C++20 includes. A kernel is a function:
//
//   void Relu(kw::Call call) {
//     const auto x = call.input(0).elements<const float>();
//     const auto y = call.output().elements<float>();
//     for (size_t i = 0; i < x.size(); ++i) y[i] = x[i] < 0 ? 0 : x[i];
//   }
//   constexpr kw_kernel kRelu = kw::Kernel<Relu>("relu_f32");
//   KW_PROVIDER(&kRelu)
//
// It may return a kw_status, and an exception becomes KW_FAILED. If it needs scratch memory, it
// takes a second parameter, of a type that is constructed from (kw::Call, kw::Workspace&). That
// constructor also runs during prepare, so it reads shapes and attributes only, and asks for no
// more when dims are smaller.
#pragma once

#include <cstdint>
#include <exception>
#include <string_view>
#include <type_traits>

#include "keyway/cpp/call.hpp"
#include "keyway/cpp/workspace.hpp"
#include "keyway/provider.h"

namespace kw {

// The dtype of a block type that contracts declare with this name and geometry.
constexpr kw_dtype BlockDType(std::string_view name, int64_t length, int64_t bytes) {
  uint32_t hash = 2166136261U;
  for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 16777619U;
  return KW_DTYPE(hash, length, bytes);
}

namespace detail {

template <class Result>
std::type_identity<void> ScratchOf(Result (*)(Call));
template <class Result, class Scratch>
std::remove_cvref<Scratch> ScratchOf(Result (*)(Call, Scratch));

template <auto Function>
using Scratch = typename decltype(ScratchOf(Function))::type;

// Turns whatever `body` throws into a status.
template <class Body>
kw_status Guard([[maybe_unused]] const kw_call* call, const Body& body) noexcept {
#if __cpp_exceptions
  try {
    return body();
  } catch (const std::exception& error) {
    return kw_fail(call, KW_FAILED, "%s", error.what());
  } catch (...) {
    return kw_fail(call, KW_FAILED, "it threw an exception");
  }
#else
  return body();
#endif
}

template <auto Function, class... Arguments>
kw_status Invoke(const kw_call* call, Arguments&... arguments) {
  if constexpr (std::is_void_v<decltype(Function(Call(call), arguments...))>) {
    Function(Call(call), arguments...);
    return KW_OK;
  } else {
    return Function(Call(call), arguments...);
  }
}

template <class Scratch>
kw_status Measure(const kw_call* call, kw_prepared* prepared) noexcept {
  return Guard(call, [&]() -> kw_status {
    Workspace workspace(call);
    [[maybe_unused]] const Scratch scratch(Call(call), workspace);
    prepared->workspace_size = workspace.used();
    if (workspace.used() != Workspace::kOverflow) return KW_OK;
    return kw_fail(call, KW_LIMIT, "the size of the workspace overflows");
  });
}

template <auto Function>
kw_status Run(const kw_call* call) noexcept {
  return Guard(call, [&] {
    if constexpr (std::is_void_v<Scratch<Function>>) {
      return Invoke<Function>(call);
    } else {
      Workspace workspace(call);
      Scratch<Function> scratch(Call(call), workspace);
      if (workspace.used() > call->workspace_size) {
        return kw_fail(call, KW_FAILED, "these shapes need more workspace than the prepared ones");
      }
      return Invoke<Function>(call, scratch);
    }
  });
}

template <auto Function>
kw_status Pack(const kw_call* call, kw_packed* packed) noexcept {
  return Guard(call, [&] { return Invoke<Function>(call, *packed); });
}

}  // namespace detail

// A link registry entry for RunFunction. PackFunction, if given, takes (kw::Call, kw_packed&).
template <auto RunFunction, auto PackFunction = nullptr>
constexpr kw_kernel Kernel(const char* entry_point) {
  kw_kernel kernel{sizeof(kw_kernel), entry_point, detail::Run<RunFunction>, {}, {}, {}};
  if constexpr (!std::is_void_v<detail::Scratch<RunFunction>>) {
    kernel.prepare = detail::Measure<detail::Scratch<RunFunction>>;
  }
  if constexpr (!std::is_null_pointer_v<decltype(PackFunction)>) {
    kernel.pack = detail::Pack<PackFunction>;
  }
  return kernel;
}

}  // namespace kw
