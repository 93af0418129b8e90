#include "contract/call_text.h"

#include "contract/bind.h"
#include "contract/layout.h"
#include "contract/lexer.h"
#include "contract/location.h"
#include "core/text.h"

namespace keyway::host {
namespace {

// Split at white space, but not inside brackets, so that "f32[2, 3]" is one word.
std::vector<std::string_view> Words(std::string_view text) {
  std::vector<std::string_view> words;
  bool open = false;
  for (const std::string_view piece : Split(text, " \t\r\n")) {
    if (open) {
      words.back() = {words.back().data(), piece.data() + piece.size()};
    } else {
      words.push_back(piece);
    }
    open = piece.find(']') == std::string_view::npos &&
           (open || piece.find('[') != std::string_view::npos);
  }
  return words;
}

Result<Dims> ParseIntegers(std::string_view text) {
  const std::vector<std::string_view> parts = Split(text, ",");
  if (parts.size() > KW_MAX_RANK)
    return Fail(KW_LIMIT, "rank {} is over the limit of {}", parts.size(), KW_MAX_RANK);
  Dims integers;
  for (const std::string_view part : parts) {
    const auto integer = ParseNumber<int64_t>(part);
    if (!integer) return Fail(KW_INVALID_ARGUMENT, "\"{}\" is not a 64-bit integer", part);
    integers.push_back(*integer);
  }
  return integers;
}

kw_tensor Transposed(kw_tensor tensor) {
  SetTransposedStrides(tensor);
  return tensor;
}

Status SetStrides(kw_tensor& tensor, std::string_view text) {
  const Dims strides = KW_TRY(ParseIntegers(text));
  if (std::ssize(strides) != tensor.rank)
    return Fail(KW_INVALID_ARGUMENT, "it needs {} strides", tensor.rank);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (__builtin_mul_overflow(strides[axis], KW_BLOCK_BYTES(tensor.dtype), &tensor.strides[axis]))
      return Fail(KW_LIMIT, "a stride overflows");
  }
  return CheckGeometry(tensor);
}

Status AddOperand(std::string_view word, const DTypes& dtypes, Request& request) {
  kw_tensor& tensor = request.inputs.emplace_back();
  if (word == "-") return {};
  const size_t open = word.find('['), close = word.find(']');
  if (close == std::string_view::npos || open > close) {
    return Fail(KW_INVALID_ARGUMENT, "expected an operand such as f32[2,3], a \"-\" or name=value");
  }
  const kw_dtype dtype = KW_TRY(dtypes.Find(word.substr(0, open)));
  tensor =
      KW_TRY(MakeTensor(dtype, KW_TRY(ParseIntegers(word.substr(open + 1, close - open - 1)))));
  constexpr std::string_view kStrides = "strides=";
  for (const std::string_view modifier : Split(word.substr(close + 1), ":")) {
    if (modifier == "const") {
      if (request.inputs.size() <= 64)
        request.constants |= uint64_t{1} << (request.inputs.size() - 1);
    } else if (modifier == "t") {
      tensor = Transposed(tensor);
    } else if (modifier == Name(Layout::kChannelsLast)) {
      tensor = InLayout(tensor, Layout::kChannelsLast);
    } else if (modifier.starts_with(kStrides)) {
      KW_TRY(SetStrides(tensor, modifier.substr(kStrides.size())));
    } else {
      return Fail(
          KW_INVALID_ARGUMENT,
          "unknown modifier \"{}\"; the choices are :t, :channels_last, :strides=... and :const",
          modifier);
    }
  }
  return {};
}

// A list without its brackets.
std::string Bare(Ints list) {
  const std::string text = Format(list);
  return text.substr(1, text.size() - 2);
}

std::string LayoutModifier(const kw_tensor& tensor) {
  if (IsContiguous(tensor)) return "";
  if (std::ranges::equal(Strides(tensor), Strides(Transposed(tensor)))) return ":t";
  if (HasLayout(tensor, Layout::kChannelsLast)) return ":channels_last";
  Dims strides = Strides(tensor);
  for (int64_t& stride : strides) stride /= KW_BLOCK_BYTES(tensor.dtype);
  return ":strides=" + Bare(strides);
}

}  // namespace

std::optional<Argument> ParseArgument(std::string_view word) {
  const size_t equals = word.find('=');
  if (equals == std::string_view::npos || !IsIdentifier(word.substr(0, equals)))
    return std::nullopt;
  return Argument{std::string(word.substr(0, equals)), {}, std::string(word.substr(equals + 1))};
}

Result<Request> ParseRequest(const Op& op, std::string_view text, const DTypes& dtypes) {
  Request request{&op};
  kw_device device{};
  for (const std::string_view word : Words(text)) {
    std::optional<Argument> argument = ParseArgument(word);
    if (argument && argument->name == kDeviceWord) {
      device = KW_TRY(ParseDevice(word.substr(kDeviceWord.size() + 1)).In(op.name));
    } else if (argument) {
      request.arguments.push_back(std::move(*argument));
    } else if (const Status added = AddOperand(word, dtypes, request); !added) {
      return added.error().In(fmt::format("{}: in \"{:.200}\"", op.name, word));
    }
  }
  for (kw_tensor& input : request.inputs) input.device = device;
  if (!IsCpu(device)) request.outputs = {{.device = device}};
  return request;
}

Result<Call> ParseCall(const Op& op, std::string_view text, const DTypes& dtypes) {
  return Bind(KW_TRY(ParseRequest(op, text, dtypes)), dtypes);
}

Result<std::vector<Call>> ParseCalls(const Catalogue& catalogue, std::string_view text) {
  std::vector<Call> calls;
  const auto add = [&](std::string_view line) -> Status {
    if (line.empty()) return {};
    const std::string_view name = Words(line)[0];
    const Op& op = *KW_TRY(catalogue.Find(name));
    std::vector<std::string> texts = {std::string(line.substr(name.size()))};
    if (name == line) texts = Collect(op.workloads, &Workload::call);
    for (const std::string& each : texts)
      calls.push_back(KW_TRY(ParseCall(op, each, catalogue.dtypes)));
    return {};
  };
  const std::vector<std::string_view> lines = Split(WithoutByteOrderMark(text), "\r\n");
  for (const std::string_view line : lines) {
    const Status added = add(Trim(line.substr(0, line.find('#'))));
    if (added) continue;
    if (lines.size() == 1) return added.error();
    return added.error().In(fmt::format("line {}", std::count(text.data(), line.data(), '\n') + 1));
  }
  return calls;
}

std::string FormatCall(const Call& call, const DTypes& dtypes) {
  std::vector<std::string> words;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const kw_tensor& input = call.inputs[i];
    words.push_back(dtypes.Describe(input) + LayoutModifier(input) +
                    (Present(input) && call.IsConstant(i) ? ":const" : ""));
  }
  while (!words.empty() && words.back() == "-") words.pop_back();

  Request request = call.ToRequest();
  for (const Argument& argument : request.arguments) {
    words.push_back(
        argument.name + "=" +
        (argument.value.type == Type::kList ? Bare(argument.value.list) : Format(argument.value)));
  }
  request.outputs.clear();
  const Result<Call> by_default = BindQuietly(request, dtypes);
  if (!by_default || by_default->outputs[0].dtype != call.outputs[0].dtype) {
    words.push_back(fmt::format("{}={}", kTo, dtypes.Name(call.outputs[0].dtype)));
  }
  if (!IsCpu(DeviceOf(call)))
    words.push_back(fmt::format("{}={}", kDeviceWord, Format(DeviceOf(call))));
  return Join(words, " ");
}

}  // namespace keyway::host
