#include "dispatch/reports.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "contract/call_text.h"
#include "contract/lower_recipe.h"
#include "core/text.h"
#include "keyway/contracts.pb.h"

namespace keyway::host {
namespace {

// Braces would do, but nlohmann's initializer lists are slow to compile and to run.
class Object {
 public:
  Object& operator()(const char* name, Json value) {
    json_[name] = std::move(value);
    return *this;
  }
  Json Take() { return std::move(json_); }

 private:
  Json json_ = Json::object();
};

Json Text(const Expr& expr) { return expr ? Json(expr.text()) : Json(); }

template <class Items, class Describe>
Json Array(const Items& items, Describe describe) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(describe(item));
  return array;
}

Json Texts(const google::protobuf::RepeatedPtrField<std::string>& texts) {
  return Array(texts, [](const std::string& text) { return text; });
}

Result<std::vector<const Op*>> OpsNamed(const Catalogue& catalogue, std::string_view name) {
  if (!name.empty()) return std::vector{KW_TRY(catalogue.Find(name))};
  std::vector<const Op*> ops;
  for (const auto& entry : catalogue.ops) ops.push_back(entry.second.get());
  return ops;
}

Json Describe(const Tolerance& tolerance) {
  constexpr const char* kScales[] = {"",        "exact",      "result", "absolute",
                                     "row_max", "tensor_max", "decoded"};
  return Object()("scale", kScales[static_cast<size_t>(tolerance.scale)])(
             "exact", tolerance.cap(Tier::kExact))("standard", tolerance.cap(Tier::kStandard))(
             "fast", tolerance.cap(Tier::kFast))("floor", Text(tolerance.floor))(
             "growth", Text(tolerance.growth))
      .Take();
}

Json Describe(const Attribute& attribute) {
  constexpr const char* kTypes[] = {"", "int", "real", "bool", "enum", "ints"};
  Object object;
  object("name", attribute.name);
  object("type", attribute.keeps_integers ? "number" : kTypes[static_cast<size_t>(attribute.type)]);
  object("default", Text(attribute.fallback));
  object("optional", attribute.optional);
  object("choices", attribute.choices);
  return object("doc", attribute.doc).Take();
}

Json Describe(const Op& op) {
  const DTypeUnion* dtype = op.signatures[0].unions.data();
  const auto operand = [&](const auto& declared, const std::string& shape, bool optional) {
    Object object;
    object("name", declared.name)("dtype", dtype++->text())("shape", shape);
    object("doc", declared.doc)("optional", optional);
    return object;
  };
  Object object;
  object("name", op.name)("family", op.family)("status",
                                               op.implemented ? "implemented" : "spec_only");
  object("kernel_class", op.kernel_class)("provider", op.provider)("doc", op.doc);
  object("reference_api", op.reference_api);
  object(
      "inputs", Array(op.inputs, [&](const Input& input) {
        return operand(input, input.shape.text, input.optional)("variadic", input.variadic).Take();
      }));
  object("outputs", Array(op.outputs, [&](const Output& output) {
           Object described = operand(output, output.shape.text(), static_cast<bool>(output.when));
           described("when", Text(output.when))("tolerance", Describe(output.tolerance));
           described("partial", output.partial);
           return described("updates",
                            output.updates < 0 ? Json() : Json(op.inputs[output.updates].name))
               .Take();
         }));
  object("attributes",
         Array(op.attributes, [](const Attribute& attribute) { return Describe(attribute); }));
  object("combinations", Texts(op.source->combination()))("lets", Texts(op.source->let()));
  object("rules", Array(op.rules, Text))("tolerance", Describe(op.tolerance));
  const auto lines = [&](const Recipe& recipe) { return LinesOf(recipe, op); };
  object("recipes", Array(op.recipes, lines))("gradients", Array(op.gradients, lines));
  object("commutative", op.commutative);
  object("workloads", Array(op.workloads, [](const Workload& workload) {
           return Object()("name", workload.name)("call", workload.call).Take();
         }));
  return object.Take();
}

// `rank` is 0 for a kernel that cannot be chosen.
Json Describe(const Dispatcher& host, const Kernel& kernel, size_t rank) {
  const Claim& claim = *kernel.claim;
  const Verdict verdict = claim.describe_only ? Verdict{State::kUnverified, "it is describe-only"}
                                              : host.evidence().Known(kernel);
  Object object;
  object("op", claim.op->name)("dtypes", DTypeNames(kernel.key(), host.registry().dtypes()));
  object("device", DeviceName(claim.device))("provider", kernel.provider->name);
  object("entry_point", kernel.entry_point())("rank", rank > 0 ? Json(rank) : Json());
  object("state", Name(verdict.state))("reason", verdict.reason)("priority", claim.priority);
  object("precision", Name(claim.tier()))("source", claim.source);
  return object("revision", kernel.Revision())("when", Text(claim.when)).Take();
}

void AddKernels(const Dispatcher& host, const Op& op, Json& report) {
  for (const KernelsAtKey& group : GroupByKey(host.registry().KernelsOf(op))) {
    const std::vector<const Kernel*> ranked = host.Ranked(group.key);
    for (size_t i = 0; i < ranked.size(); ++i) report.push_back(Describe(host, *ranked[i], i + 1));
    for (const Kernel* kernel : group.kernels) {
      if (std::ranges::count(ranked, kernel) == 0) report.push_back(Describe(host, *kernel, 0));
    }
  }
}

}  // namespace

