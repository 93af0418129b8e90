// keyway embed: contracts as a C file, to be compiled into a provider.
#include "cli/command.h"
#include "core/text.h"
#include "loader/registry.h"
#include "text/c_source.h"
#include "text/contract_files.h"

namespace keyway::cli {
namespace {

Result<Exit> Embed(const Arguments& arguments) {
  const std::vector<std::string> words = arguments.List("CONTRACTS");
  const std::vector<host::fs::path> paths(words.begin(), words.end());
  const host::fs::path output = arguments.Text("--output");
  if (output.extension() == ".textproto") {
    return UsageError(
        fmt::format("{}: is named as contracts are; give -o a C file", output.string()));
  }
  host::Catalogue catalogue = host::BundledCatalogue();
  const std::string bytes = KW_TRY(host::ContractFiles(paths).Serialize(catalogue));
  if (KW_TRY(Lower(bytes, catalogue)).name.empty()) {
    return Fail(KW_BAD_DATA,
                R"({}: names no provider; add `provider {{ name: "..." version: "1.0" }}`)",
                host::Join(words));
  }
  KW_TRY(host::ReplaceFile(output, host::NoteSource(bytes)));
  return Exit::kSuccess;
}

const Registration kEmbed({"embed",
                           Group::kWritePacks,
                           "Turn contracts into a C file, for builds without CMake.",
                           Embed,
                           {{"CONTRACTS", "One provider's contract files, or folders of them.",
                             Takes::kMany, true},
                            {"-o,--output", "The C file to write.", Takes::kOne, true, "FILE.c"}}});

}  // namespace
}  // namespace keyway::cli
