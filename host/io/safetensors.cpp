// .safetensors files: named tensors, after a JSON header that says where each lies.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "io/file_kind.h"

namespace keyway::host {
namespace {

using nlohmann::json;

constexpr size_t kLengthSize = 8;
constexpr size_t kAlignment = 8;
constexpr const char* kMetadata = "__metadata__";

constexpr std::array<Spelling, 12> kDTypes = {{{"F64", KW_F64},
                                               {"F32", KW_F32},
                                               {"F16", KW_F16},
                                               {"BF16", KW_BF16},
                                               {"F8_E4M3", KW_F8E4M3},
                                               {"I8", KW_I8},
                                               {"I16", KW_I16},
                                               {"I32", KW_I32},
                                               {"I64", KW_I64},
                                               {"U8", KW_U8},
                                               {"U32", KW_U32},
                                               {"BOOL", KW_BOOL}}};

// Parsed JSON takes up to 80 times the memory of its text, so the text is measured first. Whether
// it is well formed is left to the parser.
Status CheckExtent(std::string_view text) {
  // A tensor of rank 8 takes 14 values.
  constexpr uint64_t kDeepest = 16, kMostValues = 16 * kMostEntries;
  std::array<uint64_t, kDeepest + 1> entries{};  // Of what is open at each depth.
  uint64_t depth = 0, values = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++i;
      continue;
    }
    if ((c == '}' || c == ']') && depth > 0) --depth;
    if (c == '{' || c == '[') {
      if (++depth > kDeepest)
        return Fail(KW_LIMIT, "its header nests deeper than the limit of {}", kDeepest);
      entries[depth] = 0;
    } else if (c != ',') {
      continue;
    }
    if (++entries[depth] > kMostEntries) {
      return Fail(KW_LIMIT, "its header is over the limit of {} {}; split it", kMostEntries,
                  depth == 1 ? "tensors" : "entries in one list or object");
    }
    if (++values > kMostValues)
      return Fail(KW_LIMIT, "its header is over the limit of {} values; split it", kMostValues);
  }
  return {};
}

Result<std::vector<int64_t>> Sizes(const json& entry, const char* field) {
  const auto is_size = [](const json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
  };
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return Corrupt("its \"{}\" is not a list of sizes", field);
  }
  return list->get<std::vector<int64_t>>();
}

Result<kw_tensor> Geometry(const StoredTensor& tensor) {
  const auto* known = std::ranges::find(kDTypes, tensor.dtype, &Spelling::name);
  if (known == kDTypes.end()) {
    return Fail(KW_BAD_DATA, "has the dtype {}, which Keyway lacks; convert it to another",
                tensor.dtype);
  }
  const kw_tensor geometry = KW_TRY(MakeTensor(known->dtype, tensor.shape));
  if (ByteSize(geometry) != tensor.bytes.size()) {
    return Corrupt("has {} bytes, but {}{} needs {}", tensor.bytes.size(), tensor.dtype,
                   Format(tensor.shape), ByteSize(geometry));
  }
  return geometry;
}

Result<StoredTensor> ParseEntry(const std::string& name, const json& entry, std::string_view data) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) return Corrupt("has no \"dtype\"");
  const std::vector<int64_t> range = KW_TRY(Sizes(entry, "data_offsets"));
  if (range.size() != 2 || range[0] > range[1]) {
    return Corrupt("its \"data_offsets\" are not a start and an end");
  }
  if (range[1] > data.size()) {
    return Corrupt("is truncated: it ends at byte {} of {}", range[1], data.size());
  }
  const std::vector<int64_t> shape = KW_TRY(Sizes(entry, "shape"));
  StoredTensor tensor{name, dtype->get<std::string>(), shape,
                      data.substr(range[0], range[1] - range[0])};
  tensor.geometry = Geometry(tensor);
  return tensor;
}

Result<FileContents> Parse(std::string_view file, const DTypes& /*dtypes*/) {
  const auto [text, data] = KW_TRY(SplitHeader(file, kLengthSize));
  if (!Trim(text).starts_with('{')) return Corrupt("its header is not a JSON object");
  KW_TRY(CheckExtent(text));
  const json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Corrupt("its header is not a JSON object");
  FileContents contents;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name != kMetadata) {
      contents.tensors.push_back(
          KW_TRY(ParseEntry(name, entry, data).In(fmt::format("tensor \"{}\"", name))));
      continue;
    }
    for (const auto& item : entry.items()) {
      if (!item.value().is_string()) return Corrupt("its metadata is not all text");
      contents.metadata.push_back({item.key(), item.value().get<std::string>()});
    }
  }
  KW_TRY(CheckApart(contents.tensors));
  return contents;
}

Result<std::string> Spell(kw_dtype dtype, const DTypes& dtypes) {
  const auto* known = std::ranges::find(kDTypes, dtype, &Spelling::dtype);
  if (known != kDTypes.end()) return std::string(known->name);
  return Fail(KW_INVALID_ARGUMENT, ".safetensors has no dtype for {}; write a .gguf file",
              dtypes.Name(dtype));
}

Result<std::string> WriteHeader(FileContents& contents) {
  // The format allows no padding. This order aligns every tensor, even one of an unknown dtype.
  std::ranges::stable_sort(contents.tensors, std::greater(), [](const StoredTensor& tensor) {
    return std::countr_zero(tensor.bytes.size() | kAlignment);
  });
  json header = json::object();
  for (const Metadatum& item : contents.metadata) header[kMetadata][item.key] = item.text;
  size_t offset = 0;
  for (const StoredTensor& tensor : contents.tensors) {
    if (tensor.name == kMetadata) {
      return Fail(KW_INVALID_ARGUMENT, "the name {} is reserved; choose another", kMetadata);
    }
    const size_t end = offset + tensor.bytes.size();
    header[tensor.name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  try {
    std::string text = header.dump();
    KW_TRY(CheckExtent(text).In("cannot add to it"));
    text.append(Padding(text.size(), kAlignment), ' ');
    return WithLength(text, kLengthSize);
  } catch (const json::type_error&) {
    return Fail(KW_INVALID_ARGUMENT, "a tensor's name is not UTF-8; choose another");
  }
}

}  // namespace

const FileKind kSafetensors = {".safetensors", true, Parse, Spell, WriteHeader};

}  // namespace keyway::host
