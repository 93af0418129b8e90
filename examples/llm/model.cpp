#include "model.h"

#include <optional>

#include "fail.h"

namespace llm {
namespace {

constexpr const char* kEmbeddings = "token_embd.weight";

// The metadata whose keys start with an architecture's name.
class Settings {
 public:
  Settings(const keyway::File& file, std::string_view architecture)
      : file_(file), prefix_(std::string(architecture) + ".") {}

  const std::string& path() const { return file_.path(); }

  template <class T>
  T Get(const char* key, T absent) const {
    return file_.Metadata<T>(prefix_ + key, absent);
  }

  int64_t Size(const char* key, std::optional<int64_t> absent = {}) const {
    constexpr int64_t kLargest = 1 << 24;
    const int64_t size = absent ? Get(key, *absent) : file_.Metadata<int64_t>(prefix_ + key);
    if (size < 1 || size > kLargest) {
      Fail("{}: its {}{} is {}, which is outside the limits of 1 and {}; convert the model again",
           path(), prefix_, key, size, kLargest);
    }
    return size;
  }

 private:
  const keyway::File& file_;
  std::string prefix_;
};

// Llama 3's scaling is not here, but in the tensor rope_freqs.weight.
std::vector<keyway::Attr> RopeAttributes(const Settings& settings, const Model& model) {
  std::vector<keyway::Attr> rope = {
      {"n_dims", settings.Size("rope.dimension_count", model.head_size)},
      {"base", settings.Get("rope.freq_base", 10000.0)},
      {"attn_factor", settings.Get("rope.scaling.attn_factor", 1.0)}};
  const auto scaling = settings.Get<std::string_view>("rope.scaling.type", "linear");
  const double factor = settings.Get("rope.scaling.factor", settings.Get("rope.scale_linear", 0.0));
  if (scaling != "none" && scaling != "linear" && scaling != "yarn") {
    Fail("{}: its rope scaling is \"{}\"; use a model with none, linear, yarn or Llama 3's",
         settings.path(), scaling);
  }
  if (scaling != "none" && factor != 0) rope.emplace_back("freq_scale", 1 / factor);
  if (scaling == "yarn") {
    rope.insert(rope.end(), {{"ext_factor", 1.0},
                             {"n_ctx_orig",
                              settings.Size("rope.scaling.original_context_length", model.context)},
                             {"beta_fast", settings.Get("rope.scaling.yarn_beta_fast", 32.0)},
                             {"beta_slow", settings.Get("rope.scaling.yarn_beta_slow", 1.0)}});
  }
  return rope;
}

}  // namespace

Model::Model(const keyway::File& source) : file(source) {
  const auto architecture = file.Metadata<std::string_view>("general.architecture");
  if (architecture != "llama" && architecture != "gpt2") {
    Fail("{}: its architecture is \"{}\"; use a model of the llama or gpt2 architecture",
         file.path(), architecture);
  }
  const Settings settings(file, architecture);
  if (settings.Get<int64_t>("expert_count", 0) > 0)
    Fail("{}: is a mixture of experts; use a dense model", file.path());
  for (std::string& name : file.TensorNames()) tensors.insert(std::move(name));

  is_gpt2 = architecture == "gpt2";
  embeddings = file.Get(kEmbeddings);
  vocabulary = file.Get(Has("output.weight") ? "output.weight" : kEmbeddings).dims[0];
  context = settings.Size("context_length");
  width = settings.Size("embedding_length");
  layers = settings.Size("block_count");
  heads = settings.Size("attention.head_count");
  kv_heads = settings.Size("attention.head_count_kv", heads);
  head_size = settings.Size("attention.key_length", width / heads);
  epsilon = settings.Get(
      is_gpt2 ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", 1e-5);
  if (!is_gpt2) rope = RopeAttributes(settings, *this);
  if (vocabulary == 0 || !std::ranges::equal(embeddings.shape(), std::array{vocabulary, width})) {
    Fail("{}: its {} is not {} rows of {}; convert the model again", file.path(), kEmbeddings,
         vocabulary, width);
  }
}

void Model::Embed(int64_t token, std::byte* row) const {
  file.Read(kEmbeddings, token * embeddings.strides[0], row, embeddings.strides[0]);
}

}  // namespace llm
