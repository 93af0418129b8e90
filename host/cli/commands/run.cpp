// keyway run: one call, on tensors in files.
#include "cli/globals.h"
#include "cli/output.h"
#include "contract/call_text.h"
#include "core/text.h"
#include "io/tensor_file.h"

namespace keyway::cli {
namespace {

using host::OwnedTensor;
using host::TensorPath;

// Adds an input or an attribute to `request`. `memory` keeps an input alive.
Status AddWord(const std::string& word, const host::DTypes& dtypes, host::Request& request,
               std::vector<OwnedTensor>& memory) {
  if (word == "-") {
    request.inputs.emplace_back();
    return {};
  }
  // A file comes first, since its name may have an equals sign.
  const Result<TensorPath> path = TensorPath::Parse(word);
  if (!path) {
    const std::optional<host::Argument> argument = host::ParseArgument(word);
    if (!argument) return path.error();
    request.arguments.push_back(*argument);
    return {};
  }
  const host::TensorFile file = KW_TRY(host::TensorFile::Open(path->file, dtypes));
  request.inputs.push_back(memory.emplace_back(KW_TRY(file.Read(path->name))).view);
  return {};
}

// The positions of the outputs that this call has.
std::vector<size_t> PresentOutputs(const host::Call& call) {
  std::vector<size_t> present;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (host::Present(call.outputs[i])) present.push_back(i);
  }
  return present;
}

Result<Exit> Run(const Arguments& arguments) {
  const auto dispatcher = KW_TRY(OpenHost(arguments));
  const host::DTypes& dtypes = dispatcher->registry().dtypes();
  const host::Op& op = *KW_TRY(dispatcher->registry().catalogue().Find(arguments.Text("OP")));

  host::Request request{&op};
  std::vector<OwnedTensor> memory;
  for (const std::string& word : arguments.List("IN"))
    KW_TRY(AddWord(word, dtypes, request, memory));
  host::Call call = KW_TRY(Bind(request, dtypes));

  const std::vector<size_t> present = PresentOutputs(call);
  const std::vector<std::string> places = arguments.List("--output");
  if (places.size() != present.size()) {
    const auto name = [&](size_t i) { return op.outputs[i].name; };
    return UsageError(fmt::format("this call of {} has {} ({}), but {} given; give one -o for each",
                                  op.name, Count(present.size(), "output"),
                                  host::Join(host::Collect(present, name)),
                                  Count(places.size(), "file")));
  }
  std::vector<host::TensorToWrite> results;
  for (const size_t i : present) {
    const TensorPath path = KW_TRY(TensorPath::Parse(places[results.size()]));
    call.outputs[i] = memory.emplace_back(KW_TRY(OwnedTensor::Allocate(call.outputs[i]))).view;
    results.push_back({path, op.outputs[i].name, call.outputs[i]});
  }

  host::Policy policy;
  if (arguments.Has("--provider")) policy.require = op.name + "=" + arguments.Text("--provider");
  const auto plan = KW_TRY(dispatcher->MakePlan(call, policy));
  const host::Buffer workspace = KW_TRY(host::Buffer::Allocate(plan->workspace_size()));
  KW_TRY(plan->Run(call, workspace.data()));
  KW_TRY(WriteTensors(results, dtypes));

  Print("{} ran on {}", op.name, plan->kernel().Name());
  Table table({}, "  ");
  for (size_t i = 0; i < results.size(); ++i) {
    table.Add({results[i].default_name, dtypes.Describe(results[i].tensor), "-> " + places[i]});
  }
  table.Print();
  return Exit::kSuccess;
}

const Registration kRun(
    {"run",
     Group::kRun,
     "Run one call on tensors in files.",
     Run,
     {{.name = "OP", .help = "The op to call.", .required = true},
      {"IN",
       "Inputs (x.npy, m.safetensors:name, m.gguf:name, - if absent) and attributes (name=value).",
       Takes::kMany},
      {"-o,--output",
       "Where an output goes: y.npy, m.safetensors[:name] or m.gguf[:name]. One for each.",
       Takes::kMany, true, "OUT"},
      {.name = "--provider", .help = "Run on this provider or fail.", .value_name = "PROVIDER"}}});

}  // namespace
}  // namespace keyway::cli
