#include "cli/long_run.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace keyway::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

host::Services* running = nullptr;

}  // namespace

LongRun::LongRun(host::Services& services) {
  running = &services;
  struct sigaction action {};
  action.sa_handler = [](int) { running->SetCancelled(true); };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, &previous_);
}

LongRun::~LongRun() {
  sigaction(SIGINT, &previous_, nullptr);
  if (shown_ != decltype(shown_)()) std::fputs(kEraseLine, stderr);
}

host::Progress LongRun::progress() {
  if (isatty(STDERR_FILENO) == 0) return {};
  return [this](size_t done, size_t total, std::string_view step) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < std::chrono::milliseconds(100)) return;
    shown_ = now;
    // Short enough not to wrap, and with nothing that a terminal would act on.
    std::string line = fmt::format("[{}/{}] {}", done + 1, total, step).substr(0, 72);
    std::ranges::replace_if(
        line, [](char c) { return c < ' ' || c > '~'; }, '?');
    std::fprintf(stderr, "%s%s", kEraseLine, line.c_str());
  };
}

}  // namespace keyway::cli
