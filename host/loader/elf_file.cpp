#include "loader/elf_file.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "keyway/abi/provider.h"
#include "loader/reason.h"

namespace keyway::host {
namespace {

using namespace std::string_view_literals;

#if defined(__x86_64__)
constexpr int kMachine = EM_X86_64;
#elif defined(__aarch64__)
constexpr int kMachine = EM_AARCH64;
#else
#error "Keyway runs on x86-64 and AArch64"
#endif

std::string MachineName(int machine) {
  constexpr std::pair<int, std::string_view> kNames[] = {
      {EM_X86_64, "x86-64"},  {EM_AARCH64, "AArch64"}, {EM_386, "32-bit x86"},
      {EM_ARM, "32-bit Arm"}, {EM_RISCV, "RISC-V"},    {EM_PPC64, "PowerPC"},
      {EM_S390, "s390"}};
  for (const auto& [number, name] : kNames) {
    if (number == machine) return std::string(name);
  }
  return fmt::format("ELF machine {}", machine);
}

Error Malformed(std::string_view part) {
  return Refuse(Reason::kNotALibrary, "has a malformed {}; rebuild it, or copy it again", part);
}

Result<std::string_view> Slice(std::string_view file, uint64_t offset, uint64_t size,
                               std::string_view part) {
  if (offset <= file.size() && size <= file.size() - offset) return file.substr(offset, size);
  return Refuse(Reason::kTruncated,
                "is truncated: it ends after {} bytes, before the end of its {}; copy it again",
                file.size(), part);
}

// Copied, since nothing in a file need be aligned.
template <class T>
std::vector<T> Table(std::string_view bytes) {
  std::vector<T> table(bytes.size() / sizeof(T));
  if (!table.empty()) std::memcpy(table.data(), bytes.data(), table.size() * sizeof(T));
  return table;
}

// Cut at a length that no real name reaches, so that a table with no NUL costs linear time.
std::string_view StringAt(std::string_view strings, uint64_t offset) {
  constexpr size_t kLongest = 4096;
  if (offset >= strings.size()) return {};
  const std::string_view rest = strings.substr(offset, kLongest);
  return rest.substr(0, rest.find('\0'));
}

Result<Elf64_Ehdr> ReadHeader(std::string_view file) {
  if (file.empty()) return Refuse(Reason::kNotALibrary, "is empty; copy it again, or remove it");
  if (!std::string_view(ELFMAG).starts_with(file.substr(0, SELFMAG))) {
    constexpr size_t kSampled = 256;
    const bool text = file.substr(0, kSampled).find('\0') == std::string_view::npos;
    return Refuse(
        Reason::kNotALibrary,
        "is {}, not a Linux shared library; replace it with a built provider, or remove it",
        text ? "text" : "a file of another format");
  }
  const auto header = Table<Elf64_Ehdr>(KW_TRY(Slice(file, 0, sizeof(Elf64_Ehdr), "header")))[0];
  const bool little = header.e_ident[EI_DATA] == ELFDATA2LSB;
  const int machine = little ? header.e_machine : __builtin_bswap16(header.e_machine);
  if (machine != kMachine || !little || header.e_ident[EI_CLASS] != ELFCLASS64) {
    const std::string_view flavour = machine != kMachine ? "" : little ? "32-bit " : "big-endian ";
    return Refuse(Reason::kWrongArchitecture,
                  "is built for another architecture, {}{}; rebuild it for {}", flavour,
                  MachineName(machine), MachineName(kMachine));
  }
  if (header.e_type != ET_DYN) {
    return Refuse(Reason::kNotALibrary, "is {}, not a shared library; link it with -shared",
                  header.e_type == ET_REL ? "an object file" : "a program");
  }
  // Linkers write about a dozen segments, and each may be as long as the file.
  constexpr int kMostSegments = 256;
  if (header.e_phnum > kMostSegments) {
    return Refuse(Reason::kNotALibrary, "has {} segments, over the limit of {}; link it again",
                  header.e_phnum, kMostSegments);
  }
  if (header.e_phentsize != sizeof(Elf64_Phdr) ||
      (header.e_shnum != 0 && header.e_shentsize != sizeof(Elf64_Shdr))) {
    return Malformed("header");
  }
  return header;
}

Status ReadNotes(std::string_view notes, uint64_t alignment, ElfFile& elf) {
  const auto padded = [&](uint64_t size) { return (size + alignment - 1) / alignment * alignment; };
  while (notes.size() >= sizeof(Elf64_Nhdr)) {
    Elf64_Nhdr note;
    std::memcpy(&note, notes.data(), sizeof(note));
    const std::string_view name = notes.substr(sizeof(note), note.n_namesz);
    const bool ours = name == std::string_view(KW_NOTE_NAME, sizeof(KW_NOTE_NAME)) &&
                      note.n_type == KW_NOTE_CONTRACTS;
    const uint64_t start = padded(sizeof(note) + note.n_namesz), end = start + note.n_descsz;
    if (end > notes.size()) {
      if (!ours) return {};
      return Refuse(
          Reason::kBadContracts,
          "has corrupt contracts: their note claims {} bytes, more than it holds; rebuild it",
          note.n_descsz);
    }
    if (ours && elf.contracts) {
      return Refuse(Reason::kBadContracts,
                    "has two sets of contracts; pass all contract files to one `keyway embed`");
    }
    if (ours) elf.contracts = notes.substr(start, note.n_descsz);
    if (name == "GNU\0"sv && note.n_type == NT_GNU_BUILD_ID) {
      elf.build_id = notes.substr(start, note.n_descsz);
    }
    notes.remove_prefix(std::min<uint64_t>(padded(end), notes.size()));
  }
  return {};
}

// The file's bytes from an address to the end of its segment.
std::string_view BytesAt(std::string_view file, std::span<const Elf64_Phdr> segments,
                         uint64_t address) {
  for (const Elf64_Phdr& segment : segments) {
    const uint64_t into = address - segment.p_vaddr;
    if (segment.p_type == PT_LOAD && into < segment.p_filesz) {
      return file.substr(segment.p_offset + into, segment.p_filesz - into);
    }
  }
  return {};
}

std::vector<std::string_view> Needed(std::string_view file, std::span<const Elf64_Phdr> segments,
                                     std::string_view dynamic) {
  std::string_view strings;
  std::vector<uint64_t> offsets;
  for (const Elf64_Dyn& entry : Table<Elf64_Dyn>(dynamic)) {
    if (entry.d_tag == DT_NULL) break;
    if (entry.d_tag == DT_STRTAB) strings = BytesAt(file, segments, entry.d_un.d_ptr);
    if (entry.d_tag == DT_NEEDED) offsets.push_back(entry.d_un.d_val);
  }
  std::vector<std::string_view> needed;
  needed.reserve(offsets.size());
  for (const uint64_t offset : offsets) needed.push_back(StringAt(strings, offset));
  return needed;
}

Status FindSymbols(std::string_view file, std::span<const Elf64_Shdr> sections, ElfFile& elf) {
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_DYNSYM) continue;
    if (table.sh_link >= sections.size()) return Malformed("symbol table");
    const Elf64_Shdr& names = sections[table.sh_link];
    elf.symbol_names = KW_TRY(Slice(file, names.sh_offset, names.sh_size, "symbol names"));
    elf.symbols = KW_TRY(Slice(file, table.sh_offset, table.sh_size, "symbols"));
  }
  return {};
}

}  // namespace

