#include "loader/trial.h"

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>

#include "core/hash.h"
#include "core/text.h"
#include "keyway/trial.pb.h"
#include "loader/cpu.h"
#include "loader/devices.h"
#include "loader/library.h"
#include "loader/reason.h"

namespace keyway::host {
namespace {

constexpr uint32_t kFormat = 1;
constexpr const char* kTimeoutVariable = "KEYWAY_LOAD_TIMEOUT";
constexpr std::string_view kSeparator("\0", 1);

// One that other code reads for itself, even where the host ignores the environment.
std::string Variable(const std::string& name) {
  const char* const value = std::getenv(name.c_str());
  return value == nullptr ? name : name + '=' + value;
}

// A card or its driver is seldom changed without a restart, and a cache may serve many machines.
std::string BootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

// ---- Where the library's code runs ----

Status Load(const v1::TrialRequest& request, const Services& services, v1::TrialRecord& record) {
  for (const std::string& runtime : request.openmp_runtimes()) StartOpenMpRuntime(runtime);
  const LibraryFile library = KW_TRY(Reopen(request.path(), request.binary_hash()));
  const auto instance = KW_TRY(
      Instance::Load(library, {request.options().begin(), request.options().end()}, services));
  record.set_variant(instance->variant());
  record.set_changes_float_mode(instance->changed_float_mode());
  for (const auto& kernel : instance->kernels()) record.add_entry_points(std::string(kernel.first));
  const std::vector<int32_t> kinds(request.device_kinds().begin(), request.device_kinds().end());
  for (const DeviceInfo& info : KW_TRY(DescribeDevices(*instance, kinds))) {
    v1::TrialRecord::Device& device = *record.add_devices();
    device.set_kind(info.id.kind);
    device.set_index(info.id.index);
    device.set_name(info.name);
    device.set_memory(info.memory);
    record.set_boot(BootId());
  }

  const std::string folder = library.path.parent_path() / "";
  for (const LibraryFile& linked : LinkedLibraries(library)) {
    const std::string& path = linked.path;
    v1::TrialRecord::Dependency& dependency = *record.add_dependencies();
    dependency.set_path(path.starts_with(folder) ? "./" + path.substr(folder.size()) : path);
    dependency.set_identity(linked.Identity(nullptr));
    if (request.openmp_runtimes_size() > 0 && IsOpenMpRuntime(path)) StartOpenMpRuntime(path);
  }
  return {};
}

v1::TrialRecord Failed(const Error& error) {
  // Whoever installs what was missing tries again at once, and a device may appear at any time.
  const Reason reason = ReasonOf(error);
  const bool lasting =
      reason == Reason::kCrashed || reason == Reason::kTimedOut || reason == Reason::kOpenMpClash;
  constexpr int64_t kHour = 3600, kMinute = 60;
  const int64_t lifetime = lasting ? kHour : reason == Reason::kUnavailable ? kMinute : 0;
  v1::TrialRecord record;
  record.set_reason_type(std::string(Name(reason)));
  record.set_reason(error.message);
  if (lifetime > 0) record.set_expires_unix_seconds(std::time(nullptr) + lifetime);
  return record;
}

v1::TrialRecord Hold(const v1::TrialRequest& request, const Services& services) {
  v1::TrialRecord record;
  const Status loaded = Load(request, services, record);
  return loaded ? record : Failed(loaded.error());
}

// ---- The host's side ----

Result<HelperProcess::Duration> Timeout(const Settings& settings) {
  constexpr double kDefault = 10, kLongest = 86400;
  const std::string text = settings.Environment(kTimeoutVariable);
  const double seconds = text.empty() ? kDefault : ParseNumber<double>(text).value_or(0);
  if (seconds > 0 && seconds <= kLongest) {
    return std::chrono::ceil<HelperProcess::Duration>(std::chrono::duration<double>(seconds));
  }
  return Fail(KW_INVALID_ARGUMENT,
              "KEYWAY_LOAD_TIMEOUT={} is not a time-out; give seconds, above 0 and up to {}", text,
              kLongest);
}

// Why the helper ended in the middle of a trial.
Error Blame(const Error& end, std::string_view output) {
  if (end.code == KW_LIMIT) {
    return Refuse(Reason::kTimedOut,
                  "timed out on loading: it {}; remove it, or raise KEYWAY_LOAD_TIMEOUT if it is "
                  "only slow",
                  end.message);
  }
  // LLVM's and Intel's runtimes abort with "OMP: Error #15: Initializing A, but found B already
  // initialized."
  if (const size_t start = output.find("OMP: Error #15"); start != output.npos) {
    return Refuse(
        Reason::kOpenMpClash,
        "brings an OpenMP runtime that refuses to run beside another (\"{}\"); rebuild it "
        "against the application's runtime, or on the host's parallel_for",
        output.substr(start, output.find('\n', start) - start));
  }
  return Refuse(Reason::kCrashed, "on loading, it {}; remove it, or ask its author for a fix",
                end.message);
}

class Trials {
 public:
  Trials(const TrialSubject& subject, const Settings& settings, const Services& services,
         const Cache& cache)
      : subject_(subject), settings_(settings), services_(services), cache_(cache) {}

