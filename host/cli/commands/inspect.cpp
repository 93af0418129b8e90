// keyway inspect: what a tensor file holds, or what a provider claims, without running its code.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/globals.h"
#include "cli/output.h"
#include "core/text.h"
#include "dispatch/reports.h"
#include "io/tensor_file.h"
#include "keyway/cpp/scalar.hpp"
#include "loader/pack_reader.h"

namespace keyway::cli {
namespace {

using host::Json;
using host::StoredTensor;

std::string FormatElement(kw_dtype dtype, const void* element) {
  if (kw::IsFloat(dtype)) return fmt::format("{:.6g}", kw::Load(dtype, element));
  return std::to_string(kw::LoadInteger(dtype, element));
}

// The first values in row-major order, and the range of all of them.
Status PrintValues(const kw_tensor& stored) {
  constexpr int64_t kShown = 16;
  const int64_t count = kw_numel(&stored), size = KW_BLOCK_BYTES(stored.dtype);
  if (count == 0 || kw::IsBlock(stored.dtype)) return {};
  const auto dense = KW_TRY(
      host::OwnedTensor::Allocate(KW_TRY(host::MakeTensor(stored.dtype, host::Shape(stored)))));
  host::CopyTensor(stored, dense.view);

  std::vector<std::string> first;
  double low = NAN, high = NAN;
  int64_t nans = 0;
  for (int64_t i = 0; i < count; ++i) {
    const std::byte* element = static_cast<const std::byte*>(dense.view.data) + i * size;
    if (i < kShown) first.push_back(FormatElement(stored.dtype, element));
    const double value = kw::Load(stored.dtype, element);
    low = std::fmin(low, value);
    high = std::fmax(high, value);
    nans += std::isnan(value) ? 1 : 0;
  }
  Print("\nvalues  {}{}", host::Join(first, " "), count > kShown ? " ..." : "");
  if (count > kShown) Print("range   {:.6g} to {:.6g}, with {}", low, high, Count(nans, "NaN"));
  return {};
}

// A chat template or a licence would fill the screen.
std::string Abbreviated(const std::string& text) {
  constexpr size_t kLongest = 200;
  size_t end = std::min(text.find('\n'), kLongest);
  if (end >= text.size()) return text;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;  // Not within a UTF-8 character.
  return text.substr(0, end) + " ...";
}

void PrintMetadata(const std::vector<host::Metadatum>& metadata) {
  if (metadata.empty()) return;
  Print("\nMetadata");
  Table table({}, "  ");
  for (const auto& item : metadata) table.Add({item.key, item.type, Abbreviated(item.text)});
  table.Print();
}

// A pack may declare the type of a tensor that the bundled catalogue does not know.
Result<host::DTypes> DTypesFor(const host::fs::path& path, const Arguments& arguments) {
  host::DTypes bundled = host::BundledCatalogue().dtypes;
  const host::TensorFile file = KW_TRY(host::TensorFile::Open(path, bundled));
  const auto usable = [](const StoredTensor& tensor) { return static_cast<bool>(tensor.geometry); };
  if (std::ranges::all_of(file.contents().tensors, usable)) return bundled;
  return KW_TRY(OpenHost(arguments))->registry().dtypes();
}

Status InspectTensors(const host::TensorPath& path, const Arguments& arguments) {
  const host::DTypes dtypes = KW_TRY(DTypesFor(path.file, arguments));
  const host::TensorFile file = KW_TRY(host::TensorFile::Open(path.file, dtypes));
  const std::vector<StoredTensor>& tensors = file.contents().tensors;
  std::optional<host::OwnedTensor> only;
  if (!path.name.empty() || (tensors.size() == 1 && tensors[0].geometry)) {
    only = KW_TRY(file.Read(path.name));
  }

  Json report = Json::array();
  Table table({"NAME", "DTYPE", "SHAPE", "BYTES", "NOTE"});
  for (const StoredTensor& tensor : tensors) {
    if (!path.name.empty() && tensor.name != path.name) continue;
    const std::string dtype = tensor.geometry ? dtypes.Name(tensor.geometry->dtype) : tensor.dtype;
    const std::string problem = tensor.geometry ? "" : tensor.geometry.error().message;
    report.push_back({{"name", tensor.name},
                      {"dtype", dtype},
                      {"shape", tensor.shape},
                      {"bytes", tensor.bytes.size()},
                      {"problem", problem}});
    table.Add({tensor.name, dtype, host::Format(tensor.shape), std::to_string(tensor.bytes.size()),
               problem});
  }
  if (arguments.Has("--json")) {
    PrintJson(Json::array({Json{{"tensors", report}}}));
    return {};
  }
  table.Print();
  if (tensors.empty()) Note("{} holds no tensors.", path.file.string());
  if (path.name.empty()) PrintMetadata(file.contents().metadata);
  return only ? PrintValues(only->view) : Status();
}

std::vector<std::string> Promises(const host::Claim& claim) {
  std::vector<std::string> promises;
  const auto add = [&](bool holds, const char* promise) {
    if (holds) promises.emplace_back(promise);
  };
  add(claim.describe_only, "describe_only");
  add(claim.deterministic, "deterministic");
  add(claim.batch_invariant, "batch_invariant");
  add(claim.flushes_subnormals, "flushes_subnormals");
  add(claim.needs_finite_inputs, "needs_finite_inputs");
  add(claim.own_threads, "own_threads");
  return promises;
}

Status InspectProvider(const host::fs::path& path, bool as_json) {
  host::Catalogue catalogue = host::BundledCatalogue();
  const host::Pack pack = KW_TRY(host::ReadPack(path, catalogue));

  Json kernels = Json::array();
  Table table({"OP", "DTYPES", "DEVICE", "ENTRY POINT", "PRIORITY", "EPSILONS", "CLAIMS"});
  for (const host::Claim& claim : pack.claims) {
    const std::string device = host::DeviceName(claim.device);
    const std::vector<std::string> promises = Promises(claim);
    std::vector<std::string> terms = claim.cpu_features;
    terms.insert(terms.end(), promises.begin(), promises.end());
    if (claim.when) terms.push_back("when " + claim.when.text());
    for (const host::Claim::Link& link : claim.links) {
      const auto dtypes = DTypeNames({claim.op, claim.device, link.dtypes}, catalogue.dtypes);
      kernels.push_back({{"op", claim.op->name},
                         {"dtypes", dtypes},
                         {"device", device},
                         {"entry_point", link.entry_point},
                         {"priority", claim.priority},
                         {"epsilons", claim.epsilons},
                         {"cpu_features", claim.cpu_features},
                         {"when", claim.when ? Json(claim.when.text()) : Json()},
                         {"claims", promises}});
      table.Add({claim.op->name, KeyText(dtypes), device, link.entry_point,
                 std::to_string(claim.priority), fmt::format("{}", claim.epsilons),
                 host::Join(terms)});
    }
  }
  const std::string abi = fmt::format("{}.{}", pack.abi_major, pack.abi_minor);
  const std::vector<std::string> ops = host::Collect(pack.ops, &host::Op::name);
  const std::vector<std::string> warnings = host::Collect(pack.findings, &host::Finding::message);
  if (as_json) {
    PrintJson(Json::array({Json{{"name", pack.name},
                                {"version", pack.version},
                                {"doc", pack.doc},
                                {"abi", abi},
                                {"cpu_features", pack.cpu_features},
                                {"ops", ops},
                                {"block_types", pack.block_types},
                                {"warnings", warnings},
                                {"kernels", kernels}}}));
    return {};
  }
  Print("{} {}, for ABI {}", pack.name, pack.version, abi);
  if (!pack.doc.empty()) Print("  {}", pack.doc);
  if (!pack.cpu_features.empty()) Print("  needs {}", host::Join(pack.cpu_features));
  if (!ops.empty()) Print("  defines the ops {}", host::Join(ops));
  if (!pack.block_types.empty()) Print("  defines the dtypes {}", host::Join(pack.block_types));
  for (const std::string& warning : warnings) Print("  warning: {}", warning);
  Print("");
  table.Print();
  return {};
}

Result<Exit> Inspect(const Arguments& arguments) {
  const std::string file = arguments.Text("FILE");
  const Result<host::TensorPath> path = host::TensorPath::Parse(file);
  if (!path && !IsLibraryPath(file)) {
    return Fail(KW_INVALID_ARGUMENT, "{}, or a provider's .so", path.error().message);
  }
  KW_TRY(path ? InspectTensors(*path, arguments) : InspectProvider(file, arguments.Has("--json")));
  return Exit::kSuccess;
}

const Registration kInspect({"inspect",
                             Group::kExplore,
                             "Describe a tensor file, or a provider without running it.",
                             Inspect,
                             {{.name = "FILE",
                               .help = "x.npy, m.safetensors[:name], m.gguf[:name] or pack.so",
                               .required = true},
                              JsonFlag()}});

}  // namespace
}  // namespace keyway::cli
