#include "evidence/store.h"

#include <unistd.h>

#include <chrono>
#include <cmath>
#include <unordered_map>

#include "contract/call_text.h"
#include "core/hash.h"
#include "evidence/shape_class.h"
#include "keyway/evidence.pb.h"

namespace keyway::host {
namespace {

using Proto = v1::EvidenceRecord;

// Raise it when the cases or the bounds change enough that old verdicts should not stand.
constexpr uint32_t kFormat = 1;

static_assert(static_cast<int>(State::kVerified) == Proto::Verdict::VERIFIED &&
              static_cast<int>(State::kFailed) == Proto::Verdict::FAILED);

// Unlike that of any other run on this machine.
uint64_t NewRun() {
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return std::stoull(Hash({std::to_string(now), std::to_string(gettid())}), nullptr, 16);
}

Timing TimingOf(const Proto::Timing& stored) {
  return {stored.seconds(), stored.call(), stored.tuned(), stored.kernel_seconds()};
}

}  // namespace

struct Store::Record {
  struct Timed {
    Proto::Timing stored;
    ShapeClass shape;
  };

  void Add(const Proto::Verdict& verdict) {
    Proto::Verdict& known = verdicts[verdict.kernel()];
    if (verdict.full() || !known.full()) known = verdict;
  }

  void Add(const Proto::Timing& timing) {
    const ShapeClass shape{timing.layouts(), {timing.lengths().begin(), timing.lengths().end()}};
    std::vector<Timed>& known = timings[timing.kernel()];
    // Tuning replaces all older timings of a call. The gate does not, as it times one pair only.
    std::erase_if(known, [&](const Timed& old) {
      return old.stored.run() == timing.run() ||
             (timing.tuned() && old.stored.call() == timing.call() &&
              old.stored.threads() == timing.threads());
    });
    known.push_back({timing, shape});
  }

  void Add(const Proto& record) {
    for (const auto& verdict : record.verdict()) Add(verdict);
    for (const auto& timing : record.timing()) Add(timing);
  }

  std::string Serialize() const {
    Proto record;
    record.set_format(kFormat);
    for (const auto& [kernel, verdict] : verdicts) *record.add_verdict() = verdict;
    for (const auto& [kernel, known] : timings) {
      for (const Timed& timed : known) *record.add_timing() = timed.stored;
    }
    return record.SerializeAsString();
  }

