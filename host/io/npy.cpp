// NumPy's .npy files, versions 1 to 3: one tensor, after a header that is a Python dict.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "core/text.h"
#include "io/file_kind.h"

namespace keyway::host {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// Without the first character of a descr, which is its byte order.
constexpr std::array<Spelling, 10> kDTypes = {{{"f8", KW_F64},
                                               {"f4", KW_F32},
                                               {"f2", KW_F16},
                                               {"i1", KW_I8},
                                               {"i2", KW_I16},
                                               {"i4", KW_I32},
                                               {"i8", KW_I64},
                                               {"u1", KW_U8},
                                               {"u4", KW_U32},
                                               {"b1", KW_BOOL}}};

// Reads as much of Python's syntax as a header uses.
class Literal {
 public:
  explicit Literal(std::string_view text) : rest_(text) {}

  bool Take(std::string_view token) {
    rest_ = Trim(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  // The text between two marks.
  std::optional<std::string_view> Between(std::string_view open, char close) {
    if (!Take(open)) return std::nullopt;
    const size_t end = rest_.find(close);
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view inside = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return inside;
  }

  std::optional<std::string_view> String() {
    const std::optional<std::string_view> text = Between("'", '\'');
    return text ? text : Between("\"", '"');
  }

  std::optional<bool> Bool() {
    if (Take("True")) return true;
    return Take("False") ? std::optional(false) : std::nullopt;
  }

 private:
  std::string_view rest_;
};

struct Header {
  std::string_view descr;
  bool fortran_order;
  std::vector<int64_t> shape;
};

Result<Header> ParseHeader(std::string_view text) {
  const Error malformed = Fail(KW_BAD_DATA,
                               "its header is not a dict of descr, fortran_order and a shape of "
                               "64-bit integers; save it again with numpy.save");
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<std::string_view> dims;
  Literal literal(text);
  if (!literal.Take("{")) return malformed;
  while (!literal.Take("}")) {
    const std::optional<std::string_view> key = literal.String();
    if (!literal.Take(":")) return malformed;
    if (key == "descr" && literal.Take("[")) {
      return Fail(KW_BAD_DATA, "holds a structured array; save each field as an array of its own");
    }
    if (key == "descr") descr = literal.String();
    if (key == "fortran_order") fortran_order = literal.Bool();
    if (key == "shape") dims = literal.Between("(", ')');
    literal.Take(",");
  }
  if (!descr || descr->empty() || !fortran_order || !dims) return malformed;

  // Counted first, since a list of them takes far more memory than their text.
  const auto rank = std::ranges::count(*dims, ',') + (Trim(*dims).ends_with(',') ? 0 : 1);
  if (rank > KW_MAX_RANK)
    return Fail(KW_LIMIT, "rank {} is over the limit of {}", rank, KW_MAX_RANK);
  Header header{*descr, *fortran_order};
  for (std::string_view dim : Split(*dims, ",")) {
    if (dim.ends_with('L')) dim.remove_suffix(1);  // Written by Python 2.
    const std::optional<int64_t> number = ParseNumber<int64_t>(dim);
    if (!number) return malformed;
    header.shape.push_back(*number);
  }
  return header;
}

Result<kw_tensor> Geometry(const Header& header) {
  std::string_view type = header.descr;
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);
  const auto* known = std::ranges::find(kDTypes, type, &Spelling::name);
  if (known == kDTypes.end()) {
    // How ml_dtypes' types come out of numpy.save.
    const bool raw = type == "V1" || type == "V2" || type == "f1";
    return Fail(KW_BAD_DATA, "has the NumPy dtype \"{}\", which Keyway lacks; {}", header.descr,
                raw ? ".npy cannot name bf16 or f8e4m3, so save those as .safetensors"
                    : "convert it to a float, bool, a signed integer, uint8 or uint32");
  }
  kw_tensor tensor = KW_TRY(MakeTensor(known->dtype, header.shape));
  if (header.fortran_order) {
    Dims order;
    for (int axis = tensor.rank - 1; axis >= 0; --axis) order.push_back(axis);
    SetDenseStrides(tensor, order);
  }
  return tensor;
}

Result<FileContents> Parse(std::string_view file, const DTypes& /*dtypes*/) {
  if (!file.starts_with(kMagic) || file.size() < kMagic.size() + 2) {
    return Fail(KW_BAD_DATA, "does not start as a .npy file does; save it with numpy.save");
  }
  const int version = static_cast<uint8_t>(file[kMagic.size()]);
  if (version < 1 || version > 3) {
    return Fail(KW_BAD_DATA, "is .npy version {}; save it as version 1, 2 or 3", version);
  }
  const auto [text, data] =
      KW_TRY(SplitHeader(file.substr(kMagic.size() + 2), version == 1 ? 2 : 4));
  const Header header = KW_TRY(ParseHeader(text));
  const kw_tensor geometry = KW_TRY(Geometry(header));
  const auto size = static_cast<size_t>(ByteSize(geometry));
  if (data.size() < size) {
    return Fail(
        KW_BAD_DATA,
        "is truncated: it has {} of the {} bytes that shape {} needs; copy or save it again",
        data.size(), size, Format(header.shape));
  }
  return FileContents{{{.dtype = std::string(header.descr),
                        .shape = header.shape,
                        .bytes = data.substr(0, size),
                        .big_endian = header.descr.starts_with('>'),
                        .geometry = geometry}}};
}

Result<std::string> Spell(kw_dtype dtype, const DTypes& dtypes) {
  const auto* known = std::ranges::find(kDTypes, dtype, &Spelling::dtype);
  if (known == kDTypes.end()) {
    return Fail(KW_INVALID_ARGUMENT, "NumPy has no dtype for {}; write a {} file instead",
                dtypes.Name(dtype), KW_BLOCK_LENGTH(dtype) > 1 ? ".gguf" : ".safetensors");
  }
  return fmt::format("{}{}", KW_BLOCK_BYTES(dtype) == 1 ? '|' : '<', known->name);
}

// Version 1, which has room for any shape of rank 8.
Result<std::string> WriteHeader(FileContents& contents) {
  constexpr size_t kAlignment = 64, kLengthSize = 2;
  const StoredTensor& tensor = contents.tensors.front();
  const std::string start = std::string(kMagic) + '\1' + '\0';
  std::string dict =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", tensor.dtype,
                  fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  dict.append(kAlignment - 1 - (start.size() + kLengthSize + dict.size()) % kAlignment, ' ');
  return start + WithLength(dict + '\n', kLengthSize);
}

}  // namespace

const FileKind kNpy = {".npy", false, Parse, Spell, WriteHeader};

}  // namespace keyway::host
