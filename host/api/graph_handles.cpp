#include "api/graph_handles.h"

#include <random>

namespace keyway::host {

// Random, since a counter would be state that all hosts share.
ValueCodec::ValueCodec() : lineage_(kw_value{std::random_device()()} << 32) {}

Result<TensorId> ValueCodec::Decode(kw_value value, TensorId count, bool optional) const {
  if (value == 0 && optional) return kNoId;
  if (value == 0) return Fail(KW_INVALID_ARGUMENT, "a value is absent where a tensor is needed");
  if (const kw_value id = (value ^ lineage_) - 1; id < static_cast<kw_value>(count))
    return static_cast<TensorId>(id);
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
