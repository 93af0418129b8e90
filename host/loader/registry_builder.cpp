// Opens a registry: takes each library through its checks, and registers it whole or not at all.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "core/hash.h"
#include "core/text.h"
#include "loader/cpu.h"
#include "loader/discovery.h"
#include "loader/library.h"
#include "loader/pack_reader.h"
#include "loader/reason.h"
#include "loader/registry.h"
#include "loader/trial.h"

extern "C" const kw_provider* keyway_reference_entry(uint16_t, uint16_t);

namespace keyway::host {
namespace {

bool HasUnknowns(const Pack& pack) {
  return std::ranges::count(pack.findings, Finding::Kind::kUnknown, &Finding::kind) > 0;
}

std::string FloatModeWarning(const Provider& provider) {
  return fmt::format(
      "{}: changes the floating-point mode when it loads (as flush-to-zero does), which Keyway "
      "undoes; link it without -Ofast and -ffast-math",
      provider.path.string());
}

// Whether another of the pack's kernels serves all the same keys on this CPU.
bool HasStandIn(const Claim& claim, const Pack& pack) {
  return std::ranges::any_of(pack.claims, [&](const Claim& other) {
    const auto covered = [&](const Claim::Link& link) {
      return std::ranges::count(other.links, link.dtypes, &Claim::Link::dtypes) > 0;
    };
    return other.op == claim.op && Cpu::This().Require(other.cpu_features) &&
           std::ranges::all_of(claim.links, covered);
  });
}

// Lists the kernels that can run on this CPU, and warns of those that will be missed.
void ListKernels(Provider& provider) {
  const auto warn = [&](std::string_view where, std::string_view why) {
    provider.warnings.push_back(
        fmt::format("{}: {} is skipped: {}", provider.path.string(), where, why));
  };
  for (const Finding& finding : provider.pack.findings) {
    if (finding.kind == Finding::Kind::kUnknown) warn(finding.where, finding.message);
  }
  for (const Claim& claim : provider.pack.claims) {
    if (const Status supported = Cpu::This().Require(claim.cpu_features); !supported) {
      if (ReasonOf(supported.error()) == Reason::kUnsupportedCpu &&
          HasStandIn(claim, provider.pack))
        continue;
      warn(fmt::format("{} ({})", claim.where, claim.op->name), "it " + supported.error().message);
      continue;
    }
    for (const Claim::Link& link : claim.links)
      provider.kernels.push_back({&provider, &claim, &link});
  }
}

bool RanksBefore(const Kernel* a, const Kernel* b) {
  if (a->provider->is_reference() != b->provider->is_reference())
    return b->provider->is_reference();
  if (a->claim->priority != b->claim->priority) return a->claim->priority > b->claim->priority;
  return std::tie(a->provider->name, a->entry_point()) <
         std::tie(b->provider->name, b->entry_point());
}

}  // namespace

class Registry::Builder {
 public:
  enum class Trials : bool { kNone, kHeld };

  Builder(const Settings& settings, const Services& services, Trials trials)
      : settings_(settings), services_(services), trials_(trials) {
    registry_->cache_ = std::make_unique<Cache>(trials == Trials::kHeld ? settings : Settings{});
    registry_->catalogue_ = BundledCatalogue();
  }

  Result<std::unique_ptr<Registry>> Build(std::span<const FoundLibrary> libraries) {
    auto reference = std::make_unique<Provider>();
    KW_TRY(AddReference(*reference));

    auto& providers = registry_->providers_;
    for (const FoundLibrary& library : libraries) {
      providers.push_back(
          std::make_unique<Provider>(Provider{.name = library.path.stem(), .path = library.path}));
      KW_TRY(Settle(*providers.back(), library));
    }
    // What was unknown to these may have been defined by a later pack.
    last_round_ = true;
    for (const auto& [provider, library] : postponed_) KW_TRY(Settle(*provider, *library));
    providers.push_back(std::move(reference));
    if (trials_ == Trials::kHeld) WarnOfUnusedOptions();

    for (const auto& provider : providers) {
      provider->host_devices = &registry_->devices_;
      for (const Kernel& kernel : provider->kernels) {
        registry_->kernels_[kernel.claim->op].push_back(&kernel);
      }
    }
    for (auto& [op, kernels] : registry_->kernels_) std::ranges::stable_sort(kernels, RanksBefore);
    registry_->recipes_.RunOn(providers);
    return std::move(registry_);
  }

