#include "api/graph_handles.h"

#include <random>

namespace keyway::host {

// Random, since a counter would be state that all hosts share.
void ValueCodec::Branch(TensorId first) { tags_[first] = kw_value{std::random_device()()} << 32; }

kw_value ValueCodec::Encode(TensorId id) const {
  return id == kNoId ? 0 : tags_.lower_bound(id)->second | (kw_value(id) + 1);
}

Result<TensorId> ValueCodec::Decode(kw_value value, TensorId count, bool optional) const {
  if (value == 0 && optional) return kNoId;
  if (value == 0) return Fail(KW_INVALID_ARGUMENT, "a value is absent where a tensor is needed");
  const auto id = static_cast<TensorId>(value - 1);
  if (id >= 0 && id < count && Encode(id) == value) return id;
  return Fail(KW_INVALID_ARGUMENT, "the value {:#x} is not a tensor of this graph", value);
}

}  // namespace keyway::host

using namespace keyway::host;

Result<std::vector<TensorId>> kw_graph::Ids(const kw_value* values, size_t count,
                                            bool optional) const {
  if (values == nullptr && count > 0)
    return Fail(KW_INVALID_ARGUMENT, "{} values are counted, but their array is NULL", count);
  std::vector<TensorId> ids;
  for (const kw_value value : std::span(values, count))
    ids.push_back(KW_TRY(codec.Decode(value, graph.tensor_count(), optional)));
  return ids;
}
