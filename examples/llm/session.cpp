#include "session.h"

#include <algorithm>
#include <numeric>

#include "fail.h"

namespace llm {
namespace {

// A row of logits is far larger than a row of anything else.
constexpr int64_t kMostHeadRows = 64;

bool IsAllF32(const Model& model) {
  return std::ranges::all_of(
      model.tensors, [&](const std::string& name) { return model.file.Get(name).dtype == KW_F32; });
}

}  // namespace

Session::Session(const keyway::Host& host, const Model& model, int64_t capacity,
                 SessionOptions options)
    : host_(host),
      device_(host, options.device.value_or("cpu").c_str()),
      model_(model),
      options_(std::move(options)),
      capacity_(capacity),
      positions_(std::min(options_.batch, capacity)),
      embeddings_(positions_.size() * model.embeddings.strides[0]),
      head_input_(kMostHeadRows * model.width) {
  if (options_.cache == KW_NONE) options_.cache = IsAllF32(model) ? KW_F32 : KW_F16;
  // While a matrix is being packed it is in memory twice, so the largest goes first.
  HeadFor(1);
  const std::array shape = {int64_t{1}, model.kv_heads, capacity, model.head_size};
  while (std::ssize(cache_) < model.layers)
    cache_.push_back({Allocate(options_.cache, shape), Allocate(options_.cache, shape)});
}

// On the CPU, its pages cost nothing until they are written.
keyway::Tensor Session::Allocate(kw_dtype dtype, keyway::List<int64_t> shape) {
  try {
    return memory_.emplace_back(device_.Allocate(dtype, shape));
  } catch (const keyway::Error& error) {
    if (error.code() != KW_OUT_OF_MEMORY) throw;
    Fail("cannot allocate a KV cache for {} tokens; ask for fewer", capacity_);
  }
}

Session::Stage Session::Compile(
    const std::function<keyway::Value(keyway::Graph&, Network&)>& build) const {
  // The defaults would refuse the embeddings of the largest models.
  keyway::GraphLimits limits;
  limits.elements = limits.bytes = int64_t{1} << 40;
  keyway::Graph graph(host_, limits);
  Network network(model_, graph);
  keyway::Value output;
  try {
    output = build(graph, network);
  } catch (const keyway::Error& error) {
    if (error.code() != KW_INVALID_ARGUMENT) throw;
    Fail("{}: its tensors do not fit its settings ({}); convert the model again",
         model_.file.path(), error.what());
  }
  keyway::CompileOptions placement;
  placement.device = device_.id();
  keyway::Program program = graph.Compile({output}, placement);
  return {std::move(graph), output, std::move(program), {}};
}

Session::Stage& Session::BodyFor(int64_t count) {
  const auto build = [&](keyway::Graph& graph, Network& network) {
    const keyway::Tensor rows(model_.embeddings.dtype, embeddings_.data(), {count, model_.width});
    return network.Body({graph.Leaf(rows, "embeddings"),
                         graph.Leaf(keyway::Tensor(positions_.data(), {count}), "positions"),
                         graph.Leaf(keyway::Tensor(&new_length_, {1}), "length")},
                        cache_);
  };
  if (!bodies_.contains(count)) bodies_.emplace(count, Compile(build));
  return bodies_.at(count);
}

Session::Stage& Session::HeadFor(int64_t rows) {
  const auto build = [&](keyway::Graph& graph, Network& network) {
    return network.Head(graph.Leaf(keyway::Tensor(head_input_.data(), {rows, model_.width}), "x"));
  };
  if (!heads_.contains(rows)) heads_.emplace(rows, Compile(build));
  return heads_.at(rows);
}

const float* Session::Run(Stage& stage, bool decodes) const {
  if (options_.profile != nullptr) {
    options_.profile->Run(stage.program, device_, decodes ? "decode" : "prefill");
  } else {
    stage.program.Run();
  }
  const keyway::Tensor output = stage.graph.Geometry(stage.output);
  if (output.device.kind == KW_DEVICE_CPU) return static_cast<const float*>(output.data);
  stage.fetched = stage.graph.Read<float>(stage.output);
  return stage.fetched.data();
}

Session::Logits Session::Feed(std::span<const Token> tokens) {
  Logits last;
  Feed(tokens, std::ssize(tokens) - 1, [&](int64_t, Logits logits) { last = logits; });
  return last;
}

void Session::Feed(std::span<const Token> tokens, int64_t first, const Visit& visit) {
  const int64_t total = std::ssize(tokens), width = model_.width, size = model_.vocabulary;
  for (int64_t begin = 0; begin < total; begin += options_.batch) {
    const int64_t count = std::min(options_.batch, total - begin), end = begin + count;
    for (int64_t i = 0; i < count; ++i)
      model_.Embed(tokens[begin + i], &embeddings_[i * model_.embeddings.strides[0]]);
    std::iota(positions_.begin(), positions_.begin() + count, length_);
    new_length_ = static_cast<int32_t>(length_ + count);
    const float* const hidden = Run(BodyFor(count), total == 1);
    length_ = new_length_;

    for (int64_t top = std::max(begin, first); top < end; top += kMostHeadRows) {
      const int64_t rows = std::min(kMostHeadRows, end - top);
      std::copy_n(hidden + (top - begin) * width, rows * width, head_input_.begin());
      const float* const logits = Run(HeadFor(rows), total == 1);
      for (int64_t row = 0; row < rows; ++row) visit(top + row, Logits(logits + row * size, size));
    }
  }
}

}  // namespace llm
