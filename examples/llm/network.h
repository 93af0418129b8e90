// A model's arithmetic, as nodes of a graph.
#pragma once

#include <map>
#include <string>

#include "keyway/graph.hpp"
#include "model.h"

namespace llm {

// The tensors that change from one batch of tokens to the next.
struct Batch {
  keyway::Value embeddings;  // [count, width], as the file has them.
  keyway::Value positions;   // i32[count]
  keyway::Value length;      // i32[1]: the last position, plus one.
};

// A layer's keys and values, each [1, kv_heads, capacity, head_size].
struct LayerCache {
  keyway::Tensor keys, values;
};

// The network is cut after its last attention. All tokens need the body, which fills the cache, but
// only those whose logits are wanted need the head.
class Network {
 public:
  Network(const Model& model, keyway::Graph& graph) : model_(model), graph_(graph) {}

  // Gives f32[count, width].
  keyway::Value Body(const Batch& batch, std::span<const LayerCache> cache);
  // Takes rows of that, and gives f32[rows, vocabulary].
  keyway::Value Head(keyway::Value x);

 private:
  using Value = keyway::Value;

  Value Attention(const std::string& layer, Value x, const Batch& batch, const LayerCache& cache);
  Value FeedForward(const std::string& layer, Value x);

  Value Linear(const std::string& name, Value x);
  Value Norm(const std::string& name, Value x);

  Value Weight(const std::string& name);
  Value Vector(const std::string& name);
  Value InF32(Value x);

  const Model& model_;
  keyway::Graph& graph_;
  std::map<std::string, Value> weights_;
};

}  // namespace llm