  Result<std::optional<Trial>> Run() const {
    const auto record = KW_TRY(Obtain({}));
    if (!record) return std::optional<Trial>();
    // A runtime that refuses aborts its process, so the helper meets it first.
    if (const auto others = OtherOpenMpRuntimes(*record);
        !others.empty() && settings_.helper == HelperMode::kSpawn) {
      KW_TRY(Obtain(others));
    }
    const auto identities = Collect(record->dependencies(), &v1::TrialRecord::Dependency::identity);
    std::vector<DeviceInfo> devices;
    for (const v1::TrialRecord::Device& device : record->devices())
      devices.push_back({{device.kind(), device.index()}, device.name(), device.memory()});
    return std::optional(Trial{record->variant(),
                               {record->entry_points().begin(), record->entry_points().end()},
                               Hash({Join(identities)}),
                               record->changes_float_mode(),
                               RecordName({}),
                               record->SerializeAsString(),
                               std::move(devices)});
  }

 private:
  using Runtimes = std::vector<std::string>;

  fs::path PathOf(const v1::TrialRecord::Dependency& dependency) const {
    return subject_.library.path.parent_path() / dependency.path();
  }

  // The application's, if the library links one that is not among them.
  Runtimes OtherOpenMpRuntimes(const v1::TrialRecord& record) const {
    for (const auto& dependency : record.dependencies()) {
      if (!IsOpenMpRuntime(dependency.path())) continue;
      Runtimes loaded = LoadedOpenMpRuntimes();
      if (std::ranges::count(loaded, PathOf(dependency).lexically_normal().native()) == 0)
        return loaded;
    }
    return {};
  }

  std::string RecordName(const Runtimes& runtimes) const {
    // The pack's entry is told the host's version, and may answer each differently.
    return "trials/" + Hash({subject_.binary_hash, subject_.Context(), Join(runtimes, kSeparator),
                             fmt::format("{}.{}", KW_ABI_MAJOR, KW_ABI_MINOR)});
  }

  // It is not in the record's name, so that exported records are found wherever they are shipped.
  static std::string SearchPath() { return Variable("LD_LIBRARY_PATH"); }

  bool Holds(const v1::TrialRecord& record) const {
    if (record.format() != kFormat) return false;
    if (settings_.helper != HelperMode::kNever && record.search_path() != SearchPath())
      return false;
    if (settings_.helper != HelperMode::kNever && record.has_boot() && record.boot() != BootId())
      return false;
    if (record.reason_type() == Name(Reason::kTimedOut) &&
        record.timeout() != settings_.Environment(kTimeoutVariable)) {
      return false;
    }
    if (record.has_reason_type()) return std::time(nullptr) < record.expires_unix_seconds();
    return std::ranges::all_of(record.dependencies(), [&](const auto& dependency) {
      const auto file = LibraryFile::Open(PathOf(dependency));
      return file && file->Identity(&cache_) == dependency.identity();
    });
  }