  std::string name;
  std::map<std::string, Proto::Verdict> verdicts;
  std::map<std::string, std::vector<Timed>> timings;
  // What has been added since the last Flush().
  Proto unsaved;
};

Store::Store(const Registry& registry, int threads) : registry_(registry), threads_(threads) {}

Store::~Store() = default;

std::string Store::IdOf(const Kernel& kernel) const {
  std::string judged_by = registry_.reference().binary_hash;
  if (kernel.claim->device != KW_DEVICE_CPU) {
    for (const DeviceInfo& model : registry_.devices().Models(kernel.claim->device))
      judged_by += '\n' + model.name;
  }
  return Hash({kernel.Revision(), judged_by});
}

Store::Record& Store::RecordOf(const Kernel& kernel) {
  const Provider& provider = *kernel.provider;
  std::unique_ptr<Record>& record = records_[{&provider, kernel.claim->op}];
  if (!record) {
    record = std::make_unique<Record>();
    record->name =
        "evidence/" + Hash({provider.binary_hash, provider.context_hash, provider.variant,
                            kernel.claim->op->name, std::to_string(kFormat)});
    Reload(*record);
  }
  return *record;
}

void Store::Reload(Record& record) const {
  Proto stored;
  const std::optional<std::string> bytes = registry_.cache().Read(record.name);
  if (!bytes || !stored.ParseFromString(*bytes) || stored.format() != kFormat) return;
  record.Add(stored);
  record.Add(record.unsaved);
}

std::optional<Verdict> Store::Find(const Kernel& kernel) {
  const std::lock_guard lock(mutex_);
  const auto& verdicts = RecordOf(kernel).verdicts;
  const auto found = verdicts.empty() ? verdicts.end() : verdicts.find(IdOf(kernel));
  if (found == verdicts.end()) return std::nullopt;
  return Verdict{static_cast<State>(found->second.state()), found->second.reason()};
}

void Store::Put(const Kernel& kernel, const Verdict& verdict, Depth depth) {
  const std::lock_guard lock(mutex_);
  Record& record = RecordOf(kernel);
  Proto::Verdict& stored = *record.unsaved.add_verdict();
  stored.set_kernel(IdOf(kernel));
  stored.set_state(static_cast<Proto::Verdict::State>(verdict.state));
  stored.set_reason(verdict.reason);
  stored.set_full(depth == Depth::kFull);
  record.Add(stored);
}

std::optional<Store::Comparison> Store::Nearest(const Kernel& a, const Kernel& b,
                                                const Call& call) {
  const std::lock_guard lock(mutex_);
  std::unordered_map<uint64_t, const Proto::Timing*> runs_of_b;
  for (const Record::Timed& timed : RecordOf(b).timings[IdOf(b)]) {
    runs_of_b[timed.stored.run()] = &timed.stored;
  }
  const ShapeClass shape = ShapeClass::Of(call);
  const auto order = [](bool tuned, double distance) {
    return std::pair(!tuned || distance > kReach, distance);
  };
  std::optional<Comparison> best;
  for (const auto& [stored, its_shape] : RecordOf(a).timings[IdOf(a)]) {
    const auto rival = runs_of_b.find(stored.run());
    if (rival == runs_of_b.end() || stored.threads() != static_cast<uint32_t>(threads_)) continue;
    const double distance = shape.DistanceTo(its_shape);
    if (!std::isfinite(distance)) continue;
    if (best && order(best->a.tuned, best->distance) < order(stored.tuned(), distance)) continue;
    best = {TimingOf(stored), TimingOf(*rival->second), distance};
  }
  return best;
}

void Store::Put(std::span<const Kernel* const> kernels, std::span<const Outcome> outcomes,
                const Call& call, bool tuned) {
  const ShapeClass shape = ShapeClass::Of(call);
  Proto::Timing timing;
  timing.set_threads(threads_);
  timing.set_call(FormatCall(call, registry_.dtypes()));
  timing.set_layouts(shape.layouts);
  timing.mutable_lengths()->Add(shape.lengths.begin(), shape.lengths.end());
  timing.set_run(NewRun());
  timing.set_tuned(tuned);

  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (outcomes[i].kind != Outcome::Kind::kPassed) continue;
    timing.set_kernel(IdOf(*kernels[i]));
    timing.set_seconds(outcomes[i].seconds);
    timing.set_kernel_seconds(outcomes[i].kernel_seconds);
    Record& record = RecordOf(*kernels[i]);
    *record.unsaved.add_timing() = timing;
    record.Add(timing);
  }
}

void Store::Refresh(const Kernel& kernel) {
  const std::lock_guard lock(mutex_);
  Reload(RecordOf(kernel));
}

void Store::Flush() {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, record] : records_) {
    if (record->unsaved.verdict().empty() && record->unsaved.timing().empty()) continue;
    // The last writer wins, so what others wrote is taken in as late as it can be.
    Reload(*record);
    registry_.cache().Write(record->name, record->Serialize());
    record->unsaved.Clear();
  }
}

Status Store::Export(const fs::path& folder) {
  const std::lock_guard lock(mutex_);
  for (const auto& provider : registry_.providers()) {
    for (const Kernel& kernel : provider->kernels) RecordOf(kernel);
  }
  for (const auto& [key, record] : records_) {
    if (!record->verdicts.empty())
      KW_TRY(Cache::WriteTo(folder, record->name, record->Serialize()));
  }
  return registry_.ExportTrials(folder);
}

}  // namespace keyway::host
