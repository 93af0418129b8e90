// How the program gives up: main() prints the message.
#pragma once

#include <fmt/core.h>

#include <stdexcept>

namespace llm {

template <class Exception = std::runtime_error, class... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Exception(fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace llm
