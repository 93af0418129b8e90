// How the host reports failure. It neither prints, throws nor aborts.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "keyway/abi/base.h"

namespace keyway::host {

// The message names the thing at fault, the cause and, where there is one, the remedy.
struct Error {
  kw_status code = KW_FAILED;
  std::string message;

  // The same error, as "context: message".
  Error In(std::string_view context) const {
    return {code, fmt::format("{}: {}", context, message)};
  }
};

template <class... Args>
Error Fail(kw_status code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::vformat(format, fmt::make_format_args(args...))};
}

template <class T>
class [[nodiscard]] Result {
 public:
  Result() = default;
  Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }

  T& operator*() & { return *std::get_if<0>(&state_); }
  const T& operator*() const& { return *std::get_if<0>(&state_); }
  T&& operator*() && { return std::move(**this); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }

  const Error& error() const { return *std::get_if<1>(&state_); }

  Result In(std::string_view context) && {
    if (*this) return std::move(*this);
    return error().In(context);
  }

 private:
  std::variant<T, Error> state_;
};

// Success is `return {};`.
using Status = Result<std::monostate>;

}  // namespace keyway::host

// The value of a Result, or a return of its error from the enclosing function. In a braced list,
// use it only before any member that owns memory, which a compiler may not destroy on that return.
#define KW_TRY(...)                         \
  ({                                        \
    auto kw_tried = (__VA_ARGS__);          \
    if (!kw_tried) return kw_tried.error(); \
    *std::move(kw_tried);                   \
  })
