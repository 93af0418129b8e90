// What the host can say about itself, as JSON arrays of objects. The command prints these, and the
// C API returns them. docs/cli.md lists their fields.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "dispatch/dispatcher.h"

namespace keyway::host {

using Json = nlohmann::ordered_json;

Json ProvidersReport(const Dispatcher& host);
Json DevicesReport(const Registry& registry);
Json DTypesReport(const DTypes& dtypes);
Json ExplainReport(const Dispatcher::Explanation& explanation);

// For every op if `op` is empty. Kernels come by key, in rank order.
Result<Json> OpsReport(const Catalogue& catalogue, std::string_view op);
Result<Json> KernelsReport(const Dispatcher& host, std::string_view op);

// The members that name a call and its kernel in a trace event, without braces around them.
std::string TraceLabel(const Call& call, const Kernel& kernel, const DTypes& dtypes);

// Serialized. Bytes that are not UTF-8, which a path or a contract may hold, become U+FFFD.
std::string Dump(const Json& json, int indent = -1);

}  // namespace keyway::host
