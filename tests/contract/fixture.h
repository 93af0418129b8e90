// Lowers contracts that a test writes as text.
#pragma once

#include <gmock/gmock.h>

#include <string>

#include "contract/lower.h"
#include "core/text.h"
#include "text/contract_text.h"

namespace keyway::host {

// An op with the fields that every op needs, and then `fields`.
inline std::string OpText(const std::string& name, const std::string& fields) {
  return "op { name: '" + name + "' family: 'f' kernel_class: ELEMENTWISE status: IMPLEMENTED " +
         "doc: 'd' reference_api: 'r' roofline { flops: '1' bytes: '1' } " +
         "tolerance { scale: RESULT exact: 1 standard: 4 fast: 100 } " + fields + " }";
}

inline Pack LowerText(const std::string& text, Catalogue& catalogue) {
  const Result<std::string> bytes = ContractText().Parse(text);
  if (!bytes) throw std::invalid_argument(bytes.error().message);
  return *Lower(*bytes, catalogue);
}

inline std::string Messages(const Pack& pack) {
  return Join(Collect(pack.findings, &Finding::message), "\n");
}

}  // namespace keyway::host