Json ProvidersReport(const Dispatcher& host) {
  return Array(host.registry().providers(), [](const std::unique_ptr<Provider>& provider) {
    Object object;
    object("name", provider->name)("version", provider->pack.version)("path",
                                                                      provider->path.string());
    object("status", Name(provider->status))("reason", provider->reason);
    object("reason_type", provider->reason_type)("kernels", provider->kernels.size());
    return object("variant", provider->variant)("warnings", provider->warnings).Take();
  });
}

Json DevicesReport(const Registry& registry) {
  return Array(registry.devices().All(), [&](const DeviceInfo& device) {
    Object object;
    object("device", Format(device.id))("kind", device.id.kind)("index", device.id.index);
    object("provider", registry.devices().DriverOf(device.id.kind)->name);
    return object("name", device.name)("memory", device.memory).Take();
  });
}

Result<Json> OpsReport(const Catalogue& catalogue, std::string_view op) {
  return Array(KW_TRY(OpsNamed(catalogue, op)), [](const Op* each) { return Describe(*each); });
}

Result<Json> KernelsReport(const Dispatcher& host, std::string_view op) {
  Json report = Json::array();
  for (const Op* each : KW_TRY(OpsNamed(host.registry().catalogue(), op)))
    AddKernels(host, *each, report);
  return report;
}

Json ExplainReport(const Dispatcher::Explanation& explanation) {
  return Array(explanation.candidates, [&](const Candidate& candidate) {
    Object object;
    object("provider", candidate.kernel->provider->name)("entry_point",
                                                         candidate.kernel->entry_point());
    object("chosen", candidate.chosen)("reason", candidate.reason)("state", Name(candidate.state));
    if (!candidate.chosen) return object.Take();
    const Plan& plan = **explanation.plan;
    if (candidate.kernel->provider->is_recipe()) object("steps", plan.Steps());
    return object("workspace", plan.workspace_size())("threads", plan.threads())("copies",
                                                                                 plan.Copies())
        .Take();
  });
}

Json DTypesReport(const DTypes& dtypes) {
  return Array(dtypes.all(), [](const NamedDType& type) {
    Object object;
    object("name", type.name)("block_length", KW_BLOCK_LENGTH(type.dtype));
    return object("block_bytes", KW_BLOCK_BYTES(type.dtype))("code", type.dtype).Take();
  });
}

std::string TraceLabel(const Call& call, const Kernel& kernel, const DTypes& dtypes) {
  Json arguments = Object()("kernel", kernel.Name())("call", FormatCall(call, dtypes)).Take();
  const std::string text = Dump(
      Object()("name", call.op->name)("cat", kernel.provider->name)("args", std::move(arguments))
          .Take());
  return text.substr(1, text.size() - 2);
}

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace keyway::host
