#include "loader/helper_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "core/settings.h"
#include "core/text.h"

namespace keyway::host {
namespace {

// A message is its length and then its bytes, on this descriptor of the helper's.
constexpr int kChannel = 3;
using Length = uint64_t;
constexpr Length kMaxMessage = Length{1} << 30;
constexpr int kPollMilliseconds = 50;

std::string Framed(std::string_view message) {
  const Length length = message.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)).append(message);
}

// Both ends lie above the descriptors that the helper is given, even if the application has closed
// its standard streams.
struct SocketPair {
  SocketPair() {
    std::array<int, 2> low{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, low.data()) != 0) return;
    ours = fcntl(low[0], F_DUPFD_CLOEXEC, kChannel + 1);
    theirs = fcntl(low[1], F_DUPFD_CLOEXEC, kChannel + 1);
    for (const int end : low) close(end);
  }
  SocketPair(const SocketPair&) = delete;
  SocketPair& operator=(const SocketPair&) = delete;
  ~SocketPair() {
    if (ours >= 0) close(ours);
    if (theirs >= 0) close(theirs);
  }
  explicit operator bool() const { return ours >= 0 && theirs >= 0; }

  int ours = -1, theirs = -1;
};

// Returns an errno value, or 0.
int Start(std::string program, std::string mode, int channel, int printed, pid_t& pid) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, printed, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, printed, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&files, channel, kChannel);
  posix_spawn_file_actions_addclosefrom_np(&files, kChannel + 1);

  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const std::array<char*, 3> arguments = {program.data(), mode.data(), nullptr};
  const int error =
      posix_spawn(&pid, program.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

bool HasEnded(pid_t pid) {
  siginfo_t info{};
  return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

std::string DescribeEnd(std::optional<int> status) {
  if (!status) return "ended without an answer";
  if (WIFEXITED(*status)) return fmt::format("exited with status {}", WEXITSTATUS(*status));
  const int signal = WTERMSIG(*status);
  if (sigabbrev_np(signal) == nullptr) return fmt::format("crashed with signal {}", signal);
  return fmt::format("crashed with SIG{} ({})", sigabbrev_np(signal), sigdescr_np(signal));
}

// On one line, and with nothing that a terminal would act on.
std::string Excerpt(std::string_view output) {
  constexpr size_t kLongest = 400;
  std::string line = Join(Collect(Split(output, "\n"), std::identity()), " ");
  std::ranges::replace_if(
      line, [](char c) { return c < ' ' || c > '~'; }, '?');
  return line.size() <= kLongest ? line : "..." + line.substr(line.size() - kLongest);
}

bool ReceiveAll(void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t got = recv(kChannel, static_cast<char*>(data) + done, size - done, 0);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(got, 0);
  }
  return true;
}

}  // namespace

Result<std::unique_ptr<HelperProcess>> HelperProcess::Spawn(std::string_view mode,
                                                            std::function<bool()> cancelled) {
  const std::string program = InstallPrefix() / "libexec/keyway-helper";
  SocketPair channel, printed;
  pid_t pid = 0;
  const int error = channel && printed
                        ? Start(program, std::string(mode), channel.theirs, printed.theirs, pid)
                        : errno;
  if (error != 0) {
    return Fail(KW_UNAVAILABLE,
                "cannot start {}: {}; install it there, or set KEYWAY_HELPER=in_process", program,
                std::generic_category().message(error));
  }
  std::unique_ptr<HelperProcess> helper(new HelperProcess);
  helper->pid_ = pid;
  helper->parent_ = getpid();
  helper->channel_ = std::exchange(channel.ours, -1);
  helper->printed_ = std::exchange(printed.ours, -1);
  helper->cancelled_ = std::move(cancelled);
  return helper;
}

HelperProcess::~HelperProcess() {
  Reap();
  close(channel_);
  if (printed_ >= 0) close(printed_);
}

bool HelperProcess::alive() const { return pid_ != 0 && parent_ == getpid(); }

Status HelperProcess::Send(std::string_view message, Duration timeout) {
  output_.clear();
  std::string framed = Framed(message);
  return Transfer(true, framed.data(), framed.size(), timeout, Clock::now());
}

