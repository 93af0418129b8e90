// keyway/graph.h, with values as integers. keyway/_graph.py builds the public classes on it.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <set>

#include "attributes.h"
#include "module.h"
#include "program.h"

namespace keyway::python {
namespace {

using Values = std::vector<kw_value>;

class Graph {
 public:
  Graph(int64_t tensors, int64_t nodes, int64_t elements, int64_t bytes) {
    const kw_graph_limits limits{sizeof limits, tensors, nodes, elements, bytes};
    kw_graph* graph = nullptr;
    Check(kw_graph_create(host_.get(), &limits, &graph));
    graph_.reset(graph);
  }

  kw_value Input(nb::handle layout, const char* name) {
    return AddLeaf(FromLayout(layout), name, KW_VALUE_BOUND);
  }

  kw_value Borrow(nb::handle array, const char* name, uint32_t flags) {
    const View view = ViewOf(array, Access::kRead, {"Graph", "a leaf"});
    const kw_value leaf = AddLeaf(view.tensor, name, flags);
    loans_.push_back({nb::borrow(array), view.tensor.data});
    kind_ = std::max(kind_, view.kind);
    return leaf;
  }

  Values Apply(const char* op, const Values& inputs, const nb::dict& keywords,
               const Values& targets) {
    const Attributes attributes(op, keywords);
    const kw_node node{.struct_size = sizeof node,
                       .input_count = static_cast<uint32_t>(inputs.size()),
                       .attr_count = attributes.size(),
                       .target_count = static_cast<uint32_t>(targets.size()),
                       .op = op,
                       .inputs = inputs.data(),
                       .attrs = attributes.data(),
                       .targets = targets.data()};
    constexpr uint32_t kMostOutputs = 64;
    Values results(kMostOutputs);
    uint32_t count = kMostOutputs;
    Use(kw_graph_apply, &node, results.data(), &count);
    results.resize(std::min(count, kMostOutputs));
    return results;
  }

  void Mark(kw_value value, uint32_t flags) { Use(kw_graph_mark, value, nullptr, flags); }

  nb::tuple Inspect(kw_value value) {
    const Facts facts = FactsOf(value);
    return nb::make_tuple(ToLayout(facts.tensor), facts.name, facts.op, facts.base, facts.gradient);
  }

  void CheckSupported(kw_value value) { Use(kw_graph_supports, value, CurrentPolicy().get()); }

  void Backward(const Values& losses, const Values& seeds) {
    const kw_backward_options backward{.struct_size = sizeof backward,
                                       .losses = losses.data(),
                                       .seeds = seeds.empty() ? nullptr : seeds.data(),
                                       .count = losses.size()};
    if (!seeds.empty() && seeds.size() != losses.size())
      throw nb::value_error("backward: give one seed for each loss, or none");
    Use(kw_graph_backward, &backward);
  }

  // `written` are those of the inputs that a run may change.
  Program* Compile(const Values& inputs, const Values& written, const Values& outputs,
                   bool literal) {
    CheckLoans(loans_);
    std::vector<Port> in = Ports(inputs, "input", written), out = Ports(outputs, "output", outputs);
    for (const Port& port : out) Mark(port.value, KW_VALUE_BOUND);
    const CurrentPolicy policy;
    const kw_compile_options options{sizeof options, literal, outputs.data(), outputs.size(),
                                     policy.get()};
    kw_program* program = nullptr;
    Use(kw_graph_compile, &options, &program);
    return new Program(host_, program, std::move(in), std::move(out), kind_, device_, loans_);
  }

 private:
  // What outlasts a kw_value_info.
  struct Facts {
    kw_tensor tensor;
    std::string name, op;
    kw_value base, gradient;
  };

  // Calls function(graph, arguments...) for one thread at a time.
  template <class Function, class... Arguments>
  void Use(Function function, Arguments... arguments) {
    CheckWithoutGil([&] {
      const std::lock_guard lock(mutex_);
      return function(graph_.get(), arguments...);
    });
  }

  kw_value AddLeaf(const kw_tensor& tensor, const char* name, uint32_t flags) {
    kw_value leaf = 0;
    Use(kw_graph_leaf, &tensor, name, flags, &leaf);
    if (tensor.device.kind != KW_DEVICE_CPU) device_ = tensor.device;
    return leaf;
  }

  Facts FactsOf(kw_value value) {
    Facts facts{};
    Use([&](kw_graph* graph) {
      kw_value_info info{.struct_size = sizeof info};
      kw_error* const error = kw_graph_inspect(graph, value, &info);
      if (error == nullptr)
        facts = {*info.tensor, info.name, info.op ? info.op : "", info.base, info.gradient};
      return error;
    });
    return facts;
  }

  std::vector<Port> Ports(const Values& values, const std::string& side, const Values& written) {
    const std::set<kw_value> is_written(written.begin(), written.end());
    std::vector<Port> ports;
    for (const kw_value value : values) {
      const Facts facts = FactsOf(value);
      ports.push_back(
          {value, facts.tensor, is_written.contains(value) ? Access::kWrite : Access::kRead,
           side + ' ' + (facts.name.empty() ? std::to_string(ports.size()) : facts.name)});
    }
    return ports;
  }

  const Host host_ = CurrentHost();
  std::vector<Loan> loans_;
  std::unique_ptr<kw_graph, decltype(&kw_graph_destroy)> graph_{nullptr, kw_graph_destroy};
  std::mutex mutex_;
  Kind kind_ = Kind::kNumPy;
  kw_device device_{};
};

}  // namespace

void BindGraph(nb::module_& module) {
  using namespace nb::literals;
  module.attr("CONSTANT") = int{KW_VALUE_CONSTANT};
  module.attr("PARAMETER") = int{KW_VALUE_PARAMETER};

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<int64_t, int64_t, int64_t, int64_t>())
      .def("input", &Graph::Input)
      .def("borrow", &Graph::Borrow)
      .def("apply", &Graph::Apply)
      .def("mark", &Graph::Mark)
      .def("inspect", &Graph::Inspect)
      .def("check_supported", &Graph::CheckSupported)
      .def("backward", &Graph::Backward)
      .def("compile", &Graph::Compile);

  nb::class_<Program>(module, "Program", "A compiled graph. Threads take turns to run it.")
      .def("run", &Program::Run, "inputs"_a = nb::tuple(), "outputs"_a = nb::none(),
           "Runs it on arrays in the order of Graph.compile(), and returns the outputs.")
      .def("describe", &Program::Describe, "format"_a = "text",
           "Each step with its kernel and its memory, as text, dot or json.");
}

}  // namespace keyway::python
