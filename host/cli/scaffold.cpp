#include "cli/scaffold.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"

namespace keyway::cli {
namespace {

using host::Op;

constexpr std::string_view kProject = R"(cmake_minimum_required(VERSION 3.22)
project({name} LANGUAGES {languages})

# Kernels are ranked by their speed, so they are optimized unless you ask otherwise.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# With this type, a relative prefix counts from where cmake was run.
set(CMAKE_PREFIX_PATH "" CACHE PATH "Keyway's build folder or install prefix")
find_package(Keyway 1 REQUIRED)

# Builds {name}.so, and adds a test that verifies it against the reference.
keyway_add_provider({name}_pack SOURCES {source} CONTRACTS contracts.textproto)
set_target_properties({name}_pack PROPERTIES OUTPUT_NAME {name})

# For pyproject.toml.
if(SKBUILD)
  install(TARGETS {name}_pack LIBRARY DESTINATION {package})
endif()
)";

constexpr std::string_view kWheel =
    R"(# Makes the pack a wheel. Where keyway-kernels and scikit-build-core are installed:
#   pip wheel --no-build-isolation --no-deps .

[build-system]
requires = ["scikit-build-core>=1", "keyway-kernels>=1,<2"]
build-backend = "scikit_build_core.build"

[project]
name = "{package}"
version = "0.1.0"

# Keyway looks for providers in this package's folder.
[project.entry-points."keyway.providers"]
{name} = "{package}"

[tool.scikit-build]
wheel.py-api = "py3"  # The library does not depend on Python's version.
wheel.packages = []
)";

constexpr std::string_view kContracts =
    R"(# What this pack offers. Keyway tests every claim here before it relies on it.

provider {{
  name: "{name}"
  version: "0.1.0"
}}

kernel {{
  op: "{op}"  # `keyway ops {op}` describes it.
  dtypes: "{dtypes}"  # Links the entry point "{entry_point}".
  layout: CONTIGUOUS  # The host copies an operand that arrives in another layout.
  deterministic: true
}}
)";

// How a kernel is written in one language.
struct Dialect {
  std::string_view cmake_languages, source, file;
  // Declarations, from {variable} and {index}.
  std::string_view input, output, variadic, attribute;
  std::string_view relu, unwritten;
};

constexpr Dialect kC = {
    .cmake_languages = "C",
    .source = "kernels.c",
    .file = R"(// The kernels of {name}.
#include <keyway/provider.h>

{doc}static kw_status {entry_point}(const kw_call* call) {{
{body}}}

static const kw_kernel {entry_point}_kernel = {{
    .struct_size = sizeof(kw_kernel), .entry_point = "{entry_point}", .run = {entry_point}}};

// List every kernel that contracts.textproto names.
KW_PROVIDER(&{entry_point}_kernel)
)",
    .input = "const kw_tensor* {variable} = call->inputs[{index}];",
    .output = "const kw_tensor* {variable} = call->outputs[{index}];",
    .variadic = "const kw_tensor* const* {variable} = call->inputs + {index};",
    .attribute = "const kw_attr* {variable} = call->attrs[{index}];",
    .relu = R"(  const float* x = call->inputs[0]->data;
  float* y = call->outputs[0]->data;
  const int64_t count = kw_numel(call->outputs[0]);
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] < 0 ? 0 : x[i];  // NaN stays NaN.
  return KW_OK;
)",
    .unwritten = R"(  return kw_fail(call, KW_FAILED, "{} is not written yet: see its TODO");
)",
};

constexpr Dialect kCpp = {
    .cmake_languages = "C CXX",
    .source = "kernels.cpp",
    .file = R"(// The kernels of {name}.
#include <keyway/provider.hpp>

namespace {{

{doc}kw_status {entry_point}(kw::Call call) {{
{body}}}

constexpr kw_kernel kKernel = kw::Kernel<{entry_point}>("{entry_point}");

}}  // namespace

// List every kernel that contracts.textproto names.
KW_PROVIDER(&kKernel)
)",
    .input = "const kw::Tensor {variable} = call.input({index});",
    .output = "const kw::Tensor {variable} = call.output({index});",
    .variadic = "const auto {variable} = [&](int i) {{ return call.input({index} + i); }};",
    .attribute = "const kw::Attr {variable} = call.attr({index});",
    .relu = R"(  const auto x = call.input(0).elements<const float>();
  const auto y = call.output().elements<float>();
  for (size_t i = 0; i < x.size(); ++i) y[i] = x[i] < 0 ? 0 : x[i];  // NaN stays NaN.
  return KW_OK;
)",
    .unwritten = R"(  return call.Fail(KW_FAILED, "{} is not written yet: see its TODO");
)",
};

// Lines of comment that fit in 100 columns.
std::string Comment(std::string_view text, std::string_view indent) {
  constexpr size_t kWidth = 100;
  std::string lines, line;
  const auto flush = [&] { lines += fmt::format("{}//{}\n", indent, std::exchange(line, {})); };
  for (const std::string_view word : host::Split(text, " \n")) {
    if (indent.size() + line.size() + word.size() + 3 > kWidth) flush();
    line += fmt::format(" {}", word);
  }
  flush();
  return lines;
}

struct Selection {
  host::OperandDTypes key;
  std::string text;  // The kernel's `dtypes`, which select just that key.
};

