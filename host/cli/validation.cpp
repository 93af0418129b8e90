#include "cli/validation.h"

#include <algorithm>
#include <set>

#include "cli/globals.h"
#include "cli/output.h"
#include "core/text.h"
#include "loader/cpu.h"
#include "loader/pack_reader.h"
#include "loader/reason.h"
#include "text/contract_sets.h"

namespace keyway::cli {
namespace {

namespace fs = host::fs;
using host::Finding;
using host::Level;

// The loader would refuse these. They are warnings, since a later host may know them.
std::vector<Finding> UnknownFeatures(const host::Pack& pack) {
  std::vector<Finding> findings;
  const auto warn = [&](const std::string& where, const Status& status) {
    if (status || ReasonOf(status.error()) != host::Reason::kUnknownFeature) return;
    findings.push_back(
        {Level::kSchema, Finding::Kind::kWarning, where, "it " + status.error().message});
  };
  warn("provider.host_features", CheckHostFeatures(pack));
  warn("provider.cpu_features", host::Cpu::This().Require(pack.cpu_features));
  for (const host::Claim& claim : pack.claims)
    warn(claim.where + ".cpu_features", host::Cpu::This().Require(claim.cpu_features));
  return findings;
}

class Validator {
 public:
  Validator(const std::vector<std::string>& check_ops, host::Settings settings)
      : options_{.check_ops = check_ops}, settings_(std::move(settings)) {}

  Result<Validation> Validate(const std::vector<std::string>& words) && {
    std::vector<fs::path> texts;
    for (const std::string& word : words) {
      const fs::path path = KW_TRY(Locate(word));
      if (IsLibraryPath(path)) {
        KW_TRY(CheckProvider(path));
      } else {
        texts.push_back(path);
      }
    }
    CheckTexts(texts);
    // An op with errors is not in any catalogue, and those say more than this would.
    for (const std::string& op : options_.check_ops) {
      if (ops_.contains(op) || HasErrors(0)) continue;
      return host::Fail(KW_NOT_FOUND, "--check-op: these contracts have no op \"{}\"{}", op,
                        host::DidYouMean(op, host::Collect(ops_, std::identity())));
    }
    return std::move(validation_);
  }

 private:
  // A bare word that is no file may be a provider's name.
  Result<fs::path> Locate(const std::string& word) const {
    std::error_code ignored;
    if (fs::exists(word, ignored) || word.find_first_of("./") != std::string::npos) {
      return fs::path(word);
    }
    const auto dispatcher = KW_TRY(host::Dispatcher::Open({settings_}));
    for (const auto& provider : dispatcher->registry().providers()) {
      if (provider->name != word) continue;
      if (!provider->is_reference()) return provider->path;
      return host::Fail(KW_INVALID_ARGUMENT,
                        "{} is built in, and was checked when Keyway was built; name its folder of "
                        "contracts to check those",
                        word);
    }
    return fs::path(word);
  }

  void CheckTexts(std::span<const fs::path> paths) {
    const host::ContractSets sets = host::SortIntoSets(paths);
    host::Catalogue catalogue = bundled_;
    CheckSet(sets.catalogue, catalogue);
    // Where a restated op has errors, its kernels are judged by the bundled one.
    catalogue.ops.insert(bundled_.ops.begin(), bundled_.ops.end());
    for (const std::vector<fs::path>& pack : sets.packs) {
      host::Catalogue extended = catalogue;
      CheckSet(pack, extended);
    }
  }

  void CheckSet(std::span<const fs::path> files, host::Catalogue& catalogue) {
    const host::ContractFiles contracts(files);
    host::ContractFiles::Checked checked = contracts.Check(catalogue, options_);
    for (const Finding& finding : UnknownFeatures(checked.pack))
      checked.findings.push_back(contracts.Locate(finding));
    std::ranges::stable_sort(checked.findings, {}, [](const host::LocatedFinding& located) {
      return std::tie(located.file, located.line);
    });
    std::ranges::copy(checked.findings, std::back_inserter(validation_.findings));
    validation_.files += files.size();
    Record(checked.pack);
  }