 private:
  Status AddReference(Provider& provider) {
    const kw_bytes& bytes = *keyway_reference_entry(KW_ABI_MAJOR, KW_ABI_MINOR)->contracts;
    const std::string_view contracts(static_cast<const char*>(bytes.data), bytes.size);
    provider.pack = KW_TRY(Lower(contracts, registry_->catalogue_, {.check_workloads = false}));
    provider.name = provider.pack.name;
    // Its code is linked into several programs, which must agree. Its contracts hold its version.
    provider.binary_hash = Hash({contracts});
    provider.context_hash = Cpu::This().Identity();
    provider.library = std::make_shared<Library>([contracts, &services = services_] {
      return Instance::Create(keyway_reference_entry, contracts, {}, services);
    });
    ListKernels(provider);
    owners_[provider.name] = owners_[std::string(Provider::kRecipe)] = "the built-in provider";
    return {};
  }

  // Gives the provider its status. Fails only for what is no fault of the library's.
  Status Settle(Provider& provider, const FoundLibrary& library) {
    Catalogue extended = registry_->catalogue_;
    const Result<bool> admitted = Admit(provider, library, extended);
    if (admitted && !*admitted) {
      postponed_.emplace_back(&provider, &library);
      return {};
    }
    if (!admitted) {
      const Error& error = admitted.error();
      if (error.code == KW_CANCELLED || error.code == KW_INVALID_ARGUMENT) return error;
      const Reason reason = ReasonOf(error);
      provider.status = Skips(reason) ? Provider::Status::kSkipped : Provider::Status::kRejected;
      provider.reason_type = Name(reason);
      provider.reason = Published(error, provider.path.string()).message;
      provider.kernels.clear();
      provider.pack.claims.clear();
      // Its own ops and types mean the same on a machine where its kernels cannot run.
      const bool sound = reason == Reason::kUnsupportedCpu || reason == Reason::kUnavailable;
      if (!sound) provider.pack.ops.clear();
      if (!sound) provider.pack.block_types.clear();
      if (provider.pack.ops.empty() && provider.pack.block_types.empty()) return {};
    }
    registry_->catalogue_ = std::move(extended);
    owners_[provider.name] = provider.path;
    return {};
  }

  // False if it must wait for the last round.
  Result<bool> Admit(Provider& provider, const FoundLibrary& library, Catalogue& catalogue) {
    KW_TRY(CheckLocation(library));
    const LibraryFile file = KW_TRY(LibraryFile::Open(library.path));
    provider.pack = KW_TRY(LowerNote(file, catalogue));
    if (!provider.pack.name.empty()) provider.name = provider.pack.name;
    if (const auto owner = owners_.find(provider.pack.name); owner != owners_.end()) {
      return Refuse(
          Reason::kShadowed,
          "is shadowed by {}, which was found first and is also named \"{}\"; remove one, "
          "or change the order of the directories",
          owner->second, provider.name);
    }
    // A namesake of one that waits must wait too, so that the first found still wins.
    if (!last_round_ && (HasUnknowns(provider.pack) || waiting_.contains(provider.name))) {
      waiting_.insert(provider.name);
      return false;
    }
    KW_TRY(CheckPack(provider.pack));
    KW_TRY(Cpu::This().Require(provider.pack.cpu_features));
    ListKernels(provider);
    if (const auto unique = file.elf.UniqueSymbols(); !unique.empty()) {
      provider.warnings.push_back(fmt::format(
          "{}: exports {} unique C++ symbol(s), such as {}, which it would share with any other "
          "pack that has them; build it with keyway_add_provider(), or with -fno-gnu-unique",
          provider.path.string(), unique.size(), unique.front()));
    }
    KW_TRY(Connect(provider, file));
    return true;
  }

