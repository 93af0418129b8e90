// A program's plan, for people and for tools.
#pragma once

#include "graph/program.h"

namespace keyway::host {

// As kw_program_describe().
Result<std::string> Describe(const Program& program, std::string_view format);

}  // namespace keyway::host
