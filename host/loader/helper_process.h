// The helper process, in which a provider's code may crash or hang without taking the host along.
// It contains accidents, and is no sandbox.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/result.h"

namespace keyway::host {

// The host's end. One thread uses it at a time.
//
// An error from Send() or Receive() means that the helper is gone, and has been reaped. Its message
// completes a sentence whose subject is the code that ran: "crashed with SIGSEGV (Segmentation
// fault)", "exited with status 3" or "did not answer within 10 s", and then the last of what it
// printed. The code is KW_LIMIT for a time-out, KW_CANCELLED if `cancelled` said so, and otherwise
// KW_FAILED.
class HelperProcess {
 public:
  using Duration = std::chrono::milliseconds;

  // Starts libexec/keyway-helper in `mode`, a word that host/helper/main.cpp knows. It gets this
  // process's environment, and a process group of its own, so Ctrl-C reaches only the host.
  // `cancelled` is asked now and then while waiting.
  static Result<std::unique_ptr<HelperProcess>> Spawn(std::string_view mode,
                                                      std::function<bool()> cancelled = {});

  HelperProcess(const HelperProcess&) = delete;
  HelperProcess& operator=(const HelperProcess&) = delete;
  // Kills and reaps it. After a fork, the copy only closes its descriptors.
  ~HelperProcess();

  Status Send(std::string_view message, Duration timeout = std::chrono::seconds(10));
  Result<std::string> Receive(Duration timeout);

  // False once it is gone, and in a forked copy of the process that started it.
  bool alive() const;
  // The last few kilobytes that it wrote to stdout and stderr since the last Send().
  const std::string& output() const { return output_; }

 private:
  using Clock = std::chrono::steady_clock;

  HelperProcess() = default;
  Status Transfer(bool sending, char* data, size_t size, Duration timeout, Clock::time_point start);
  void DrainOutput();
  // Kills and reaps it, and returns its wait status if that can be known.
  std::optional<int> Reap();
  Error End(kw_status code, std::string what);

  int pid_ = 0, parent_ = 0;
  int channel_ = -1, printed_ = -1;
  std::function<bool()> cancelled_;
  std::string output_;
};

// The helper's end.
class HostChannel {
 public:
  // Called once, by main(). From then on this process ends when the host does, even if it hangs.
  static Result<HostChannel> Open();

  // Waits for the next message. Nothing means that the host has finished with this helper.
  std::optional<std::string> Receive() const;
  void Send(std::string_view message) const;

 private:
  HostChannel() = default;
};

}  // namespace keyway::host
