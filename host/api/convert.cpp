#include "api/convert.h"

namespace keyway::host {
namespace {

template <class T>
std::vector<T> ToList(const char* const* texts) {
  std::vector<T> list;
  for (; texts != nullptr && *texts != nullptr; ++texts) list.emplace_back(*texts);
  return list;
}

// For a field whose constants count from 1, with 0 for the default.
template <class T>
Result<std::optional<T>> ToChoice(int32_t value, std::initializer_list<T> choices,
                                  std::string_view field) {
  if (value == 0) return std::optional<T>();
  if (value > 0 && value <= std::ssize(choices))
    return std::optional<T>(choices.begin()[value - 1]);
  return Fail(KW_INVALID_ARGUMENT, "{} is {}; set it to 0 or to one of its constants", field,
              value);
}

Result<std::vector<kw_tensor>> ToTensors(const kw_tensor* const* tensors, size_t count) {
  if (tensors == nullptr && count > 0)
    return Fail(KW_INVALID_ARGUMENT, "a request counts operands, but their array is NULL");
  std::vector<kw_tensor> list;
  for (const kw_tensor* tensor : std::span(tensors, count))
    list.push_back(KW_TRY(ToTensor(tensor)));
  return list;
}

Result<Argument> ToArgument(const kw_attr* attr) {
  const kw_attr given = KW_TRY(Received(attr, "kw_attr"));
  if (given.name == nullptr) return Fail(KW_INVALID_ARGUMENT, "an attribute needs a name");
  switch (given.kind) {
    case KW_ATTR_UNSET: return Argument{given.name};
    case KW_ATTR_INT: return Argument{given.name, Value::Int(given.integer)};
    case KW_ATTR_REAL: return Argument{given.name, Value::Real(given.real)};
    case KW_ATTR_BOOL: return Argument{given.name, Value::Bool(given.integer != 0)};
    case KW_ATTR_ENUM: return Argument{given.name, {}, OrEmpty(given.text)};
    case KW_ATTR_INTS:
      if (given.count > Dims::kCapacity)
        return Fail(KW_LIMIT, "{}: a list is over the limit of {} integers", given.name,
                    Dims::kCapacity);
      if (given.list == nullptr && given.count > 0)
        return Fail(KW_INVALID_ARGUMENT, "{}: its list is NULL", given.name);
      return Argument{given.name, Value::List(Ints(given.list, given.count))};
    default:
      return Fail(KW_INVALID_ARGUMENT, "{}: its kind, {}, is none of KW_ATTR_*", given.name,
                  given.kind);
  }
}

}  // namespace

Result<Policy> ToPolicy(const kw_policy* policy) {
  const kw_policy given = KW_TRY(Received(policy, "kw_policy"));
  Policy result;
  result.precision =
      KW_TRY(ToChoice(given.precision, {Tier::kExact, Tier::kStandard, Tier::kFast}, "precision"));
  result.deterministic = KW_TRY(ToChoice(given.deterministic, {true, false}, "deterministic"));
  result.batch_invariant =
      KW_TRY(ToChoice(given.batch_invariant, {true, false}, "batch_invariant"));
  result.allow_unverified =
      KW_TRY(ToChoice(given.allow_unverified, {true, false}, "allow_unverified"));
  if (given.require != nullptr) result.require = given.require;
  if (given.prefer != nullptr) result.prefer = given.prefer;
  return result;
}

Result<HostOptions> ToHostOptions(const kw_host_options* options) {
  const kw_host_options given = KW_TRY(Received(options, "kw_host_options"));
  const Policy policy = KW_TRY(ToPolicy(given.policy));
  HostOptions result{
      {}, policy, OrEmpty(given.lockfile), OrEmpty(given.trace), OrEmpty(given.record)};
  Settings& settings = result.settings;
  settings.ignore_environment = given.ignore_environment != 0;
  settings.plugin_dirs = ToList<fs::path>(given.plugin_dirs);
  settings.provider_options = ToList<std::string>(given.provider_options);
  settings.cache_dir = OrEmpty(given.cache_dir);
  settings.evidence_dirs = ToList<fs::path>(given.evidence_dirs);
  settings.helper = KW_TRY(ToChoice(
      given.helper, {HelperMode::kSpawn, HelperMode::kInProcess, HelperMode::kNever}, "helper"));
  settings.threads = given.threads;
  if (given.parallel_for != nullptr) {
    settings.executor = [given](int64_t count, kw_task task, void* context) {
      given.parallel_for(given.executor, count, task, context);
    };
  }
  if (given.log != nullptr) {
    settings.log = [given](int level, std::string_view message) {
      given.log(given.logger, level, std::string(message).c_str());
    };
  }
  return result;
}

Result<std::vector<Argument>> ToArguments(const kw_attr* const* attrs, size_t count) {
  if (attrs == nullptr && count > 0)
    return Fail(KW_INVALID_ARGUMENT, "attributes are counted, but their array is NULL");
  std::vector<Argument> arguments;
  for (const kw_attr* attr : std::span(attrs, count)) arguments.push_back(KW_TRY(ToArgument(attr)));
  return arguments;
}

Result<kw_tensor> ToTensor(const kw_tensor* tensor) {
  const kw_tensor given = KW_TRY(ReceivedTensor(tensor));
  if (tensor == nullptr || Present(given)) return given;
  return Fail(KW_INVALID_ARGUMENT, "a tensor needs a dtype; pass NULL for an absent one");
}

Result<Request> ToRequest(const kw_request& request, const Catalogue& catalogue) {
  if (request.op == nullptr) return Fail(KW_INVALID_ARGUMENT, "a request needs an op");
  Request result{KW_TRY(catalogue.Find(request.op))};
  result.inputs = KW_TRY(ToTensors(request.inputs, request.input_count).In(request.op));
  result.outputs = KW_TRY(ToTensors(request.outputs, request.output_count).In(request.op));
  result.arguments = KW_TRY(ToArguments(request.attrs, request.attr_count).In(request.op));
  result.constants = request.constants;
  return result;
}

}  // namespace keyway::host
