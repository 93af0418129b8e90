// One sequence of tokens on its way through a model: its KV cache, and the programs that share it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "keyway/device.hpp"
#include "network.h"
#include "profile.h"
#include "tokenizer.h"

namespace llm {

struct SessionOptions {
  // The most tokens that go through the model together.
  int64_t batch = 256;
  // By default f32 for a model that is all f32, and otherwise f16.
  kw_dtype cache = KW_NONE;
  // Where the weights and the KV cache live and the model runs. By default the CPU.
  std::optional<std::string> device;
  Profile* profile = nullptr;
};

class Session {
 public:
  using Logits = std::span<const float>;
  // Receives the logits that follow tokens[index].
  using Visit = std::function<void(int64_t index, Logits logits)>;

  Session(const keyway::Host& host, const Model& model, int64_t capacity, SessionOptions options);

  int64_t length() const { return length_; }
  bool full() const { return length_ == capacity_; }
  // Forgets all but the first `length` tokens.
  void Rewind(int64_t length) { length_ = length; }

  // Appends at least one token. The logits that follow the last are good until the next call.
  Logits Feed(std::span<const Token> tokens);
  // The same, with the logits of every token from tokens[first] on.
  void Feed(std::span<const Token> tokens, int64_t first, const Visit& visit);

 private:
  // A graph for one number of tokens, and its program.
  struct Stage {
    keyway::Graph graph;
    keyway::Value output;
    keyway::Program program;
    std::vector<float> fetched;  // The output, if that is on a device.
  };

  keyway::Tensor Allocate(kw_dtype dtype, keyway::List<int64_t> shape);
  Stage Compile(const std::function<keyway::Value(keyway::Graph&, Network&)>& build) const;
  Stage& BodyFor(int64_t count);
  Stage& HeadFor(int64_t rows);
  // Its output is on the host, and good until the next run of that stage.
  const float* Run(Stage& stage, bool decodes) const;

  keyway::Host host_;
  keyway::Device device_;
  const Model& model_;
  SessionOptions options_;
  int64_t capacity_;
  int64_t length_ = 0;

  // What the graphs borrow, so that no program is compiled twice.
  std::vector<keyway::DeviceTensor> memory_;
  std::vector<LayerCache> cache_;
  std::vector<int32_t> positions_;
  std::vector<std::byte> embeddings_;
  int32_t new_length_ = 0;
  std::vector<float> head_input_;

  std::map<int64_t, Stage> bodies_, heads_;
};

}  // namespace llm
