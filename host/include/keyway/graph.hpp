// Graphs for C++ applications: a thin layer over graph.h, which documents each call.
//
//   keyway::Graph graph(host);
//   const keyway::Value x = graph.Leaf(keyway::Tensor(input.data(), {64, 512}));
//   const keyway::Value w = graph.Leaf(keyway::Tensor(weights.data(), {10, 512}), "w",
//                                      KW_VALUE_CONSTANT);
//   const keyway::Value y = graph("softmax", {graph("linear", {x, w})});
//   keyway::Program program = graph.Compile({y});
//   program.Run();
//   const std::vector<float> result = graph.Read<float>(y);
#pragma once

#include <algorithm>
#include <cstring>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include "keyway/graph.h"
#include "keyway/keyway.hpp"

namespace keyway {

// A tensor of a graph. `Value()` is an absent operand.
class Value {
 public:
  Value() = default;
  explicit Value(kw_value handle) : handle_(handle) {}

  kw_value get() const { return handle_; }
  explicit operator bool() const { return handle_ != 0; }
  friend bool operator==(Value, Value) = default;

 private:
  kw_value handle_ = 0;
};

struct GraphLimits : kw_graph_limits {
  GraphLimits() : kw_graph_limits{} { struct_size = sizeof(kw_graph_limits); }
};

// Its `outputs` are filled in by Graph::Compile().
struct CompileOptions : kw_compile_options {
  CompileOptions() : kw_compile_options{} { struct_size = sizeof(kw_compile_options); }
};

namespace detail {

static_assert(sizeof(Value) == sizeof(kw_value) && std::is_standard_layout_v<Value>);
inline const kw_value* Handles(std::span<const Value> values) {
  return reinterpret_cast<const kw_value*>(values.data());
}
inline kw_value* Handles(std::vector<Value>& values) {
  return reinterpret_cast<kw_value*>(values.data());
}

inline std::string TakeText(char* text) {
  return std::unique_ptr<char, void (*)(char*)>(text, kw_text_free).get();
}

// Lets C call a function that returns whether to go on, and keeps its exception for afterwards.
template <class Function>
struct Observer {
  template <class... Steps>
  static int32_t Call(void* self, const Steps*... steps) noexcept {
    Observer& observer = *static_cast<Observer*>(self);
    try {
      observer.stopped = !observer.function(*steps...);
    } catch (...) {
      observer.stopped = true;
      observer.thrown = std::current_exception();
    }
    return observer.stopped;
  }

  void Finish(kw_error* error) const {
    if (!stopped) return Check(error);
    kw_error_free(error);
    if (thrown) std::rethrow_exception(thrown);
  }

  Function& function;
  bool stopped = false;
  std::exception_ptr thrown;
};

}  // namespace detail

// Keeps its host alive.
class Program {
 public:
  kw_program* get() const { return program_.get(); }

  void Bind(Value value, const void* data) {
    detail::Check(kw_program_bind(get(), value.get(), const_cast<void*>(data)));
  }

  void Run(void* stream = nullptr) {
    const kw_program_run_options options{sizeof options, stream, nullptr, nullptr};
    detail::Check(kw_program_run(get(), &options));
  }

  // `observe` sees each step that has run, and returns whether to go on.
  template <std::predicate<const kw_step&> Observe>
  void Run(Observe observe, void* stream = nullptr) {
    detail::Observer<Observe> observer{observe, false, {}};
    const kw_program_run_options options{sizeof options, stream, &observer.template Call<kw_step>,
                                         &observer};
    observer.Finish(kw_program_run(get(), &options));
  }

  std::string Describe(const char* format = "text") const {
    char* text = nullptr;
    detail::Check(kw_program_describe(get(), format, &text));
    return detail::TakeText(text);
  }

 private:
  friend class Graph;
  struct Destroy {
    void operator()(kw_program* program) const { kw_program_destroy(program); }
    Host host;
  };

  Program(kw_program* program, Host host) : program_(program, Destroy{std::move(host)}) {}

  std::unique_ptr<kw_program, Destroy> program_;
};

// Keeps its host alive.
class Graph {
 public:
  explicit Graph(const Host& host, const GraphLimits& limits = {}) : graph_(nullptr, {host}) {
    kw_graph* graph = nullptr;
    detail::Check(kw_graph_create(host.get(), &limits, &graph));
    graph_.reset(graph);
  }

  kw_graph* get() const { return graph_.get(); }

  Graph Copy() const {
    kw_graph* copy = nullptr;
    detail::Check(kw_graph_copy(get(), &copy));
    return Graph(Owner(copy, graph_.get_deleter()));
  }

