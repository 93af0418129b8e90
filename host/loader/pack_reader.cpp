#include "loader/pack_reader.h"

#include "loader/instance.h"
#include "loader/reason.h"

namespace keyway::host {

Result<Pack> LowerNote(const LibraryFile& library, Catalogue& catalogue,
                       const LowerOptions& options) {
  if (!library.elf.contracts && library.elf.Exports(kEntrySymbol)) {
    return Refuse(Reason::kBadContracts,
                  "exports kw_provider_entry, but has no contracts; link in the file that `keyway "
                  "embed` writes");
  }
  if (!library.elf.contracts) {
    return Refuse(
        Reason::kNotAProvider,
        "is an ordinary library, with no contracts; if it is meant to be a provider, build "
        "it with keyway_add_provider()");
  }
  Result<Pack> pack = Lower(*library.elf.contracts, catalogue, options);
  if (pack) return pack;
  return Refuse(pack.error().code == KW_LIMIT ? Reason::kLimitExceeded : Reason::kBadContracts,
                "{}", pack.error().message);
}

Status CheckHostFeatures(const Pack& pack) {
  // Everything in ABI 1.0 is always there, so no feature has a name yet.
  if (pack.host_features.empty()) return {};
  const std::string built = pack.abi_major == 0 ? ""
                                                : fmt::format("was built for ABI {}.{} and ",
                                                              pack.abi_major, pack.abi_minor);
  return Refuse(
      Reason::kUnknownFeature,
      "{}requires the feature \"{}\", which this Keyway (ABI {}.{}) does not have; upgrade Keyway",
      built, pack.host_features.front(), KW_ABI_MAJOR, KW_ABI_MINOR);
}

Status CheckPack(const Pack& pack) {
  if (pack.abi_major != 0) KW_TRY(CheckAbi(pack.abi_major, pack.abi_minor));
  KW_TRY(CheckHostFeatures(pack));
  for (const Finding& finding : pack.findings) {
    using enum Finding::Kind;
    if (finding.kind == kWarning || finding.kind == kUnknown) continue;
    const Reason reason = finding.kind == kDuplicate ? Reason::kDuplicateKernel
                          : finding.kind == kLimit   ? Reason::kLimitExceeded
                                                     : Reason::kBadContracts;
    return Refuse(reason, "{} (at {} in its contracts)", finding.message, finding.where);
  }
  if (pack.name.empty()) {
    return Refuse(Reason::kBadContracts,
                  "has contracts that name no provider; add a `provider` block, and rebuild");
  }
  return {};
}

Result<Pack> ReadPack(const fs::path& library, Catalogue& catalogue) {
  const auto read = [&]() -> Result<Pack> {
    Catalogue extended = catalogue;
    Pack pack = KW_TRY(LowerNote(KW_TRY(LibraryFile::Open(library)), extended));
    KW_TRY(CheckPack(pack));
    catalogue = std::move(extended);
    return pack;
  };
  Result<Pack> pack = read();
  if (!pack) return Published(pack.error(), library.string());
  return pack;
}

}  // namespace keyway::host
