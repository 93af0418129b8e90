#include "network.h"

#include <fmt/core.h>

namespace llm {
namespace {

using keyway::Value;

std::string LayerName(int64_t index) { return fmt::format("blk.{}.", index); }

}  // namespace

Value Network::Body(const Batch& batch, std::span<const LayerCache> cache) {
  Value x = InF32(batch.embeddings);
  if (model_.is_gpt2) {
    const Value table = Weight("position_embd.weight");
    x = graph_("add", {x, InF32(graph_("index_select", {table, batch.positions}, {{"axis", 0}}))});
  }
  for (int64_t i = 0; i < model_.layers; ++i) {
    if (i > 0) x = FeedForward(LayerName(i - 1), x);
    x = Attention(LayerName(i), x, batch, cache[i]);
  }
  return x;
}

Value Network::Head(Value x) {
  x = Norm("output_norm", FeedForward(LayerName(model_.layers - 1), x));
  return Linear(model_.Has("output.weight") ? "output" : "token_embd", x);
}

Value Network::Attention(const std::string& layer, Value x, const Batch& batch,
                         const LayerCache& cache) {
  const int64_t count = graph_.Geometry(x).dims[0];
  const Value normed = Norm(layer + "attn_norm", x);
  // Some files have the three projections in one matrix.
  const Value joined =
      model_.Has(layer + "attn_qkv.weight") ? Linear(layer + "attn_qkv", normed) : Value();
  const auto project = [&](const char* name, int64_t first_head, int64_t heads, bool rotates) {
    const int64_t size = model_.head_size;
    Value y = joined ? graph_.Slice(joined, 1, first_head * size, (first_head + heads) * size)
                     : Linear(layer + name, normed);
    y = graph_.Reshape(y, {1, count, heads, size});
    if (rotates)
      y = graph_("rope_pos", {y, batch.positions, Vector("rope_freqs.weight")}, model_.rope);
    return graph_.Permute(y, {0, 2, 1, 3});
  };
  const Value q = project("attn_q", 0, model_.heads, !model_.is_gpt2);
  const Value k = project("attn_k", model_.heads, model_.kv_heads, !model_.is_gpt2);
  const Value v = project("attn_v", model_.heads + model_.kv_heads, model_.kv_heads, false);

  const Value keys = graph_("set_rows", {graph_.Leaf(cache.keys), k, batch.positions});
  const Value values = graph_("set_rows", {graph_.Leaf(cache.values), v, batch.positions});
  Value y = graph_("flash_attn", {q, keys, values, batch.length}, {{"causal", true}});
  if (count > 1) y = graph_("contiguize", {graph_.Permute(y, {0, 2, 1, 3})});
  return graph_("add", {x, Linear(layer + "attn_output", graph_.Reshape(y, {count, -1}))});
}

Value Network::FeedForward(const std::string& layer, Value x) {
  const Value normed = Norm(layer + "ffn_norm", x);
  const Value up = Linear(layer + "ffn_up", normed);
  const Value hidden =
      model_.is_gpt2 ? graph_("gelu_tanh", {up})
                     : graph_("glu", {Linear(layer + "ffn_gate", normed), up}, {{"kind", "silu"}});
  return graph_("add", {x, Linear(layer + "ffn_down", hidden)});
}

Value Network::Linear(const std::string& name, Value x) {
  const Value weight = Weight(name + ".weight"), bias = Vector(name + ".bias");
  if (KW_BLOCK_LENGTH(graph_.Geometry(weight).dtype) == 1)
    return graph_("linear", {x, weight, bias});
  const Value product = graph_("qmatmul", {x, weight});
  return bias ? graph_("add", {product, bias}) : product;
}

Value Network::Norm(const std::string& name, Value x) {
  return graph_(model_.is_gpt2 ? "layer_norm" : "rms_norm",
                {x, InF32(Weight(name + ".weight")), Vector(name + ".bias")},
                {{"eps", model_.epsilon}});
}

Value Network::Weight(const std::string& name) {
  Value& leaf = weights_[name];
  if (!leaf) leaf = graph_.Leaf(model_.file.Get(name), name.c_str(), KW_VALUE_CONSTANT);
  return leaf;
}

// In f32, or absent if the file lacks it.
Value Network::Vector(const std::string& name) {
  return model_.Has(name) ? InF32(Weight(name)) : Value();
}

Value Network::InF32(Value x) {
  const kw_dtype dtype = graph_.Geometry(x).dtype;
  if (dtype == KW_F32) return x;
  return KW_BLOCK_LENGTH(dtype) > 1 ? graph_("dequantize", {x})
                                    : graph_("cast", {x}, {{"to", "f32"}});
}

}  // namespace llm
