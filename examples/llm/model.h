// A model's file, and the settings that its metadata gives.
#pragma once

#include <set>
#include <string>

#include "keyway/file.hpp"

namespace llm {

struct Model {
  // Fails for an architecture other than llama and gpt2.
  explicit Model(const keyway::File& source);

  bool Has(const std::string& tensor) const { return tensors.contains(tensor); }

  // Copies a token's row of `embeddings`. Reading it in place would bring in the whole table, of
  // which the head has a packed copy already.
  void Embed(int64_t token, std::byte* row) const;

  keyway::File file;
  keyway::Tensor embeddings;
  std::set<std::string> tensors;

  // gpt2 has learned positions, layer_norm and GELU, where llama has rope, rms_norm and SwiGLU.
  bool is_gpt2;
  int64_t vocabulary, context, width, layers, heads, kv_heads, head_size;
  double epsilon;
  // The attributes of rope_pos.
  std::vector<keyway::Attr> rope;
};

}  // namespace llm