  // Tries the library's code, and arranges for it to be loaded when it is first needed.
  Status Connect(Provider& provider, const LibraryFile& file) {
    const Cache& cache = *registry_->cache_;
    provider.binary_hash = file.ContentHash(trials_ == Trials::kHeld ? &cache : nullptr);
    const TrialSubject subject{file, provider.binary_hash, OptionsFor(provider),
                               provider.pack.environment, DeviceKindsOf(provider.pack)};
    std::optional<Trial> trial;
    if (trials_ == Trials::kHeld) trial = KW_TRY(TryLoading(subject, settings_, services_, cache));
    provider.context_hash = Hash({subject.Context(), trial ? trial->dependencies : ""});
    if (trial) {
      KW_TRY(CheckEntryPoints(provider.kernels,
                              {trial->entry_points.begin(), trial->entry_points.end()}));
      provider.variant = trial->variant;
      provider.devices = std::move(trial->devices);
      if (trial->changes_float_mode) provider.warnings.push_back(FloatModeWarning(provider));
      registry_->trial_records_.emplace_back(trial->record_name, std::move(trial->record));
    }
    provider.library = std::make_shared<Library>([&provider, &cache, &services = services_,
                                                  stamp = file.stamp, options = subject.options,
                                                  record = trial ? trial->record_name : ""] {
      auto instance = LoadForUse(provider, stamp, options, !record.empty(), services);
      // The trial promised otherwise, so the next host holds a new one.
      if (!instance && !record.empty()) cache.Remove(record);
      return instance;
    });
    return {};
  }

  static Result<std::unique_ptr<Instance>> LoadForUse(const Provider& provider,
                                                      std::string_view stamp,
                                                      const std::vector<std::string>& options,
                                                      bool tried, const Services& services) {
    const LibraryFile file = KW_TRY(Reopen(provider.path, provider.binary_hash, stamp));
    auto instance = KW_TRY(Instance::Load(file, options, services));
    if (tried && instance->variant() != provider.variant) {
      return Refuse(
          Reason::kReplaced,
          "chose the variant \"{}\" here, but \"{}\" on trial; start the program again, and "
          "list the variables that steer it under `environment` in its contracts",
          instance->variant(), provider.variant);
    }
    const std::vector<DeviceInfo> devices =
        KW_TRY(DescribeDevices(*instance, DeviceKindsOf(provider.pack)));
    if (provider.devices &&
        !std::ranges::equal(devices, *provider.devices, {}, &DeviceInfo::name, &DeviceInfo::name)) {
      return Refuse(Reason::kReplaced,
                    "finds other devices here than it did on trial; start the program again");
    }
    std::unordered_set<std::string_view> names;
    for (const auto& kernel : instance->kernels()) names.insert(kernel.first);
    KW_TRY(CheckEntryPoints(provider.kernels, names));
    if (instance->changed_float_mode()) {
      services.abi()->log(services.abi(), KW_LOG_WARNING, FloatModeWarning(provider).c_str());
    }
    return instance;
  }

  std::vector<std::string> OptionsFor(const Provider& provider) const {
    const std::string prefix = provider.name + '.';
    std::vector<std::string> options;
    for (const std::string& option : settings_.provider_options) {
      if (option.starts_with(prefix)) options.push_back(option.substr(prefix.size()));
    }
    return options;
  }

  void WarnOfUnusedOptions() const {
    for (const std::string& option : settings_.provider_options) {
      const auto provider = registry_->FindProvider(option.substr(0, option.find('.')));
      if (provider) continue;
      settings_.Log(KW_LOG_WARNING,
                    fmt::format("the option {} is unused: {}", option, provider.error().message));
    }
  }

  const Settings& settings_;
  const Services& services_;
  const Trials trials_;
  std::unique_ptr<Registry> registry_ = std::make_unique<Registry>();
  // The file that has taken each provider name.
  std::map<std::string, std::string> owners_;
  std::vector<std::pair<Provider*, const FoundLibrary*>> postponed_;
  std::set<std::string> waiting_;
  bool last_round_ = false;
};

Result<std::unique_ptr<Registry>> Registry::Open(const Settings& settings,
                                                 const Services& services) {
  return Builder(settings, services, Builder::Trials::kHeld).Build(Discover(settings));
}

Result<std::unique_ptr<Registry>> Registry::OpenOnly(std::span<const fs::path> libraries,
                                                     const Settings& settings,
                                                     const Services& services) {
  std::vector<FoundLibrary> found;
  for (const fs::path& library : libraries) {
    std::error_code ignored;
    found.push_back({fs::absolute(library, ignored), true});
  }
  return Builder(settings, services, Builder::Trials::kNone).Build(found);
}

}  // namespace keyway::host
