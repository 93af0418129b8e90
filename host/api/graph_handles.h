// What stands behind the C API's graphs, values and programs.
#pragma once

#include <map>
#include <unordered_map>

#include "api/handles.h"
#include "graph/program.h"

namespace keyway::host {

// A value has the tag of the graph that made it in its upper half, and its position plus one in the
// lower.
class ValueCodec {
 public:
  ValueCodec() { Branch(0); }

  // For a copy of a graph: tensors from `first` on get a tag of their own.
  void Branch(TensorId first);

  kw_value Encode(TensorId id) const;
  // `count` is the number of tensors. Zero is an error unless `optional`, and then gives kNoId.
  Result<TensorId> Decode(kw_value value, TensorId count, bool optional = false) const;

 private:
  std::map<TensorId, kw_value, std::greater<>> tags_;  // By the first tensor to have each.
};

// What a kw_value_info points to.
struct Inspection {
  kw_tensor tensor;
  std::string name;
  std::vector<kw_value> sources;
  std::vector<Argument> arguments;
  std::vector<kw_attr> attrs;
  std::vector<const kw_attr*> attr_pointers;
};

}  // namespace keyway::host

struct kw_graph {
  keyway::host::Result<keyway::host::TensorId> Id(kw_value value) const {
    return codec.Decode(value, graph.tensor_count());
  }
  keyway::host::Result<std::vector<keyway::host::TensorId>> Ids(const kw_value* values,
                                                                size_t count,
                                                                bool optional = false) const;

  const keyway::host::Dispatcher& host;
  keyway::host::Graph graph;
  keyway::host::ValueCodec codec;
  std::unordered_map<keyway::host::TensorId, keyway::host::Inspection> inspections;
};

struct kw_program {
  std::unique_ptr<keyway::host::Program> program;
  keyway::host::ValueCodec codec;
};
