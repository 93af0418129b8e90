// The callables of keyway.ops. A call runs no Python code unless it fails.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_map>

#include "attributes.h"
#include "module.h"
#include "tensors.h"

namespace keyway::python {
namespace {

// The arrays of one side of a call, with None for an absent one.
class Operands {
 public:
  struct Slot {
    nb::object array = nb::none();
    View view;
  };

  explicit Operands(size_t count) : slots_(count) {}

  size_t size() const { return slots_.size(); }
  Slot& operator[](size_t i) { return slots_[i]; }

  const kw_tensor* const* Pointers() {
    pointers_.resize(slots_.size());
    std::ranges::transform(slots_, pointers_.begin(), [](const Slot& s) { return s.view.get(); });
    return pointers_.data();
  }

 private:
  std::vector<Slot> slots_;
  std::vector<const kw_tensor*> pointers_;
};

class Op {
 public:
  // For each output, `updates` has the position of the input that it updates, or -1, and `partial`
  // says whether the op leaves some of it unwritten.
  Op(std::string name, std::vector<std::string> inputs, std::vector<int> updates,
     std::vector<int> partial)
      : name_(std::move(name)),
        inputs_(std::move(inputs)),
        updates_(std::move(updates)),
        partial_(std::move(partial)) {}

  nb::object Call(const nb::args& positional, const nb::kwargs& keywords) {
    Operands inputs(std::max(positional.size(), inputs_.size())), outputs(updates_.size());
    for (size_t i = 0; i < positional.size(); ++i) inputs[i].array = positional[i];
    Attributes attributes;
    for (const auto [name, value] : keywords) {
      const std::string_view text = nb::cast<const char*>(name);
      const size_t i = std::ranges::find(inputs_, text) - inputs_.begin();
      if (text == "out") {
        TakeOutputs(value, outputs);
      } else if (i == inputs_.size()) {
        attributes.Add(name_.c_str(), name, value);
      } else if (i >= positional.size()) {
        inputs[i].array = nb::borrow(value);
      } else {
        Raise(PyExc_TypeError, "%s: %U is given twice; give it once", name_.c_str(), name.ptr());
      }
    }

    Kind kind = Kind::kNumPy;
    kw_device device{};
    const auto view = [&](Operands::Slot& slot, Access access, const char* name) {
      slot.view = ViewOf(slot.array, access, {name_.c_str(), name});
      if (slot.view.kind != Kind::kTorch) return;
      RefuseTracked(slot.array, {name_.c_str(), name});
      kind = Kind::kTorch;
      device = slot.view.tensor.device;
    };
    for (size_t i = 0; i < inputs.size(); ++i) view(inputs[i], Access::kRead, InputName(i));
    bool complete = true;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool in_place = outputs[i].array.is_none() && updates_[i] >= 0;
      if (in_place) outputs[i].array = inputs[updates_[i]].array;
      view(outputs[i], Access::kWrite, in_place ? InputName(updates_[i]) : "out");
      complete &= outputs[i].view.get() != nullptr;
    }

    const Host host = CurrentHost();
    const CurrentPolicy policy;
    kw_request request = Request(inputs, attributes);
    if (!complete) Allocate(Remembered(host.get(), request, attributes), kind, outputs);
    request.output_count = outputs.size();
    request.outputs = outputs.Pointers();
    request.policy = policy.get();
    request.stream = CurrentStream(device);
    CheckWithoutGil([&] { return kw_run(host.get(), &request, nullptr); });

    if (outputs.size() == 1) return outputs[0].array;
    nb::list results;
    for (size_t i = 0; i < outputs.size(); ++i) results.append(outputs[i].array);
    return nb::tuple(results);
  }

  nb::list InferLayouts(const nb::list& layouts, const nb::dict& keywords) const {
    Operands inputs(layouts.size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].view.tensor = FromLayout(layouts[i]);
    const Attributes attributes(name_.c_str(), keywords);
    nb::list results;
    for (const kw_tensor& output : Infer(CurrentHost().get(), Request(inputs, attributes)))
      results.append(output.dtype == KW_NONE ? nb::none() : nb::object(ToLayout(output)));
    return results;
  }

