// Serialized contracts as C99 source.
#pragma once

#include <string>
#include <string_view>

namespace keyway::host {

// Puts the bytes in a provider's ELF note, and defines kw_contracts.
std::string NoteSource(std::string_view bytes);

// Defines `const kw_bytes <symbol>`, with no note.
std::string BytesSource(std::string_view symbol, std::string_view bytes);

}  // namespace keyway::host
