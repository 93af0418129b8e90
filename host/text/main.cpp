// keyway_bootstrap OPS CONTRACTS OUTPUT.c
//
// Embeds contracts during Keyway's own build, before there is a command that holds the catalogue.
// If CONTRACTS is OPS itself, it writes the catalogue, as `keyway_catalogue`.
#include <cstdio>

#include "text/c_source.h"
#include "text/contract_files.h"

namespace keyway::host {
namespace {

Status Embed(const fs::path& ops, const fs::path& contracts, const fs::path& output) {
  Catalogue catalogue;
  const std::string bytes = KW_TRY(ContractFiles({&ops, 1}).Serialize(catalogue));
  if (contracts == ops) return ReplaceFile(output, BytesSource("keyway_catalogue", bytes));
  KW_TRY(Lower(bytes, catalogue, {.check_workloads = false}));
  return ReplaceFile(output,
                     NoteSource(KW_TRY(ContractFiles({&contracts, 1}).Serialize(catalogue))));
}

}  // namespace
}  // namespace keyway::host

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: keyway_bootstrap OPS CONTRACTS OUTPUT.c\n", stderr);
    return 2;
  }
  const keyway::host::Status embedded = keyway::host::Embed(argv[1], argv[2], argv[3]);
  if (!embedded) std::fprintf(stderr, "%s\n", embedded.error().message.c_str());
  return embedded ? 0 : 1;
}
