#include "graph/describe.h"

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "dispatch/reports.h"

namespace keyway::host {
namespace {

using Origin = Program::Origin;

const char* HomeName(Origin::Home home) {
  constexpr const char* kNames[] = {"arena", "storage", "constant", "packed", "bound"};
  return kNames[static_cast<size_t>(home)];
}

// "eps=1e-06", for each attribute that is not at its default.
std::vector<std::string> GivenAttributes(const Call& call) {
  return Collect(call.ToRequest().arguments,
                 [](const Argument& given) { return given.name + "=" + Format(given.value); });
}

std::string TypeOf(const Program& program, const kw_tensor* operand) {
  const std::string type = program.host().registry().dtypes().Describe(*operand);
  return IsCpu(operand->device) ? type : type + " on " + Format(operand->device);
}

// "%3 \"x\" f32[2,3] @arena+64"
std::string Mention(const Program& program, const kw_tensor* operand) {
  if (operand == nullptr) return "-";
  const Origin& origin = program.OriginOf(operand);
  return fmt::format("%{}{} {} @{}{}", origin.id,
                     origin.name.empty() ? "" : " " + Dump(Json(origin.name)),
                     TypeOf(program, operand), HomeName(origin.home),
                     origin.home == Origin::Home::kArena ? fmt::format("+{}", origin.offset) : "");
}

std::pair<int64_t, int64_t> ArenaAndPeak(const Program& program) {
  int64_t size = 0, peak = 0;
  for (const MemoryPlan::Arena& arena : program.arenas()) {
    size += arena.storage->size();
    peak += arena.peak;
  }
  return {size, peak};
}

std::string AsText(const Program& program) {
  const auto [size, peak] = ArenaAndPeak(program);
  std::string text = fmt::format("{} steps, in an arena of {} bytes of which at most {} are live\n",
                                 program.steps().size(), size, peak);
  const auto mention = [&](const kw_tensor* operand) { return Mention(program, operand); };
  for (const Program::Step& step : program.steps()) {
    std::vector<std::string> arguments = Collect(step.inputs(), mention);
    while (!arguments.empty() && arguments.back() == "-") arguments.pop_back();
    for (std::string& given : GivenAttributes(step.plan->call()))
      arguments.push_back(std::move(given));
    text += fmt::format("{} = {}({})  by {}\n", Join(Collect(step.outputs(), mention)),
                        step.plan->call().op->name, Join(arguments), step.plan->kernel_name());
    for (const std::string& copy : step.plan->Copies()) text += "    " + copy + "\n";
  }
  return text;
}

// A quoted string of Graphviz. Its labels also read HTML entities.
std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c == '\n' ? "\\n" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return quoted + '"';
}

// An edge comes from the step that last wrote into the operand's root, or else from that root.
std::string AsDot(const Program& program) {
  std::string dot = "digraph keyway {\n  node [shape=box];\n";
  std::unordered_map<TensorId, std::string> writers;
  for (const Program::Step& step : program.steps()) {
    const std::string self = fmt::format("s{}", &step - program.steps().data());
    std::vector<std::string> lines = GivenAttributes(step.plan->call());
    lines.insert(lines.begin(), {step.plan->call().op->name, step.plan->kernel_name()});
    for (const kw_tensor* input : step.inputs()) {
      if (input == nullptr) continue;
      const TensorId root = program.OriginOf(input).root;
      const auto [writer, added] = writers.try_emplace(root, fmt::format("t{}", root));
      if (added)
        dot += fmt::format("  {} [shape=ellipse, label={}];\n", writer->second,
                           Quoted(Mention(program, input)));
      dot += fmt::format("  {} -> {} [label={}];\n", writer->second, self,
                         Quoted(TypeOf(program, input)));
    }
    for (const kw_tensor* output : step.outputs()) {
      if (output == nullptr) continue;
      writers[program.OriginOf(output).root] = self;
      lines.push_back(Mention(program, output));
    }
    dot += fmt::format("  {} [label={}];\n", self, Quoted(Join(lines, "\n")));
  }
  return dot + "}\n";
}

std::string AsJson(const Program& program) {
  const auto list = [&](OperandPointers operands) {
    Json json = Json::array();
    for (const kw_tensor* operand : operands) {
      Json& entry = json.emplace_back();
      if (operand == nullptr) continue;
      const Origin& origin = program.OriginOf(operand);
      entry["id"] = origin.id;
      entry["name"] = origin.name;
      entry["type"] = TypeOf(program, operand);
      entry["memory"] = HomeName(origin.home);
      if (origin.home == Origin::Home::kArena) entry["offset"] = origin.offset;
    }
    return json;
  };
  Json json;
  json["arena_bytes"] = ArenaAndPeak(program).first;
  json["peak_live_bytes"] = ArenaAndPeak(program).second;
  json["steps"] = Json::array();
  for (const Program::Step& step : program.steps()) {
    const Call& call = step.plan->call();
    const Result<Value> flops = call.op->flops ? call.op->flops.Eval(call) : Value();
    Json& entry = json["steps"].emplace_back();
    entry["op"] = call.op->name;
    entry["kernel"] = step.plan->kernel_name();
    entry["attributes"] = GivenAttributes(call);
    entry["inputs"] = list(step.inputs());
    entry["outputs"] = list(step.outputs());
    entry["workspace"] = step.plan->workspace_size();
    entry["flops"] = flops ? flops->real : 0.0;
  }
  return Dump(json);
}

}  // namespace

Result<std::string> Describe(const Program& program, std::string_view format) {
  if (format == "text") return AsText(program);
  if (format == "dot") return AsDot(program);
  if (format == "json") return AsJson(program);
  return Fail(KW_NOT_FOUND, "unknown format \"{}\"; the formats are text, dot and json", format);
}

}  // namespace keyway::host
