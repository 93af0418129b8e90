// The checks that a provider passes before any of its code runs. Errors are refusals
// (loader/reason.h).
#pragma once

#include "contract/lower.h"
#include "loader/library_file.h"

namespace keyway::host {

// Lowers the contracts in its note into `catalogue`, whatever their findings.
Result<Pack> LowerNote(const LibraryFile& library, Catalogue& catalogue,
                       const LowerOptions& options = {});

// Whether this host understands the pack, and its findings let it register.
Status CheckPack(const Pack& pack);
// The part of that which concerns `host_features`.
Status CheckHostFeatures(const Pack& pack);

// Lowers and checks a library's contracts, adding its ops to `catalogue`. Its error is no refusal,
// but a published one that names the file, the cause and the remedy.
Result<Pack> ReadPack(const fs::path& library, Catalogue& catalogue);

}  // namespace keyway::host