// The key that the kernel starts with: every input present, and f32 first if the op allows.
host::Result<Selection> SelectKey(const Op& op, const host::DTypes& dtypes) {
  auto keys = KW_TRY(FanOut(op, op.signatures.front(), dtypes));
  std::erase_if(keys, [&](const host::OperandDTypes& key) {
    return std::ranges::count(std::span(key).first(op.inputs.size()), KW_NONE) > 0;
  });
  if (!op.implemented || keys.empty()) {
    return host::Fail(KW_INVALID_ARGUMENT,
                      "{} has no reference to prove a kernel against; choose another op", op.name);
  }
  const auto first_dtype = [](const host::OperandDTypes& key) { return key.front(); };
  auto chosen = std::ranges::find(keys, KW_F32, first_dtype);
  if (chosen == keys.end()) chosen = keys.begin();
  const host::OperandDTypes& key = *chosen;
  if (std::ranges::count(keys, key.front(), first_dtype) == 1) {
    return Selection{key, dtypes.Name(key.front())};
  }
  const std::vector<std::string> names = op.OperandNames();
  std::vector<std::string> parts;
  for (size_t i = 0; i < key.size(); ++i) {
    if (key[i] != KW_NONE) parts.push_back(names[i] + ": " + dtypes.Name(key[i]));
  }
  return Selection{key, host::Join(parts)};
}

// A body that names every operand and attribute, and then fails.
std::string UnwrittenBody(const Op& op, const host::OperandDTypes& key, const Dialect& dialect,
                          const host::DTypes& dtypes) {
  std::string body;
  std::vector<std::string> unused;
  const auto declare = [&](std::string_view pattern, std::string variable, size_t index,
                           const std::string& about) {
    constexpr std::array kTaken = {"call", "case",   "class",    "default", "new",
                                   "auto", "signed", "unsigned", "template"};
    if (std::ranges::count(kTaken, std::string_view(variable)) > 0) variable += '_';
    body += Comment(about, "  ") + "  ";
    body += fmt::format(fmt::runtime(pattern), fmt::arg("variable", variable),
                        fmt::arg("index", index));
    body += '\n';
    unused.push_back(fmt::format("  (void){};\n", variable));
  };
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const host::Input& input = op.inputs[i];
    const char* note = input.variadic   ? ", one for each input from here on"
                       : input.optional ? ", or null if absent"
                                        : "";
    declare(input.variadic ? dialect.variadic : dialect.input, input.name, i,
            fmt::format("{} {}{}. {}", dtypes.Name(key[i]), input.shape.text, note, input.doc));
  }
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    const host::Output& output = op.outputs[i];
    std::string note = output.when ? ", or null unless " + output.when.text() : "";
    if (output.updates >= 0) note += ", which updates " + op.inputs[output.updates].name;
    declare(dialect.output, output.name, i,
            fmt::format("{} {}{}. {}", dtypes.Name(key[op.inputs.size() + i]),
                        output.shape ? output.shape.text() : "", note, output.doc));
  }
  for (size_t i = 0; i < op.attributes.size(); ++i) {
    const host::Attribute& attribute = op.attributes[i];
    const std::string type = attribute.choices.empty()
                                 ? std::string(Describe(attribute.type))
                                 : "one of " + host::Join(attribute.choices) + ", counted from 0";
    declare(dialect.attribute, attribute.name, i,
            fmt::format("Holds {}{}. {}", type, attribute.optional ? ", unless it is unset" : "",
                        attribute.doc));
  }
  body += '\n' + Comment(
                     "TODO: compute the outputs, and return KW_OK in the place of the lines below. "
                     "Every tensor is contiguous, and the host has checked the op's rules.",
                     "  ");
  return body + host::Join(unused, "") + fmt::format(fmt::runtime(dialect.unwritten), op.name);
}

}  // namespace

host::Result<Scaffold> MakeScaffold(std::string_view name, const Op& op, Language language,
                                    const host::DTypes& dtypes) {
  const Dialect& dialect = language == Language::kC ? kC : kCpp;
  const Selection selection = KW_TRY(SelectKey(op, dtypes));
  const host::OperandDTypes& key = selection.key;
  const bool complete = op.name == "relu";
  std::string package = fmt::format("keyway_pack_{}", name);
  std::ranges::replace(package, '-', '_');
  if (package.ends_with('_')) package += '0';  // The name of a distribution may not.

  const auto fill = [&](std::string_view pattern) {
    using fmt::arg;
    return fmt::format(fmt::runtime(pattern), arg("name", name), arg("package", package),
                       arg("op", op.name), arg("source", dialect.source),
                       arg("languages", dialect.cmake_languages), arg("doc", Comment(op.doc, "")),
                       arg("entry_point", op.name + '_' + dtypes.Name(key.front())),
                       arg("dtypes", selection.text),
                       arg("body", complete ? std::string(dialect.relu)
                                            : UnwrittenBody(op, key, dialect, dtypes)));
  };
  return Scaffold{{{"CMakeLists.txt", fill(kProject)},
                   {"pyproject.toml", fill(kWheel)},
                   {"contracts.textproto", fill(kContracts)},
                   {std::string(dialect.source), fill(dialect.file)}},
                  complete};
}

}  // namespace keyway::cli
