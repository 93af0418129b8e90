// Functions that both the elementwise ops and the recurrences are defined by.
#pragma once

#include <cmath>

namespace keyway::reference {

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double Softplus(double x) { return x > 20 ? x : std::log1p(std::exp(x)); }

}  // namespace keyway::reference
