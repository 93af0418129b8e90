#include "dispatch/journal.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace keyway::host {

Status Journal::Open(const fs::path& path, const char* mode) {
  file_ = {std::fopen(path.c_str(), mode), std::fclose};
  if (!file_) {
    return Fail(KW_FAILED, "{}: cannot write it: {}; check the path and its permissions",
                path.string(), std::generic_category().message(errno));
  }
  std::setvbuf(file_.get(), nullptr, _IONBF, 0);
  return {};
}

void Journal::Write(std::string_view text) const {
  std::fwrite(text.data(), text.size(), 1, file_.get());
}

Status Trace::Open(const fs::path& path) {
  KW_TRY(journal_.Open(path, "we"));
  process_ = getpid();
  journal_.Write(fmt::format(
      R"([{{"ph":"M","name":"process_name","pid":{},"args":{{"name":"keyway"}}}})", process_));
  return {};
}

Trace::~Trace() {
  if (is_open() && getpid() == process_) journal_.Write("\n]\n");
}

void Trace::Add(std::string_view label, Clock::time_point start) const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  const Microseconds duration = Clock::now() - start;
  journal_.Write(fmt::format(
      ",\n{{\"ph\":\"X\",\"ts\":{:.3f},\"dur\":{:.3f},\"pid\":{},\"tid\":{},{}}}",
      Microseconds(start.time_since_epoch()).count(), duration.count(), getpid(), gettid(), label));
}

void CallRecord::Add(const std::string& line) {
  const std::lock_guard lock(mutex_);
  if (seen_.insert(line).second) journal_.Write(line + "\n");
}

}  // namespace keyway::host
