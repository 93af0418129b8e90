#include "evidence/examiner.h"

#include "contract/call_text.h"
#include "evidence/checker.h"
#include "evidence/effort.h"
#include "evidence/helper_mode.h"
#include "evidence/stopwatch.h"
#include "keyway/evidence.pb.h"

namespace keyway::host {
namespace {

using Kind = Outcome::Kind;

// The helper limits its own CPU time. This only ends one that waits for ever, so it can be
// generous.
HelperProcess::Duration WallLimit(double effort) {
  return std::chrono::seconds(60 + static_cast<int64_t>(1e-6 * effort));
}

// The rest of the line after a note.
std::optional<std::string> FindNote(std::string_view output, std::string_view note) {
  const size_t start = output.rfind(note);
  if (start == std::string_view::npos) return std::nullopt;
  output.remove_prefix(start + note.size());
  return std::string(output.substr(0, output.find('\n')));
}

Error Cancelled() { return Fail(KW_CANCELLED, "it was cancelled"); }

v1::HelperJob JobFor(std::span<const Kernel* const> kernels) {
  v1::HelperJob job;
  job.set_op(kernels[0]->claim->op->name);
  for (const Kernel* kernel : kernels) job.add_kernels(kernel->Revision());
  return job;
}

}  // namespace

Examiner::Examiner(const Settings& settings, const Registry& registry, const Services& services)
    : settings_(settings), registry_(registry), services_(services) {}

Examiner::~Examiner() = default;

Status Examiner::Start() {
  if (settings_.helper == HelperMode::kNever) {
    return Fail(KW_UNAVAILABLE,
                "no evidence is stored, and the helper mode is `never`; ship what `keyway verify "
                "--export` writes, or allow a helper");
  }
  if (services_.cancelled()) return Cancelled();
  if (in_process() || (helper_ && helper_->alive())) return {};
  helper_ = KW_TRY(HelperProcess::Spawn(kEvidenceMode, [this] { return services_.cancelled(); }));
  ready_ = false;
  v1::HelperSetup setup;
  for (const auto& provider : registry_.providers()) {
    // One that cannot run here may still define an op for which another has a kernel.
    const bool needed =
        provider->status == Provider::Status::kLoaded || !provider->pack.ops.empty();
    if (needed && !provider->is_reference()) {
      setup.add_libraries(provider->path.string());
    }
  }
  for (const std::string& option : settings_.provider_options) setup.add_provider_options(option);
  setup.set_threads(services_.threads());
  return helper_->Send(setup.SerializeAsString()).In("the helper did not start");
}

Status Examiner::Submit(std::string_view job) {
  for (int attempt = 0;; ++attempt) {
    KW_TRY(Start());
    const bool fresh = !ready_;
    if (fresh) {
      const Outcome greeting = KW_TRY(Receive(0).In("the helper did not start"));
      if (greeting.failed())
        return Fail(KW_UNAVAILABLE, "the helper did not start: it {}", greeting.detail);
      ready_ = true;
    }
    // One that died while idle is no fault of this kernel's, so it is replaced.
    const Status sent = helper_->Send(job, WallLimit(0));
    if (sent || fresh || attempt > 0) return sent;
  }
}

Result<Outcome> Examiner::Receive(double effort) {
  const Result<std::string> bytes = helper_->Receive(WallLimit(effort));
  if (bytes) {
    v1::HelperOutcome message;
    if (!message.ParseFromString(*bytes) ||
        message.kind() > static_cast<uint32_t>(Kind::kSkipped)) {
      Stop();
      return Outcome{Kind::kFailed, "damaged the helper's memory"};
    }
    if (message.has_error()) return Error{KW_FAILED, message.error()};
    return Outcome{static_cast<Kind>(message.kind()), message.detail(), message.seconds(),
                   message.kernel_seconds()};
  }

  const Error& error = bytes.error();
  const std::string& output = helper_->output();
  if (error.code == KW_CANCELLED) return Cancelled();
  if (const auto cause = FindNote(output, kReferenceNote))
    return Fail(KW_FAILED, "the reference {}", *cause);
  if (const auto cause = FindNote(output, kFaultNote)) return Outcome{Kind::kFailed, *cause};
  if (const auto cause = FindNote(output, kHangNote)) return Outcome{Kind::kHung, *cause};
  if (error.code == KW_LIMIT) return Outcome{Kind::kHung, "hung: it " + error.message};
  // These come from outside, as when memory runs out or a service is stopped.
  for (const char* signal : {"SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"}) {
    if (error.message.starts_with(fmt::format("crashed with {}", signal))) {
      return Fail(KW_FAILED, "the helper was ended by {}", signal);
    }
  }
  return Outcome{Kind::kFailed, error.message};
}

Result<std::vector<Outcome>> Examiner::Try(const Kernel& kernel, std::span<const Case> cases) {
  if (in_process()) {
    KW_TRY(kernel.provider->Link(kernel));
    if (!checker_)
      checker_ =
          std::make_unique<Checker>(registry_, services_, GuardedMemory::Guards::kCanariesOnly);
  } else {
    v1::HelperJob job = JobFor(std::array{&kernel});
    for (const Case& test : cases) job.add_cases(Format(test, registry_.dtypes()));
    KW_TRY(Submit(job.SerializeAsString()));
  }
  std::vector<Outcome> outcomes;
  for (const Case& test : cases) {
    outcomes.push_back(in_process() ? checker_->Run(kernel, test)
                                    : KW_TRY(Receive(Effort(test.call))));
    if (in_process() && services_.cancelled()) return Cancelled();
    if (outcomes.back().failed()) break;
  }
  return outcomes;
}

Result<std::vector<Outcome>> Examiner::Time(std::span<const Kernel* const> kernels,
                                            const Call& call, double seconds,
                                            std::span<const Kernel* const> steps) {
  if (kernels.empty()) return std::vector<Outcome>();
  KW_TRY(Start());
  if (in_process()) return TimeKernels(kernels, call, seconds, services_, steps);
  v1::HelperJob job = JobFor(kernels);
  job.set_timed_call(FormatCall(call, registry_.dtypes()));
  job.set_seconds(seconds);
  for (const Kernel* step : steps) {
    job.add_step_ops(step->claim->op->name);
    job.add_step_kernels(step->Revision());
  }
  KW_TRY(Submit(job.SerializeAsString()));
  std::vector<Outcome> outcomes;
  while (outcomes.size() < kernels.size()) {
    outcomes.push_back(KW_TRY(Receive(Effort(call))));
    if (!outcomes.back().failed()) continue;
    Stop();
    return Fail(KW_FAILED, "a kernel {}", outcomes.back().detail);
  }
  return outcomes;
}

}  // namespace keyway::host
