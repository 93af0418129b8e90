// Lowers one kernel contract.
#pragma once

#include "contract/findings.h"

namespace keyway::v1 {
class Kernel;
class Kernel_Known;
}  // namespace keyway::v1

namespace keyway::host {

// The bundled providers are all below it.
inline constexpr int kDefaultPriority = 100;

// What a kernel that is built today knows of the op.
v1::Kernel_Known WholeOp(const Op& op);

// What a contract says of each of its ops, as bytes: the same however it groups them, and whatever
// they gain later.
std::string TermsOf(v1::Kernel source);

// The claim of `source`, one of `contracts`, to one of its ops. It has no links if it is of no use.
Claim LowerClaim(const v1::Contracts& contracts, const v1::Kernel& source, const Op& op,
                 const DTypes& dtypes, const Reporter& report);

}  // namespace keyway::host