  // ---- Building ----

  // It borrows the tensor's data, if that has any.
  Value Leaf(const kw_tensor& tensor, const char* name = nullptr, uint32_t flags = 0) {
    kw_value leaf = 0;
    detail::Check(kw_graph_leaf(get(), &tensor, name, flags, &leaf));
    return Value(leaf);
  }
  Value Leaf(kw_dtype dtype, List<int64_t> shape, const char* name = nullptr, uint32_t flags = 0) {
    return Leaf(Tensor(dtype, nullptr, shape), name, flags);
  }

  // All of an op's results.
  std::vector<Value> Apply(const char* op, List<Value> inputs, List<Attr> attrs = {},
                           List<Value> targets = {}) {
    const detail::Request request(op, {}, {}, attrs, nullptr);
    const kw_node node{sizeof node,
                       static_cast<uint32_t>(inputs.size()),
                       request.attr_count,
                       static_cast<uint32_t>(targets.size()),
                       op,
                       detail::Handles(inputs),
                       request.attrs,
                       detail::Handles(targets)};
    uint32_t count = 64;  // No op has more outputs.
    std::vector<Value> results(count);
    detail::Check(kw_graph_apply(get(), &node, detail::Handles(results), &count));
    results.resize(count);
    return results;
  }
  // Its first result.
  Value operator()(const char* op, List<Value> inputs, List<Attr> attrs = {},
                   List<Value> targets = {}) {
    return Apply(op, inputs, attrs, targets)[0];
  }

  Value Reshape(Value x, List<int64_t> shape) {
    return (*this)("reshape", {x}, {{"shape", shape}});
  }
  Value Permute(Value x, List<int64_t> axes) { return (*this)("permute", {x}, {{"axes", axes}}); }
  Value Transpose(Value x) { return (*this)("transpose", {x}); }
  Value Slice(Value x, int64_t axis, int64_t start, int64_t stop, int64_t step = 1) {
    return (*this)("slice", {x},
                   {{"axis", axis}, {"start", start}, {"stop", stop}, {"step", step}});
  }
  Value Broadcast(Value x, List<int64_t> shape) {
    return (*this)("broadcast", {x}, {{"shape", shape}});
  }
  Value View(Value x, List<int64_t> shape, List<int64_t> strides, int64_t offset = 0) {
    return (*this)("view", {x}, {{"shape", shape}, {"strides", strides}, {"offset", offset}});
  }

  Value Mark(Value value, const char* name, uint32_t flags = 0) {
    detail::Check(kw_graph_mark(get(), value.get(), name, flags));
    return value;
  }
  void SetSource(Value result, uint32_t slot, Value source) {
    detail::Check(kw_graph_set_source(get(), result.get(), slot, source.get()));
  }
  void SetView(Value view, List<int64_t> strides, int64_t offset) {
    if (std::ssize(strides) != Geometry(view).rank)
      throw Error(KW_INVALID_ARGUMENT, "a view needs one stride for each of its axes");
    detail::Check(kw_graph_set_view(get(), view.get(), strides.data(), offset));
  }

  // ---- Looking ----

  kw_value_info Inspect(Value value) {
    kw_value_info info{};
    info.struct_size = sizeof info;
    detail::Check(kw_graph_inspect(get(), value.get(), &info));
    return info;
  }
  // With its data, if it has storage.
  Tensor Geometry(Value value) {
    // The library's struct may be longer or shorter than this program's.
    const kw_tensor* const theirs = Inspect(value).tensor;
    Tensor tensor;
    std::memcpy(static_cast<kw_tensor*>(&tensor), theirs,
                std::min<size_t>(theirs->struct_size, sizeof(kw_tensor)));
    tensor.struct_size = sizeof(kw_tensor);
    return tensor;
  }
  Value Find(const char* name) const {
    kw_value value = 0;
    detail::Check(kw_graph_find(get(), name, &value));
    return Value(value);
  }

  std::vector<Value> Tensors() const { return Listed(KW_LIST_TENSORS, {}); }
  std::vector<Value> Nodes(List<Value> outputs) const { return Listed(KW_LIST_NODES, outputs); }
  std::vector<Value> Leaves(List<Value> outputs) const { return Listed(KW_LIST_LEAVES, outputs); }

  bool Supports(Value value, const Policy* policy = nullptr) const {
    kw_error* const error = kw_graph_supports(get(), value.get(), policy);
    if (kw_error_code(error) != KW_UNAVAILABLE) return detail::Check(error), true;
    kw_error_free(error);
    return false;
  }

