#include "evidence/helper_mode.h"

#include <malloc.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "contract/call_text.h"
#include "evidence/checker.h"
#include "evidence/effort.h"
#include "evidence/stopwatch.h"
#include "keyway/evidence.pb.h"

namespace keyway::host {
namespace {

// What the signal handler looks at.
const Checker* watched = nullptr;

[[noreturn]] void LastWords(std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    if (write(STDERR_FILENO, word.data(), word.size()) < 0) break;
  }
  _exit(EXIT_FAILURE);
}

void OnSignal(int signal, siginfo_t* info, void*) {
  if (watched->in_reference())
    LastWords({kReferenceNote, signal == SIGPROF ? "hung\n" : "crashed\n"});
  if (signal == SIGPROF)
    LastWords({kHangNote, "hung: it ran far longer than the reference would\n"});
  if (const auto trespass = watched->memory().Locate(info->si_addr)) {
    LastWords({kFaultNote, "read or wrote ", trespass->side, trespass->name, "\n"});
  }
  // The handler has been reset, so the host sees the signal itself.
  raise(signal);
}

void Watch(const Checker& checker) {
  watched = &checker;
  struct sigaction action {};
  action.sa_sigaction = OnSignal;
  action.sa_flags = static_cast<int>(SA_SIGINFO | SA_RESETHAND);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGPROF}) sigaction(signal, &action, nullptr);
}

// Counts CPU time, which a busy machine does not stretch. Zero lifts the limit.
void LimitCpuTime(double seconds) {
  itimerval timer{};
  timer.it_value.tv_sec = static_cast<time_t>(seconds);
  setitimer(ITIMER_PROF, &timer, nullptr);
}

// Under ASan, the reference itself would outlast the usual allowance.
#ifdef __clang__
constexpr int kSlowdown = __has_feature(address_sanitizer) ? 4 : 1;
#else
constexpr int kSlowdown = 1;
#endif

// Fifty times what the reference takes. Threads may all spin while they wait for one another.
// So may a thread that waits for a device, which takes seconds to start and to load its libraries.
double Allowance(const Call& call, int threads, std::span<const Kernel* const> kernels) {
  const bool on_device = std::ranges::any_of(
      kernels, [](const Kernel* kernel) { return kernel->claim->device != KW_DEVICE_CPU; });
  return kSlowdown * (2 + 1e-7 * Effort(call)) * std::max(threads / 2, 1) + (on_device ? 45 : 0);
}

class Server {
 public:
  Server(const HostChannel& host, const Registry& registry, const Services& services)
      : host_(host),
        registry_(registry),
        services_(services),
        checker_(registry, services, GuardedMemory::Guards::kFault) {
    Watch(checker_);
  }

  Status Do(const v1::HelperJob& job) {
    const Op& op = *KW_TRY(registry_.catalogue().Find(job.op()));
    if (job.has_timed_call()) return Time(op, job);
    const std::array kernels = {KW_TRY(Find(op, job.kernels(0)))};
    for (const std::string& text : job.cases()) {
      const Case test = KW_TRY(ParseCase(op, text, registry_.dtypes()));
      const bool threaded = test.threads == 0 || kernels[0]->claim->own_threads;
      LimitCpuTime(Allowance(test.call, threaded ? services_.threads() : 1, kernels));
      const Outcome outcome = checker_.Run(*kernels[0], test);
      Send(host_, outcome);
      if (outcome.failed()) break;
    }
    return {};
  }

  static void Send(const HostChannel& host, const Outcome& outcome) {
    v1::HelperOutcome message;
    message.set_kind(static_cast<uint32_t>(outcome.kind));
    message.set_detail(outcome.detail);
    message.set_seconds(outcome.seconds);
    message.set_kernel_seconds(outcome.kernel_seconds);
    host.Send(message.SerializeAsString());
  }

  static void Send(const HostChannel& host, const Error& error) {
    v1::HelperOutcome message;
    message.set_error(error.message);
    host.Send(message.SerializeAsString());
  }

 private:
  Status Time(const Op& op, const v1::HelperJob& job) {
    const Call call = KW_TRY(ParseCall(op, job.timed_call(), registry_.dtypes()));
    const Kernel* const recipe = registry_.recipes().At(call.key());
    std::vector<const Kernel*> kernels, steps;
    for (const std::string& revision : job.kernels()) {
      const bool is_recipe = recipe != nullptr && recipe->Revision() == revision;
      kernels.push_back(is_recipe ? recipe : KW_TRY(Find(op, revision)));
    }
    for (int i = 0; i < job.step_ops_size(); ++i) {
      const Op& callee = *KW_TRY(registry_.catalogue().Find(job.step_ops(i)));
      steps.push_back(KW_TRY(Find(callee, job.step_kernels(i))));
    }
    LimitCpuTime(4 * Allowance(call, services_.threads(), kernels) * job.kernels_size() +
                 2 * job.seconds() * services_.threads());
    for (const Outcome& outcome : TimeKernels(kernels, call, job.seconds(), services_, steps))
      Send(host_, outcome);
    return {};
  }

  Result<const Kernel*> Find(const Op& op, const std::string& revision) const {
    for (const Kernel* kernel : registry_.KernelsOf(op)) {
      if (kernel->Revision() != revision) continue;
      KW_TRY(kernel->provider->Link(*kernel));
      return kernel;
    }
    return Fail(KW_NOT_FOUND, "its library has changed since it was read; start again");
  }

  const HostChannel& host_;
  const Registry& registry_;
  const Services& services_;
  Checker checker_;
};

}  // namespace

void ServeEvidence(const HostChannel& host) {
#ifdef M_MMAP_THRESHOLD
  // Fresh pages for every case would cost more than most kernels do.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
  v1::HelperSetup setup;
  if (!setup.ParseFromString(host.Receive().value_or(""))) return;
  Settings settings;
  settings.threads = std::max(static_cast<int>(setup.threads()), 1);
  settings.provider_options.assign(setup.provider_options().begin(),
                                   setup.provider_options().end());
  const Services services(settings);
  const std::vector<fs::path> libraries(setup.libraries().begin(), setup.libraries().end());
  const auto registry = Registry::OpenOnly(libraries, settings, services);
  if (!registry) return Server::Send(host, registry.error());
  Server server(host, **registry, services);
  Server::Send(host, Outcome());

  v1::HelperJob job;
  for (auto message = host.Receive(); message && job.ParseFromString(*message);
       message = host.Receive()) {
    if (const Status done = server.Do(job); !done) Server::Send(host, done.error());
    LimitCpuTime(0);
  }
}

}  // namespace keyway::host