  Result<std::optional<v1::TrialRecord>> Obtain(const Runtimes& runtimes) const {
    const std::string name = RecordName(runtimes);
    v1::TrialRecord record;
    if (!record.ParseFromString(cache_.Read(name).value_or("")) || !Holds(record)) {
      if (settings_.helper == HelperMode::kNever) return std::optional<v1::TrialRecord>();
      v1::TrialRequest request;
      request.set_path(subject_.library.path);
      request.set_binary_hash(subject_.binary_hash);
      request.mutable_options()->Assign(subject_.options.begin(), subject_.options.end());
      request.set_threads(services_.threads());
      request.mutable_openmp_runtimes()->Assign(runtimes.begin(), runtimes.end());
      request.mutable_device_kinds()->Assign(subject_.device_kinds.begin(),
                                             subject_.device_kinds.end());
      record = settings_.helper == HelperMode::kInProcess ? Hold(request, services_)
                                                          : KW_TRY(AskHelper(request));
      record.set_format(kFormat);
      record.set_search_path(SearchPath());
      record.set_timeout(settings_.Environment(kTimeoutVariable));
      if (!record.has_reason_type() || record.has_expires_unix_seconds()) {
        cache_.Write(name, record.SerializeAsString());
      }
    }
    if (record.has_reason_type())
      return Refuse(FindReason(record.reason_type()), "{}", record.reason());
    return std::optional(std::move(record));
  }

  Result<v1::TrialRecord> AskHelper(const v1::TrialRequest& request) const {
    const HelperProcess::Duration timeout = KW_TRY(Timeout(settings_));
    const auto spawned = HelperProcess::Spawn(kTrialMode, [&] { return services_.cancelled(); });
    if (!spawned) return Refuse(Reason::kNoHelper, "was not tried: {}", spawned.error().message);
    HelperProcess& helper = **spawned;
    // Its greeting tells a helper that cannot start from a library that kills it.
    Result<std::string> answer =
        helper.Receive(std::max<HelperProcess::Duration>(timeout, std::chrono::seconds(30)));
    if (!answer && answer.error().code != KW_CANCELLED) {
      return Refuse(Reason::kNoHelper, "was not tried: keyway-helper {}; reinstall Keyway",
                    answer.error().message);
    }
    if (answer) {
      const Status sent = helper.Send(request.SerializeAsString());
      answer = sent ? helper.Receive(timeout) : sent.error();
    }
    if (!answer && answer.error().code == KW_CANCELLED) return answer.error().In(request.path());
    if (!answer) return Failed(Blame(answer.error(), helper.output()));
    v1::TrialRecord record;
    if (record.ParseFromString(*answer)) return record;
    return Failed(Blame({KW_FAILED, "garbled the helper's answer"}, {}));
  }

  const TrialSubject& subject_;
  const Settings& settings_;
  const Services& services_;
  const Cache& cache_;
};

}  // namespace

std::string TrialSubject::Context() const {
  return Hash({Cpu::This().Identity(), Join(options, kSeparator),
               Join(Collect(environment, Variable), kSeparator)});
}

Result<std::optional<Trial>> TryLoading(const TrialSubject& subject, const Settings& settings,
                                        const Services& services, const Cache& cache) {
  return Trials(subject, settings, services, cache).Run();
}

void ServeTrial(const HostChannel& host) {
  host.Send({});
  v1::TrialRequest request;
  if (const auto message = host.Receive(); message && request.ParseFromString(*message)) {
    const Services services(Settings{.threads = request.threads()});
    host.Send(Hold(request, services).SerializeAsString());
  }
}

}  // namespace keyway::host
