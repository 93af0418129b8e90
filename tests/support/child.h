// Part of a test that runs in a forked process.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace keyway::testing {

// The child exits with 0 if `body` returns true. An alarm ends it if it deadlocks.
inline pid_t StartChild(const std::function<bool()>& body) {
  const pid_t pid = fork();
  if (pid != 0) return pid;
  alarm(120);
  _exit(body() ? 0 : 1);
}

inline bool Succeeds(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

}  // namespace keyway::testing
