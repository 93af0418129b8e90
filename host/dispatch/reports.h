// What the host can say about itself, as JSON arrays of objects. The command prints these, and the
// C API returns them.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "dispatch/dispatcher.h"

namespace keyway::host {

using Json = nlohmann::ordered_json;

// name version path status reason reason_type kernels variant warnings
Json ProvidersReport(const Dispatcher& host);

// device kind index provider name memory
Json DevicesReport(const Registry& registry);

// name family status kernel_class provider doc reference_api, inputs and outputs (name dtype shape
// doc optional; variadic for an input; when tolerance partial updates for an output), attributes
// (name type default optional choices doc), combinations, lets, rules, tolerance, recipes and
// gradients (the lines of each), commutative, workloads. For every op if `op` is empty.
Result<Json> OpsReport(const Catalogue& catalogue, std::string_view op);

// op dtypes device provider entry_point rank state reason priority precision source revision when.
// By key, in rank order, from 1; a kernel that cannot be chosen has a null rank. For every op if
// `op` is empty.
Result<Json> KernelsReport(const Dispatcher& host, std::string_view op);

// provider entry_point chosen reason state; the chosen one also has workspace, threads and copies,
// and steps if it is a recipe.
Json ExplainReport(const Dispatcher::Explanation& explanation);

// name block_length block_bytes code
Json DTypesReport(const DTypes& dtypes);

// The members that name a call and its kernel in a trace event, without braces around them.
std::string TraceLabel(const Call& call, const Kernel& kernel, const DTypes& dtypes);

// Serialized. Bytes that are not UTF-8, which a path or a contract may hold, become U+FFFD.
std::string Dump(const Json& json, int indent = -1);

}  // namespace keyway::host
