// Contracts in text files, with the line that each field came from.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "contract/lower.h"
#include "core/file.h"

namespace keyway::host {

struct LocatedFinding {
  bool is_warning() const { return finding.kind == Finding::Kind::kWarning; }

  Finding finding;
  std::string file;
  int line = 0;  // From 1; 0 if the finding is about the whole file.
};

// "ops.textproto:12: error [shape]: ..."
std::string Format(const LocatedFinding& located);

// All *.textproto in and below a folder, in order, or else just `path`.
Result<std::vector<fs::path>> ListContractFiles(const fs::path& path);

// Any number of files, read as one set of contracts.
class ContractFiles {
 public:
  // A folder stands for all *.textproto in and below it. A file that cannot be read or parsed
  // becomes a finding, and the others go on.
  explicit ContractFiles(std::span<const fs::path> paths);
  ~ContractFiles();

  struct Checked {
    Pack pack;
    std::vector<LocatedFinding> findings;  // Those of reading, and then the pack's.
  };
  // Lowers them into `catalogue`. Files with no `provider` block may restate the ops that it holds.
  Checked Check(Catalogue& catalogue, const LowerOptions& options = {}) const;

  // For a finding about the pack that is made elsewhere.
  LocatedFinding Locate(const Finding& finding) const;

  // The bytes for a provider's note, stamped with the ABI version and with how much of each op is
  // known. Fails with all findings, one to a line, unless they are only warnings.
  Result<std::string> Serialize(Catalogue catalogue) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keyway::host