Result<std::string> HelperProcess::Receive(Duration timeout) {
  const Clock::time_point start = Clock::now();
  Length length = 0;
  KW_TRY(Transfer(false, reinterpret_cast<char*>(&length), sizeof(length), timeout, start));
  if (length > kMaxMessage) return End(KW_FAILED, "wrote over the helper's own channel");
  std::string message(length, '\0');
  KW_TRY(Transfer(false, message.data(), message.size(), timeout, start));
  return message;
}

Status HelperProcess::Transfer(bool sending, char* data, size_t size, Duration timeout,
                               Clock::time_point start) {
  if (!alive()) return Fail(KW_FAILED, "had no helper process left to run in");
  // A process that it forked may hold the channel open, so its own end is checked for too.
  for (bool ended = false; size > 0;) {
    const ssize_t moved = sending ? send(channel_, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                                  : recv(channel_, data, size, MSG_DONTWAIT);
    if (moved > 0) {
      data += moved;
      size -= moved;
      continue;
    }
    if (moved == 0 || errno != EAGAIN || ended) return End(KW_FAILED, DescribeEnd(Reap()));
    if (cancelled_ && cancelled_()) return End(KW_CANCELLED, "was cancelled");
    if (Clock::now() - start > timeout) {
      return End(KW_LIMIT, fmt::format("did not answer within {:g} s",
                                       std::chrono::duration<double>(timeout).count()));
    }
    std::array<pollfd, 2> waits = {
        {{channel_, static_cast<int16_t>(sending ? POLLOUT : POLLIN)}, {printed_, POLLIN}}};
    poll(waits.data(), waits.size(), kPollMilliseconds);
    if (waits[1].revents != 0) DrainOutput();
    ended = waits[0].revents == 0 && HasEnded(pid_);
  }
  return {};
}

void HelperProcess::DrainOutput() {
  constexpr size_t kKept = 4096;
  // Bounded, so that endless printing cannot outlast a time-out, yet more than a socket holds.
  constexpr int kMostReads = 256;
  std::array<char, kKept> buffer{};
  for (int read = 0; read < kMostReads && printed_ >= 0; ++read) {
    const ssize_t got = recv(printed_, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (got == 0) close(std::exchange(printed_, -1));
    if (got <= 0) return;
    output_.append(buffer.data(), got);
    if (output_.size() > kKept) output_.erase(0, output_.size() - kKept);
  }
}

std::optional<int> HelperProcess::Reap() {
  if (!alive()) return std::nullopt;
  const pid_t pid = std::exchange(pid_, 0);
  // An application that reaps every child may have reaped this one, whose id is then free.
  if (siginfo_t info{}; waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return {};
  kill(-pid, SIGKILL);
  kill(pid, SIGKILL);  // It may have left its group.
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) != pid) return std::nullopt;
  return status;
}

Error HelperProcess::End(kw_status code, std::string what) {
  Reap();
  DrainOutput();
  const std::string printed = Excerpt(output_);
  if (!printed.empty()) what += fmt::format(", after printing \"{}\"", printed);
  return {code, std::move(what)};
}

Result<HostChannel> HostChannel::Open() {
  if (struct stat status{}; fstat(kChannel, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    return Fail(KW_INVALID_ARGUMENT, "only Keyway itself starts this program");
  }
  fcntl(kChannel, F_SETFD, FD_CLOEXEC);
  // PR_SET_PDEATHSIG would fire when the thread that spawned us ends, though the host lives on.
  std::thread([parent = getppid()] {
    constexpr int kCheckMilliseconds = 500;
    pollfd hangup{kChannel, POLLRDHUP};
    while (poll(&hangup, 1, kCheckMilliseconds) <= 0 && getppid() == parent) {
    }
    kill(-getpid(), SIGKILL);
    _exit(1);
  }).detach();
  return HostChannel();
}

std::optional<std::string> HostChannel::Receive() const {
  Length length = 0;
  if (!ReceiveAll(&length, sizeof(length))) return std::nullopt;
  std::string message(length, '\0');
  if (!ReceiveAll(message.data(), length)) return std::nullopt;
  return message;
}

void HostChannel::Send(std::string_view message) const {
  const std::string framed = Framed(message);
  for (std::string_view rest = framed; !rest.empty();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(kChannel, rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent < 0) return;
    rest.remove_prefix(sent);
  }
}

}  // namespace keyway::host
