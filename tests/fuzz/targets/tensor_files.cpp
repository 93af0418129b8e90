// The three kinds of tensor file. They are parsed in memory, where ASan sees a read past the end.
#include <algorithm>

#include "fuzz/targets/support.h"
#include "io/gguf_values.h"

namespace keyway::fuzz {
namespace {

using host::FileContents;
using host::FileKind;
using host::StoredTensor;

std::string Written(const FileKind& kind, FileContents contents) {
  std::string file = Must(kind.header(contents));
  const auto pad = [&] { file.append(host::Padding(file.size(), contents.alignment), '\0'); };
  for (const StoredTensor& tensor : contents.tensors) {
    pad();
    file += tensor.bytes;
  }
  pad();
  return file;
}

// Adding a tensor to a file rewrites the others, which must lose nothing.
void CheckRewritten(const FileKind& kind, const FileContents& before) {
  const std::string file = Written(kind, before);
  const FileContents after = Must(kind.parse(file, Bundled().dtypes));
  Require(after.metadata.size() == before.metadata.size(), "rewriting keeps the metadata");
  for (const StoredTensor& old : before.tensors) {
    const auto kept = std::ranges::find(after.tensors, old.name, &StoredTensor::name);
    // One of an unknown type may gain padding.
    Require(kept != after.tensors.end() && kept->dtype == old.dtype && kept->shape == old.shape &&
                kept->bytes.starts_with(old.bytes),
            "rewriting keeps every tensor");
  }
}

template <const FileKind& kKind>
bool ParseFile(std::string_view input) {
  const host::Result<FileContents> contents = kKind.parse(input, Bundled().dtypes);
  if (!contents) return false;
  for (const StoredTensor& tensor : contents->tensors) {
    Require(Within(input, tensor.bytes), "a tensor lies in the file");
    if (!tensor.geometry) continue;
    const host::Extent extent = host::ExtentOf(*tensor.geometry);
    Require(extent.low == 0 && extent.high == tensor.bytes.size(),
            "a tensor's strides span its bytes");
  }
  for (const host::Metadatum& item : contents->metadata) {
    if (!item.type.empty()) static_cast<void>(host::gguf::Decode(item));
  }
  if (kKind.parts != nullptr) static_cast<void>(kKind.parts("model.gguf", *contents, SIZE_MAX));
  constexpr size_t kPage = 4096;  // More padding would only slow the search.
  if (contents->alignment <= kPage) CheckRewritten(kKind, *contents);
  return true;
}

// A file for each dtype that the kind can hold, with a second tensor if there is room for one.
std::vector<std::string> FileSeeds(const FileKind& kind,
                                   const std::vector<host::Metadatum>& metadata) {
  std::vector<std::string> seeds;
  for (const host::NamedDType& type : Bundled().dtypes.all()) {
    const host::Result<std::string> spelling = kind.spell(type.dtype, Bundled().dtypes);
    if (!spelling) continue;
    const int64_t length = KW_BLOCK_LENGTH(type.dtype);
    const std::string block(KW_BLOCK_BYTES(type.dtype), '\1');
    FileContents contents{{{"a", *spelling, {1, length}, block}}, metadata};
    if (kind.has_names) contents.tensors.push_back({"b", *spelling, {length}, block});
    seeds.push_back(Written(kind, contents));
  }
  return seeds;
}

std::vector<std::string> GgufSeeds() {
  // A GGUF value is the number of its type, and then its bytes.
  const auto value = [](auto... numbers) {
    std::string bytes;
    (host::gguf::AppendNumber(bytes, numbers), ...);
    return bytes;
  };
  constexpr uint32_t kU32 = 4, kF32 = 6, kString = 8, kArray = 9;
  constexpr uint64_t kOne = 1;
  const std::string alignment = value(kU32, uint32_t{8}), parts = value(kU32, uint32_t{1}),
                    words = value(kArray, kString, kOne, kOne, 'w'),
                    nested = value(kArray, kArray, kOne, kF32, kOne, 0.5F);
  return FileSeeds(host::kGguf, {{"general.alignment", "8", "u32", alignment},
                                 {.key = "split.count", .bytes = parts},
                                 {.key = "words", .bytes = words},
                                 {.key = "nested", .bytes = nested}});
}

}  // namespace

const Target kNpy = {"npy", ParseFile<host::kNpy>, [] { return FileSeeds(host::kNpy, {}); }};
const Target kSafetensors = {"safetensors", ParseFile<host::kSafetensors>, [] {
                               return FileSeeds(host::kSafetensors, {{"format", "pt"}});
                             }};
const Target kGguf = {"gguf", ParseFile<host::kGguf>, GgufSeeds};

}  // namespace keyway::fuzz