Result<ElfFile> ElfFile::Read(std::string_view bytes) {
  const Elf64_Ehdr header = KW_TRY(ReadHeader(bytes));
  const auto segments = Table<Elf64_Phdr>(
      KW_TRY(Slice(bytes, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr), "program headers")));

  ElfFile elf;
  std::string_view dynamic;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_filesz == 0) continue;
    const auto contents = KW_TRY(Slice(bytes, segment.p_offset, segment.p_filesz, "segments"));
    if (segment.p_type == PT_NOTE) KW_TRY(ReadNotes(contents, segment.p_align == 8 ? 8 : 4, elf));
    if (segment.p_type == PT_DYNAMIC) dynamic = contents;
  }
  if (dynamic.empty()) return Malformed("dynamic section");
  elf.needed = Needed(bytes, segments, dynamic);

  if (header.e_shnum != 0) {
    const auto sections =
        KW_TRY(Slice(bytes, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), "section table"));
    KW_TRY(FindSymbols(bytes, Table<Elf64_Shdr>(sections), elf));
  }
  return elf;
}

bool ElfFile::Exports(std::string_view name) const {
  return std::ranges::any_of(Table<Elf64_Sym>(symbols), [&](const Elf64_Sym& symbol) {
    return symbol.st_shndx != SHN_UNDEF && StringAt(symbol_names, symbol.st_name) == name;
  });
}

std::vector<std::string_view> ElfFile::UniqueSymbols() const {
  std::vector<std::string_view> unique;
  for (const Elf64_Sym& symbol : Table<Elf64_Sym>(symbols)) {
    if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) != STB_GNU_UNIQUE) continue;
    unique.push_back(StringAt(symbol_names, symbol.st_name));
  }
  return unique;
}

}  // namespace keyway::host
