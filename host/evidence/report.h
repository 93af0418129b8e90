// Benchmarks as one self-contained HTML page, with a roofline plot for each kernel class.
#pragma once

#include <span>
#include <string>

#include "evidence/bench.h"

namespace keyway::host {

std::string HtmlReport(std::span<const Benchmark> benchmarks, Roofline& roofline,
                       const DTypes& dtypes, int threads);

}  // namespace keyway::host