  // ---- Storage ----

  void Allocate() { detail::Check(kw_graph_allocate(get(), nullptr, 0)); }
  void Allocate(List<Value> values) {
    if (!values.empty())
      detail::Check(kw_graph_allocate(get(), detail::Handles(values), values.size()));
  }
  void Place(List<Value> values, List<int64_t> offsets) {
    if (values.size() != offsets.size())
      throw Error(KW_INVALID_ARGUMENT, "each tensor to place needs one offset");
    detail::Check(kw_graph_place(get(), detail::Handles(values), offsets.data(), values.size()));
  }

  void ReadBytes(Value value, size_t offset, void* bytes, size_t size) const {
    detail::Check(kw_graph_read_bytes(get(), value.get(), offset, bytes, size));
  }
  void WriteBytes(Value value, size_t offset, const void* bytes, size_t size) {
    detail::Check(kw_graph_write_bytes(get(), value.get(), offset, bytes, size));
  }

  template <class T>
  std::vector<T> Read(Value value) {
    std::vector<T> elements(Geometry(value).numel());
    detail::Check(kw_graph_read(get(), value.get(), kDTypeOf<T>, elements.data(), elements.size()));
    return elements;
  }
  template <class T>
  void Write(Value value, List<T> elements) {
    detail::Check(
        kw_graph_write(get(), value.get(), kDTypeOf<T>, elements.data(), elements.size()));
  }

  // ---- Gradients ----

  void Backward(Value loss, bool accumulate = false) { Backward({loss}, {}, accumulate); }
  void Backward(List<Value> losses, List<Value> seeds, bool accumulate = false) {
    if (!seeds.empty() && seeds.size() != losses.size())
      throw Error(KW_INVALID_ARGUMENT, "each loss needs one seed");
    const kw_backward_options backward{sizeof backward, accumulate, detail::Handles(losses),
                                       seeds.empty() ? nullptr : detail::Handles(seeds),
                                       losses.size()};
    detail::Check(kw_graph_backward(get(), &backward));
  }
  Value Gradient(Value value) { return Value(Inspect(value).gradient); }
  Value Accumulator(Value value) { return Value(Inspect(value).accumulator); }
  void ResetTraining() { detail::Check(kw_graph_reset_training(get())); }

  // ---- Running ----

  Program Compile(List<Value> outputs, CompileOptions options = {}) {
    options.outputs = detail::Handles(outputs);
    options.output_count = outputs.size();
    kw_program* program = nullptr;
    detail::Check(kw_graph_compile(get(), &options, &program));
    return {program, graph_.get_deleter().host};
  }

  struct Difference {
    Value value;
    std::string report;
  };
  // The first node whose result differs between the two policies. `observe` sees both results
  // after each node, and returns whether to go on.
  template <std::predicate<const kw_step&, const kw_step&> Observe>
  std::optional<Difference> Compare(List<Value> outputs, const Policy* first, const Policy* second,
                                    double tolerance, Observe observe) const {
    detail::Observer<Observe> observer{observe, false, {}};
    const kw_compare_options comparison{sizeof comparison,
                                        detail::Handles(outputs),
                                        outputs.size(),
                                        first,
                                        second,
                                        tolerance,
                                        &observer.template Call<kw_step, kw_step>,
                                        &observer};
    kw_value value = 0;
    char* report = nullptr;
    observer.Finish(kw_graph_compare(get(), &comparison, &value, &report));
    if (report == nullptr) return std::nullopt;
    return Difference{Value(value), detail::TakeText(report)};
  }
  std::optional<Difference> Compare(List<Value> outputs, const Policy* first, const Policy* second,
                                    double tolerance = 0) const {
    return Compare(outputs, first, second, tolerance,
                   [](const kw_step&, const kw_step&) { return true; });
  }

 private:
  struct Destroy {
    void operator()(kw_graph* graph) const { kw_graph_destroy(graph); }
    Host host;
  };
  using Owner = std::unique_ptr<kw_graph, Destroy>;

  explicit Graph(Owner graph) : graph_(std::move(graph)) {}

  std::vector<Value> Listed(int32_t which, List<Value> outputs) const {
    std::vector<Value> values;
    for (size_t count = 0;; values.resize(count)) {
      detail::Check(kw_graph_list(get(), which, detail::Handles(outputs), outputs.size(),
                                  detail::Handles(values), &count));
      if (count == values.size()) return values;
    }
  }

  Owner graph_;
};

}  // namespace keyway
