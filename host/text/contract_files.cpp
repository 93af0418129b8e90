#include "text/contract_files.h"

#include <algorithm>
#include <deque>

#include "contract/lower_claim.h"
#include "core/text.h"
#include "keyway/contracts.pb.h"
#include "text/contract_text.h"

namespace keyway::host {
namespace {

int CountOf(std::string_view field, const v1::Contracts& contracts) {
  if (field == "op") return contracts.op_size();
  if (field == "kernel") return contracts.kernel_size();
  return field == "block_type" ? contracts.block_type_size()
                               : static_cast<int>(contracts.has_provider());
}

}  // namespace

std::string Format(const LocatedFinding& located) {
  return fmt::format("{}{}: {} [{}]: {}", located.file,
                     located.line > 0 ? fmt::format(":{}", located.line) : "",
                     located.is_warning() ? "warning" : "error", Name(located.finding.level),
                     located.finding.message);
}

Result<std::vector<fs::path>> ListContractFiles(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return std::vector{path};
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".textproto") files.push_back(entry->path());
  }
  if (error) return Fail(KW_FAILED, "cannot list it: {}", error.message());
  if (files.empty()) {
    return Fail(KW_NOT_FOUND, "it holds no *.textproto file; name a folder of contracts");
  }
  std::ranges::sort(files);
  return files;
}

struct ContractFiles::State {
  struct File {
    std::string path;
    ContractText text;
    v1::Contracts contracts;
  };

  void Report(const fs::path& path, int line, std::string message,
              Finding::Kind kind = Finding::Kind::kError) {
    unreadable.push_back({{Level::kSchema, kind, "", std::move(message)}, path.string(), line});
  }

  void AddFile(const fs::path& path) {
    const Result<MappedFile> mapped = MappedFile::Open(path, kMaxContractBytes + 1);
    if (!mapped) return Report(path, 0, mapped.error().message.substr(path.string().size() + 2));
    if (mapped->bytes.size() > kMaxContractBytes) {
      return Report(path, 0,
                    fmt::format("it is over the limit of {} MiB; split the provider",
                                kMaxContractBytes >> 20));
    }
    File& file = files.emplace_back();
    file.path = path.string();
    const Result<std::string> bytes = file.text.Parse(mapped->bytes);
    if (!bytes) return Report(path, file.text.error_line(), bytes.error().message);
    if (bytes->empty()) {
      Report(path, 0, "it holds no contracts; fill it in or remove it", Finding::Kind::kWarning);
    }
    file.contracts.ParseFromString(*bytes);
    if (file.contracts.has_provider() && merged.has_provider()) {
      Report(path, file.text.LineOf("provider"),
             "there is a second `provider` block; keep one, or check each provider on its own");
      file.contracts.clear_provider();
    }
    merged.MergeFrom(file.contracts);
  }

  // Turns a place in the merged contracts, such as "op[7].name", into one in a file.
  LocatedFinding Locate(const Finding& finding) const {
    const std::string_view where = finding.where;
    const std::string_view head = where.substr(0, where.find('.'));
    const std::vector<std::string_view> parts = Split(head, "[]");
    int index = parts.size() > 1 ? ParseNumber<int>(parts[1]).value_or(0) : 0;
    for (const File& file : files) {
      const int count = CountOf(parts.at(0), file.contracts);
      if (index < count)
        return {
            finding, file.path,
            file.text.LineOf(fmt::format("{}[{}]{}", parts[0], index, where.substr(head.size())))};
      index -= count;
    }
    return {finding};
  }

  std::deque<File> files;
  v1::Contracts merged;
  std::vector<LocatedFinding> unreadable;
};

ContractFiles::ContractFiles(std::span<const fs::path> paths) : state_(std::make_unique<State>()) {
  for (const fs::path& path : paths) {
    const Result<std::vector<fs::path>> files = ListContractFiles(path);
    if (!files) {
      state_->Report(path, 0, files.error().message);
      continue;
    }
    for (const fs::path& file : *files) state_->AddFile(file);
  }
}

ContractFiles::~ContractFiles() = default;

LocatedFinding ContractFiles::Locate(const Finding& finding) const {
  return state_->Locate(finding);
}

ContractFiles::Checked ContractFiles::Check(Catalogue& catalogue,
                                            const LowerOptions& options) const {
  if (!state_->merged.has_provider()) {
    for (const v1::Op& op : state_->merged.op()) catalogue.ops.erase(op.name());
  }
  Checked checked{Lower(state_->merged, catalogue, options), state_->unreadable};
  for (const Finding& finding : checked.pack.findings)
    checked.findings.push_back(state_->Locate(finding));
  return checked;
}

Result<std::string> ContractFiles::Serialize(Catalogue catalogue) const {
  const Checked checked = Check(catalogue);
  if (!std::ranges::all_of(checked.findings, &LocatedFinding::is_warning)) {
    return Error{
        KW_BAD_DATA,
        Join(Collect(checked.findings, [](auto& finding) { return Format(finding); }), "\n")};
  }
  v1::Contracts contracts = state_->merged;
  if (!contracts.kernel().empty() && !contracts.has_provider()) {
    return Fail(KW_BAD_DATA,
                "{}: kernels need a provider; add `provider {{ name: \"...\" version: \"1.0\" }}`",
                state_->files[0].path);
  }
  // A later release may add to a parent what its variant cannot take, so each is written out.
  for (v1::Op& op : *contracts.mutable_op()) {
    const auto whole = catalogue.ops.find(op.name());
    if (!contracts.has_provider() || !op.has_variant_of() || whole == catalogue.ops.end()) continue;
    op = *whole->second->source;
    op.clear_variant_of();
  }
  contracts.set_abi_major(KW_ABI_MAJOR);
  contracts.set_abi_minor(KW_ABI_MINOR);
  contracts.clear_known_block_types();
  for (const NamedDType& block : catalogue.dtypes.blocks())
    contracts.add_known_block_types(block.name);
  for (v1::Kernel& kernel : *contracts.mutable_kernel()) {
    for (const std::string& name : kernel.op()) {
      // What the author stated stays, so that a kernel can be rebuilt without learning new
      // operands.
      if (std::ranges::count(kernel.known(), name, &v1::Kernel::Known::op) == 0)
        *kernel.add_known() = WholeOp(*KW_TRY(catalogue.Find(name)));
    }
  }
  if (contracts.ByteSizeLong() > kMaxContractBytes) {
    return Fail(KW_LIMIT, "the contracts are over the limit of {} MiB; split the provider",
                kMaxContractBytes >> 20);
  }
  return contracts.SerializeAsString();
}

}  // namespace keyway::host
