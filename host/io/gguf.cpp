// .gguf files: typed metadata, a list of tensors, and then their bytes. A model may be split over
// several such files.
#include <algorithm>
#include <bit>
#include <set>

#include "core/text.h"
#include "io/gguf_values.h"

namespace keyway::host {
namespace gguf {
namespace {

constexpr std::string_view kMagic = "GGUF";
// Version 3 only added big-endian files to version 2.
constexpr uint32_t kOldestVersion = 2, kVersion = 3;
constexpr uint64_t kDefaultAlignment = 32, kLargestAlignment = 1 << 24;
// An entry with an empty name, and no dims or a value of one byte.
constexpr uint64_t kLeastTensorBytes = 24, kLeastMetadatumBytes = 13;

Status ReadVersion(Cursor& cursor) {
  if (KW_TRY(cursor.Bytes(kMagic.size())) != kMagic) {
    return Fail(KW_BAD_DATA,
                "is not a GGUF file: it lacks the magic \"GGUF\"; check its extension, or convert "
                "it if it is in an older GGML format");
  }
  const auto version = KW_TRY(cursor.Number<uint32_t>());
  if (version == __builtin_bswap32(kVersion)) {
    return Fail(KW_BAD_DATA, "is big-endian; convert it with `gguf-convert-endian FILE little`");
  }
  if (version < kOldestVersion || version > kVersion) {
    return Fail(KW_BAD_DATA, "has GGUF version {}, but Keyway reads {} and {}; convert it again",
                version, kOldestVersion, kVersion);
  }
  return {};
}

Result<uint64_t> ReadEntryCount(Cursor& cursor, std::string_view things, uint64_t least_bytes) {
  const uint64_t count = KW_TRY(cursor.Count(things, least_bytes));
  if (count <= kMostEntries) return count;
  return Fail(KW_LIMIT, "claims a count of {} {}, over the limit of {}; split it", count, things,
              kMostEntries);
}

// Writers differ in which type of integer they use.
Result<uint64_t> Setting(const FileContents& contents, std::string_view key, uint64_t fallback) {
  const auto found = std::ranges::find(contents.metadata, key, &Metadatum::key);
  if (found == contents.metadata.end()) return fallback;
  const std::optional<uint64_t> value = ParseNumber<uint64_t>(found->text);
  if (value && found->type != "string") return *value;
  return Corrupt("its {} is not a whole number", key);
}

Result<uint64_t> AlignmentOf(const FileContents& contents) {
  const uint64_t alignment = KW_TRY(Setting(contents, "general.alignment", kDefaultAlignment));
  if (std::has_single_bit(alignment) && alignment <= kLargestAlignment) return alignment;
  return Corrupt("its general.alignment is {}, which is not a power of two up to the limit of {}",
                 alignment, kLargestAlignment);
}

// Reads what follows a tensor's name, and returns its offset.
Result<uint64_t> ReadTensorEntry(Cursor& cursor, const DTypes& dtypes, StoredTensor& tensor) {
  const auto rank = KW_TRY(cursor.Number<uint32_t>());
  if (rank > KW_MAX_RANK) {
    return Corrupt("claims rank {}, over the limit of {} dimensions", rank, KW_MAX_RANK);
  }
  // The innermost axis comes first.
  while (tensor.shape.size() < rank) {
    tensor.shape.insert(tensor.shape.begin(), KW_TRY(cursor.Number<int64_t>()));
  }
  const auto type = KW_TRY(cursor.Number<uint32_t>());
  tensor.dtype = std::to_string(type);
  const std::span<const NamedDType> all = dtypes.all();
  if (const auto known = std::ranges::find(all, std::optional(type), &NamedDType::gguf_type);
      known != all.end()) {
    tensor.geometry = MakeTensor(known->dtype, tensor.shape);
    if (!tensor.geometry) return Corrupt("{}", tensor.geometry.error().message);
  } else {
    tensor.geometry =
        Fail(KW_BAD_DATA, "has the unknown GGUF type {}; install a pack that declares it", type);
  }
  return cursor.Number<uint64_t>();
}

// `starts` has every tensor's offset, and the end of `data`.
Status Locate(StoredTensor& tensor, uint64_t offset, std::string_view data,
              const std::set<uint64_t>& starts, uint64_t alignment) {
  if (std::ranges::count(tensor.shape, 0) > 0) return {};
  if (offset >= data.size()) {
    return Corrupt(
        "its offset, {}, is past the end of the {} bytes of data, so the file is "
        "truncated or damaged",
        offset, data.size());
  }
  if (offset % alignment != 0) {
    return Corrupt("its offset, {}, is not a multiple of the alignment, {}", offset, alignment);
  }
  // The size of an unknown type is unknown too. All up to the next tensor is kept for it.
  const uint64_t size =
      tensor.geometry ? ByteSize(*tensor.geometry) : *starts.upper_bound(offset) - offset;
  if (size > data.size() - offset) {
    return Corrupt("is truncated: it ends at byte {} of {}", offset + size, data.size());
  }
  tensor.bytes = data.substr(offset, size);
  return {};
}

std::string About(const StoredTensor& tensor) { return fmt::format("tensor \"{}\"", tensor.name); }

Result<FileContents> Parse(std::string_view file, const DTypes& dtypes) {
  Cursor cursor(file);
  KW_TRY(ReadVersion(cursor));
  const uint64_t tensors = KW_TRY(ReadEntryCount(cursor, "tensors", kLeastTensorBytes));
  const uint64_t keys = KW_TRY(ReadEntryCount(cursor, "metadata keys", kLeastMetadatumBytes));

  FileContents contents;
  std::set<std::string> seen;
  while (contents.metadata.size() < keys) {
    const Metadatum& item = contents.metadata.emplace_back(KW_TRY(ReadMetadatum(cursor)));
    if (!seen.insert(item.key).second) return Corrupt("has the metadata \"{}\" twice", item.key);
  }
  contents.alignment = KW_TRY(AlignmentOf(contents));

  std::vector<uint64_t> offsets;
  while (offsets.size() < tensors) {
    StoredTensor& tensor = contents.tensors.emplace_back();
    tensor.name = KW_TRY(cursor.String());
    offsets.push_back(KW_TRY(ReadTensorEntry(cursor, dtypes, tensor).In(About(tensor))));
  }

  const size_t start = cursor.position() + Padding(cursor.position(), contents.alignment);
  const std::string_view data = file.substr(std::min(start, file.size()));
  std::set<uint64_t> starts(offsets.begin(), offsets.end());
  starts.insert(data.size());
  for (size_t i = 0; i < tensors; ++i) {
    StoredTensor& tensor = contents.tensors[i];
    KW_TRY(Locate(tensor, offsets[i], data, starts, contents.alignment).In(About(tensor)));
  }
  KW_TRY(CheckApart(contents.tensors));
  return contents;
}

Result<std::string> Spell(kw_dtype dtype, const DTypes& dtypes) {
  const std::span<const NamedDType> all = dtypes.all();
  const auto known = std::ranges::find(all, dtype, &NamedDType::dtype);
  if (known != all.end() && known->gguf_type) return std::to_string(*known->gguf_type);
  return Fail(KW_INVALID_ARGUMENT, ".gguf has no type for {}; {}", dtypes.Name(dtype),
              KW_BLOCK_LENGTH(dtype) > 1 ? "give it a gguf_type where it is declared"
                                         : "write a .safetensors file");
}

Result<std::string> WriteHeader(FileContents& contents) {
  if (contents.tensors.size() > kMostEntries) {
    return Fail(KW_LIMIT, "would be over the limit of {} tensors; write to another file",
                kMostEntries);
  }
  contents.alignment = KW_TRY(AlignmentOf(contents));
  std::string header(kMagic);
  AppendNumber(header, kVersion);
  AppendNumber<uint64_t>(header, contents.tensors.size());
  AppendNumber<uint64_t>(header, contents.metadata.size());
  for (const Metadatum& item : contents.metadata) {
    AppendString(header, item.key);
    header += item.bytes;
  }
  uint64_t offset = 0;
  for (const StoredTensor& tensor : contents.tensors) {
    AppendString(header, tensor.name);
    AppendNumber<uint32_t>(header, tensor.shape.size());
    for (auto dim = tensor.shape.rbegin(); dim != tensor.shape.rend(); ++dim) {
      AppendNumber(header, *dim);
    }
    AppendNumber(header, ParseNumber<uint32_t>(tensor.dtype).value_or(0));
    AppendNumber(header, offset);
    offset += tensor.bytes.size() + Padding(tensor.bytes.size(), contents.alignment);
  }
  return header;
}

// Parts lie side by side, and are named as in "model-00001-of-00003.gguf".
Result<std::vector<fs::path>> PartsOf(const fs::path& path, const FileContents& contents,
                                      size_t most) {
  // Each is mapped, and by default a process may have 65,530 mappings in all.
  constexpr uint64_t kMostParts = 4096;
  const uint64_t count = KW_TRY(Setting(contents, "split.count", 1));
  std::vector<fs::path> parts;
  if (count <= 1) return parts;
  const uint64_t own = KW_TRY(Setting(contents, "split.no", 0));
  if (own >= count) return Corrupt("claims to be part {} of {}", own + 1, count);
  if (count > kMostParts) {
    return Fail(KW_LIMIT, "is split into {} parts, over the limit of {}; merge them", count,
                kMostParts);
  }

  const auto ending = [&](uint64_t part) {
    return fmt::format("-{:05}-of-{:05}{}", part + 1, count, path.extension().string());
  };
  const std::string name = path.string();
  if (!name.ends_with(ending(own))) {
    return Fail(KW_BAD_DATA, "is part {} of {} of a split model; rename it to end in \"{}\"",
                own + 1, count, ending(own));
  }
  while (parts.size() < count && parts.size() < most) {
    const fs::path& part =
        parts.emplace_back(name.substr(0, name.size() - ending(own).size()) + ending(parts.size()));
    if (std::error_code ignored; !fs::exists(part, ignored)) {
      return Fail(KW_NOT_FOUND, "is split, and its part {} is missing; put all {} in one folder",
                  part.filename().string(), count);
    }
  }
  return parts;
}

}  // namespace
}  // namespace gguf

const FileKind kGguf = {".gguf", true, gguf::Parse, gguf::Spell, gguf::WriteHeader, gguf::PartsOf};

}  // namespace keyway::host