  Status CheckProvider(const fs::path& path) {
    ++validation_.files;
    host::Catalogue catalogue = bundled_;
    const Result<host::LibraryFile> file = host::LibraryFile::Open(path);
    const Result<host::Pack> pack = file ? LowerNote(*file, catalogue, options_) : file.error();
    if (!pack) {
      Report(path, {Level::kSchema, Finding::Kind::kError, "", pack.error().message});
      return {};
    }
    const size_t before = validation_.findings.size();
    for (Finding finding : pack->findings) {
      // Bytes have no lines, so the field stands in for one.
      finding.message += fmt::format(" (at {})", finding.where);
      Report(path, std::move(finding));
    }
    Record(*pack);
    return HasErrors(before) ? Status() : CheckLoading(path);
  }

  Status CheckLoading(const fs::path& path) {
    host::HostOptions options{settings_};
    options.settings.plugin_dirs.insert(options.settings.plugin_dirs.begin(), path);
    const auto dispatcher = KW_TRY(host::Dispatcher::Open(std::move(options)));
    const host::Provider& provider = *dispatcher->registry().providers().front();
    const auto warn = [&](std::string message) {
      Report(path, {Level::kSignature, Finding::Kind::kWarning, "kernel", std::move(message)});
    };
    if (provider.status == host::Provider::Status::kRejected) {
      const bool unlinked = provider.reason_type == Name(host::Reason::kUnknownEntryPoint);
      Report(path, {Level::kSignature, Finding::Kind::kError, unlinked ? "kernel" : "",
                    WithoutFile(provider.reason, provider.path)});
    } else if (provider.status == host::Provider::Status::kSkipped) {
      warn("its entry points are not checked, as it " +
           WithoutFile(provider.reason, provider.path));
    } else if (dispatcher->settings().helper == host::HelperMode::kNever) {
      warn("its entry points are not checked afresh, as the helper mode is never");
    }
    for (const std::string& warning : provider.warnings) warn(WithoutFile(warning, provider.path));
    return {};
  }

  static std::string WithoutFile(const std::string& message, const fs::path& path) {
    const std::string prefix = path.string() + ": ";
    return message.substr(message.starts_with(prefix) ? prefix.size() : 0);
  }

  void Report(const fs::path& path, Finding finding) {
    finding.message = WithoutFile(finding.message, path);
    validation_.findings.push_back({std::move(finding), path.string()});
  }

  bool HasErrors(size_t from) const {
    return !std::ranges::all_of(std::span(validation_.findings).subspan(from),
                                &host::LocatedFinding::is_warning);
  }

  void Record(const host::Pack& pack) {
    for (const host::Op* op : pack.ops) {
      ops_.insert(op->name);
      const bool deep = op->implemented || std::ranges::count(options_.check_ops, op->name) > 0;
      validation_.passed.push_back(
          fmt::format("ok: op {}{}", op->name, deep ? "" : " (spec-only, so the schema alone)"));
    }
    for (const host::Claim& claim : pack.claims) {
      ops_.insert(claim.op->name);
      validation_.passed.push_back(fmt::format("ok: kernel {}{}{}, at {}", pack.name,
                                               pack.name.empty() ? "" : ":", claim.op->name,
                                               Count(claim.links.size(), "key")));
    }
  }

  const host::Catalogue bundled_ = host::BundledCatalogue();
  const host::LowerOptions options_;
  const host::Settings settings_;
  Validation validation_;
  std::set<std::string> ops_;
};

}  // namespace

Result<Validation> ValidatePaths(const std::vector<std::string>& paths,
                                 const std::vector<std::string>& check_ops,
                                 const host::Settings& settings) {
  return Validator(check_ops, settings).Validate(paths);
}

}  // namespace keyway::cli