  const std::string& name() const { return name_; }

 private:
  using Inferred = std::vector<kw_tensor>;
  static constexpr size_t kRemembered = 256;

  const char* InputName(size_t i) const {
    return inputs_.empty() ? "an operand" : inputs_[std::min(i, inputs_.size() - 1)].c_str();
  }

  void TakeOutputs(nb::handle out, Operands& outputs) const {
    if (out.is_none()) return;
    const bool several = PyTuple_Check(out.ptr()) || PyList_Check(out.ptr());
    if ((several ? nb::len(out) : 1) != outputs.size()) {
      Raise(PyExc_TypeError, "%s: out must have %zu of arrays or None, one for each output",
            name_.c_str(), outputs.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i].array = several ? nb::object(out[i]) : nb::borrow(out);
  }

  kw_request Request(Operands& inputs, const Attributes& attributes) const {
    return {.struct_size = sizeof(kw_request),
            .input_count = static_cast<uint32_t>(inputs.size()),
            .attr_count = attributes.size(),
            .op = name_.c_str(),
            .inputs = inputs.Pointers(),
            .attrs = attributes.data()};
  }

  Inferred Infer(kw_host* host, const kw_request& request) const {
    Inferred outputs(updates_.size(), {.struct_size = sizeof(kw_tensor)});
    std::vector<kw_tensor*> pointers;
    for (kw_tensor& output : outputs) pointers.push_back(&output);
    uint32_t count = outputs.size();
    Check(kw_infer(host, &request, pointers.data(), &count));
    return outputs;
  }

  // Inference evaluates the op's rules, which costs more than all the rest of a small call. The
  // result is shared because allocating may let another thread in.
  std::shared_ptr<const Inferred> Remembered(kw_host* host, const kw_request& request,
                                             const Attributes& attributes) {
    key_.clear();
    AppendBytes(key_, &request.input_count);
    for (uint32_t i = 0; i < request.input_count; ++i) {
      static constexpr kw_tensor kAbsent{};
      const kw_tensor& input = request.inputs[i] != nullptr ? *request.inputs[i] : kAbsent;
      AppendBytes(key_, &input.dtype);
      AppendBytes(key_, &input.device);
      AppendBytes(key_, &input.rank);
      AppendBytes(key_, input.dims, input.rank);
    }
    attributes.AppendTo(key_);
    if (const auto known = inferred_.find(key_); known != inferred_.end()) return known->second;
    if (inferred_.size() == kRemembered) inferred_.clear();
    auto outputs = std::make_shared<const Inferred>(Infer(host, request));
    return inferred_[key_] = std::move(outputs);
  }

  void Allocate(const std::shared_ptr<const Inferred>& inferred, Kind kind,
                Operands& outputs) const {
    for (size_t i = 0; i < outputs.size(); ++i) {
      Operands::Slot& slot = outputs[i];
      if (slot.view.get() != nullptr || (*inferred)[i].dtype == KW_NONE) continue;
      slot.view.tensor = (*inferred)[i];
      slot.array = NewArray(kind, slot.view.tensor);
      if (partial_[i] != 0) slot.array[nb::ellipsis()] = nb::int_(0);
    }
  }

  std::string name_;
  std::vector<std::string> inputs_;
  std::vector<int> updates_, partial_;

  // The GIL guards these.
  std::string key_;
  std::unordered_map<std::string, std::shared_ptr<const Inferred>> inferred_;
};

}  // namespace

void BindOp(nb::module_& module) {
  nb::class_<Op>(module, "Op", nb::dynamic_attr())
      .def(nb::init<std::string, std::vector<std::string>, std::vector<int>, std::vector<int>>())
      .def("__call__", &Op::Call)
      .def("__repr__", [](const Op& op) { return "<keyway op " + op.name() + ">"; })
      .def("_infer", &Op::InferLayouts);
}

}  // namespace keyway::python
