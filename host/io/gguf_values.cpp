#include "io/gguf_values.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "core/text.h"

namespace keyway::host::gguf {
namespace {

constexpr int kDeepestArray = 16;
constexpr uint64_t kItemsShown = 8;

template <class T>
T NumberIn(std::string_view bytes) {
  std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> stored{};
  std::memcpy(&stored, bytes.data(), sizeof stored);
  return static_cast<T>(stored);
}

template <class T>
std::string ShowNumber(std::string_view bytes) {
  return fmt::format("{}", NumberIn<T>(bytes));
}

template <class T>
void KeepNumber(std::string_view bytes, MetadataValues& values) {
  if constexpr (std::is_floating_point_v<T>) {
    values.reals.push_back(NumberIn<T>(bytes));
  } else {
    values.integers.push_back(static_cast<int64_t>(NumberIn<T>(bytes)));
  }
}

void KeepText(std::string_view bytes, MetadataValues& values) {
  values.texts.push_back(bytes.data());
  values.text_sizes.push_back(bytes.size());
}

struct ValueType {
  std::string_view name;
  uint64_t size;                          // For a string or an array, the least.
  std::string (*show)(std::string_view);  // Null for those two.
  void (*keep)(std::string_view, MetadataValues&);
  MetadataValues::Kind kind;
};

template <class T>
constexpr ValueType Numeric(std::string_view name) {
  return {name, sizeof(T), ShowNumber<T>, KeepNumber<T>,
          std::is_same_v<T, bool>       ? MetadataValues::kBool
          : std::is_floating_point_v<T> ? MetadataValues::kReal
                                        : MetadataValues::kInt};
}

// By the number that stands for it.
constexpr std::array<ValueType, 13> kValueTypes = {
    Numeric<uint8_t>("u8"),
    Numeric<int8_t>("i8"),
    Numeric<uint16_t>("u16"),
    Numeric<int16_t>("i16"),
    Numeric<uint32_t>("u32"),
    Numeric<int32_t>("i32"),
    Numeric<float>("f32"),
    Numeric<bool>("bool"),
    ValueType{"string", 8, nullptr, KeepText, MetadataValues::kText},
    ValueType{"array", 12},
    Numeric<uint64_t>("u64"),
    Numeric<int64_t>("i64"),
    Numeric<double>("f64")};
constexpr const ValueType* kString = &kValueTypes[8];
constexpr const ValueType* kArray = &kValueTypes[9];

Result<const ValueType*> ReadType(Cursor& cursor) {
  const auto number = KW_TRY(cursor.Number<uint32_t>());
  if (number >= kValueTypes.size()) return Corrupt("has the unknown value type {}", number);
  return &kValueTypes[number];
}

// Passes over a value, and gives `shown` its text and type unless that is null.
Status ReadValue(Cursor& cursor, const ValueType& type, int depth, Metadatum* shown) {
  if (&type != kArray) {
    const auto bytes = KW_TRY(&type == kString ? cursor.String() : cursor.Bytes(type.size));
    if (shown == nullptr) return {};
    shown->type = type.name;
    shown->text = &type == kString ? std::string(bytes) : type.show(bytes);
    return {};
  }
  if (depth == kDeepestArray) {
    return Fail(KW_LIMIT, "nests arrays deeper than the limit of {}; flatten it", kDeepestArray);
  }
  const ValueType& item_type = *KW_TRY(ReadType(cursor));
  const uint64_t count = KW_TRY(cursor.Count("items", item_type.size));
  std::vector<std::string> first;
  while (shown != nullptr && first.size() < std::min(count, depth < 2 ? kItemsShown : 0)) {
    Metadatum item;
    KW_TRY(ReadValue(cursor, item_type, depth + 1, &item));
    first.push_back(&item_type == kString ? fmt::format("{:?}", item.text) : item.text);
  }
  if (item_type.show != nullptr) {
    KW_TRY(cursor.Bytes((count - first.size()) * item_type.size));
  } else {
    for (uint64_t i = first.size(); i < count; ++i) {
      KW_TRY(ReadValue(cursor, item_type, depth + 1, nullptr));
    }
  }
  if (shown == nullptr) return {};
  if (first.size() < count) first.emplace_back("...");
  shown->type = fmt::format("{}[{}]", item_type.name, count);
  shown->text = fmt::format("[{}]", Join(first));
  return {};
}

}  // namespace

Result<std::string_view> Cursor::Bytes(uint64_t size) {
  if (size > file_.size() - position_) {
    return Corrupt("is truncated: it ends within its header, after {} bytes", file_.size());
  }
  if (position_ + size > kMaxHeaderBytes) {
    return Fail(KW_LIMIT, "its header is over the limit of 100 MB; save it with less metadata");
  }
  return file_.substr(std::exchange(position_, position_ + size), size);
}

Result<std::string_view> Cursor::String() { return Bytes(KW_TRY(Count("bytes of text", 1))); }

Result<uint64_t> Cursor::Count(std::string_view things, uint64_t least_bytes) {
  const auto count = KW_TRY(Number<uint64_t>());
  if (count > kMaxHeaderBytes / least_bytes) {
    return Corrupt("claims a count of {} {}, which would not fit the header's limit of 100 MB",
                   count, things);
  }
  if (count * least_bytes > file_.size() - position_) {
    return Corrupt("is truncated, or claims too large a count: {} {} do not fit in its {} bytes",
                   count, things, file_.size());
  }
  return count;
}

Result<Metadatum> ReadMetadatum(Cursor& cursor) {
  Metadatum item{std::string(KW_TRY(cursor.String()))};
  const std::string context = fmt::format("metadata \"{}\"", item.key);
  const size_t start = cursor.position();
  const ValueType& type = *KW_TRY(ReadType(cursor).In(context));
  KW_TRY(ReadValue(cursor, type, 0, &item).In(context));
  item.bytes = cursor.Since(start);
  return item;
}

Result<MetadataValues> Decode(const Metadatum& item) {
  Cursor cursor(item.bytes);
  const ValueType* type = KW_TRY(ReadType(cursor));
  MetadataValues values{.is_array = type == kArray};
  uint64_t count = 1;
  if (values.is_array) {
    type = KW_TRY(ReadType(cursor));
    count = KW_TRY(cursor.Count("items", type->size));
  }
  if (type == kArray) return Fail(KW_UNAVAILABLE, "is an array of arrays; flatten it");
  values.kind = type->kind;
  for (uint64_t i = 0; i < count; ++i)
    type->keep(KW_TRY(type == kString ? cursor.String() : cursor.Bytes(type->size)), values);
  return values;
}

}  // namespace keyway::host::gguf
