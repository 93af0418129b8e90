// Ops that compute each element of their result from the same element of each input.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>

#include "common/registry.h"
#include "reference/activation.h"
#include "reference/array.h"

namespace keyway::reference {
namespace {

double Add(double a, double b) { return a + b; }
double Sub(double a, double b) { return a - b; }
double Mul(double a, double b) { return a * b; }
double Div(double a, double b) { return a / b; }
double Maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double Minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }
// The C library makes an exception of signalling NaNs.
double Pow(double a, double b) { return a == 1 || b == 0 ? 1 : std::pow(a, b); }
double Rem(double a, double b) {
  const double truncated = std::fmod(a, b);
  if (truncated == 0) return std::copysign(0.0, b);
  return (truncated < 0) == (b < 0) ? truncated : truncated + b;
}

double Neg(double x) { return -x; }
double Abs(double x) { return std::fabs(x); }
double Step(double x) { return x > 0 ? 1 : 0; }
double Sign(double x) { return Step(x) - Step(-x); }
double Floor(double x) { return std::floor(x); }
double Ceil(double x) { return std::ceil(x); }
double Round(double x) { return std::rint(x); }
double Trunc(double x) { return std::trunc(x); }
double Sqr(double x) { return x * x; }
double Sqrt(double x) { return std::sqrt(x); }
double Recip(double x) { return 1 / x; }
double Rsqrt(double x) { return 1 / std::sqrt(x); }
double Exp(double x) { return std::exp(x); }
double Expm1(double x) { return std::expm1(x); }
double Log(double x) { return std::log(x); }
double Sin(double x) { return std::sin(x); }
double Cos(double x) { return std::cos(x); }
double Tanh(double x) { return std::tanh(x); }
double Erf(double x) { return std::erf(x); }

double Relu(double x) { return x < 0 ? 0 : x; }
double Hardsigmoid(double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }
double Hardswish(double x) { return x * Hardsigmoid(x); }
double Elu(double x) { return x > 0 ? x : std::expm1(x); }
double Silu(double x) { return x * Sigmoid(x); }
double QuickCdf(double x) { return Sigmoid(1.702 * x); }
double GeluQuick(double x) { return x * QuickCdf(x); }
// These two are rewritten so that nothing cancels: 1 + erf(z) = erfc(-z), and
// 1 + tanh(z) = 2 sigmoid(2z).
double NormalCdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double TanhCdf(double x) {
  return Sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}
double GeluErf(double x) { return x * NormalCdf(x); }
double GeluTanh(double x) { return x * TanhCdf(x); }
double SiluBackward(double x, double dy) { return dy * (Sigmoid(x) * (1 + x * Sigmoid(-x))); }

template <class Function>
void MapOne(kw::Call call, Function function) {
  const Array x = call.input(0), y = call.output();
  for (int64_t i = 0, count = y.numel(); i < count; ++i) y[i] = function(x[i]);
}

template <class Function>
void MapTwo(kw::Call call, Function function) {
  const Array a = call.input(0), b = call.input(1), y = call.output();
  ForEachIndex(y.dims(), [&](const Index& at) {
    y[at] = function(a.Broadcast(at, y.rank()), b.Broadcast(at, y.rank()));
  });
}

template <double (*kFunction)(double)>
void Unary(kw::Call call) {
  MapOne(call, kFunction);
}

template <double (*kFunction)(double, double)>
void Binary(kw::Call call) {
  MapTwo(call, kFunction);
}

template <class Relation>
void Compare(kw::Call call) {
  const bool floats = kw::IsFloat(call.input(0).dtype());
  MapTwo(call, [&](Element a, Element b) {
    return floats ? Relation()(double{a}, double{b}) : Relation()(a.integer(), b.integer());
  });
}

void Where(kw::Call call) {
  const Array cond = call.input(0), a = call.input(1), b = call.input(2), y = call.output();
  ForEachIndex(y.dims(), [&](const Index& at) {
    const Array& chosen = cond.Broadcast(at, y.rank()).integer() != 0 ? a : b;
    y[at].CopyBits(chosen.Broadcast(at, y.rank()));
  });
}

void Affine(kw::Call call) {
  const double mul = call.attr(0).real(), add = call.attr(1).real();
  MapOne(call, [=](double x) { return mul * x + add; });
}

void Clamp(kw::Call call) {
  const double min = call.attr(0).real(), max = call.attr(1).real();
  MapOne(call, [=](double x) { return std::clamp(x, min, max); });
}

void Powi(kw::Call call) {
  const double exp = call.attr(0).real();
  MapOne(call, [=](double x) { return Pow(x, exp); });
}

void PowiBackward(kw::Call call) {
  const double exp = call.attr(0).real();
  MapTwo(call, [=](double x, double dy) { return exp == 0 ? 0 : Pow(x, exp - 1) * dy * exp; });
}

void LeakyRelu(kw::Call call) {
  const double slope = call.attr(0).real();
  MapOne(call, [=](double x) { return x > 0 ? x : slope * x; });
}

void Xielu(kw::Call call) {
  const double alpha_n = call.attr(0).real(), alpha_p = call.attr(1).real();
  const double beta = call.attr(2).real(), eps = call.attr(3).real();
  MapOne(call, [=](double x) {
    return beta * x + (x > 0 ? alpha_p * x * x : alpha_n * (std::expm1(std::min(x, eps)) - x));
  });
}

enum class GluKind { kRelu, kGeluTanh, kSilu, kSwigluOai, kGeluErf, kGeluQuick };

// The gate comes in last, since a large `up` would magnify the rounding of a subnormal activation.
double Gated(GluKind kind, double gate, double up, double alpha, double limit) {
  switch (kind) {
    case GluKind::kRelu: return Relu(gate) * up;
    case GluKind::kGeluTanh: return gate * (TanhCdf(gate) * up);
    case GluKind::kSilu: return gate * (Sigmoid(gate) * up);
    case GluKind::kGeluErf: return gate * (NormalCdf(gate) * up);
    case GluKind::kGeluQuick: return gate * (QuickCdf(gate) * up);
    case GluKind::kSwigluOai: break;
  }
  const double g = std::min(gate, limit);
  return g * (Sigmoid(alpha * g) * (std::clamp(up, -limit, limit) + 1));
}

void Glu(kw::Call call) {
  const Array x = call.input(0), up = call.input(1), y = call.output();
  const auto kind = call.attr(0).choice<GluKind>();
  const bool swapped = call.attr(1).flag();
  const double alpha = call.attr(2).real(), limit = call.attr(3).real();
  const int64_t n = y.dim(-1);
  for (int64_t i = 0, count = y.numel(); i < count; ++i) {
    const int64_t first = i / n * 2 * n + i % n, second = first + n;
    const double gate = up ? x[i] : x[swapped ? second : first];
    y[i] = Gated(kind, gate, up ? up[i] : x[swapped ? first : second], alpha, limit);
  }
}

void AddRelPos(kw::Call call) {
  const Array x = call.input(0), pw = call.input(1), ph = call.input(2), y = call.output();
  const int64_t n = pw.dim(2);
  ForEachIndex(y.dims(), [&](const Index& at) {
    y[at] = x[at] + ph(at[0], at[1], at[2] / n) + pw(at[0], at[1], at[2] % n);
  });
}

void AdamwStep(kw::Call call) {
  const Array w = call.output(0), m = call.output(1), v = call.output(2);
  const Array grad = call.input(1), params = call.input(4);
  const double lr = params(0), beta1 = params(1), beta2 = params(2), eps = params(3);
  const double wd = params(4), c1 = params(5), c2 = params(6);
  for (int64_t i = 0, count = w.numel(); i < count; ++i) {
    const double mean = beta1 * m[i] + (1 - beta1) * grad[i];
    const double variance = beta2 * v[i] + (1 - beta2) * Sqr(grad[i]);
    w[i] = w[i] * (1 - lr * wd) - lr * c1 * mean / (std::sqrt(c2 * variance) + eps);
    m[i] = mean;
    v[i] = variance;
  }
}

void SgdStep(kw::Call call) {
  const Array params = call.input(2);
  const double lr = params(0), wd = params(1);
  MapTwo(call, [=](double w, double grad) { return w * (1 - lr * wd) - lr * grad; });
}

// An integer as a double that, rounded to any narrower float, gives what the integer would. Of the
// two doubles around it, that is the one whose last bit is odd, and so never looks like a tie.
double ToOddDouble(int64_t value) {
  const uint64_t magnitude = value < 0 ? 0 - static_cast<uint64_t>(value) : value;
  const int dropped = std::max(static_cast<int>(std::bit_width(magnitude)) - 53, 0);
  const uint64_t kept = magnitude >> dropped;
  const uint64_t odd = kept << dropped == magnitude ? kept : kept | 1;
  return std::ldexp(static_cast<double>(odd), dropped) * (value < 0 ? -1 : 1);
}

void Cast(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  for (int64_t i = 0, count = y.numel(); i < count; ++i) {
    if (x.dtype() == y.dtype()) {
      y[i].CopyBits(x[i]);
    } else if (kw::IsFloat(x.dtype()) || y.dtype() == KW_F64) {
      y[i] = double{x[i]};
    } else if (kw::IsFloat(y.dtype())) {
      y[i] = ToOddDouble(x[i].integer());
    } else {
      y[i].SetInteger(x[i].integer());
    }
  }
}

KEYWAY_KERNELS(
    kw::Kernel<Binary<Add>>("add"), kw::Kernel<Binary<Sub>>("sub"), kw::Kernel<Binary<Mul>>("mul"),
    kw::Kernel<Binary<Div>>("div"), kw::Kernel<Binary<Maximum>>("maximum"),
    kw::Kernel<Binary<Minimum>>("minimum"), kw::Kernel<Binary<Pow>>("pow"),
    kw::Kernel<Binary<Rem>>("rem"), kw::Kernel<Binary<SiluBackward>>("silu_backward"),
    kw::Kernel<Unary<Neg>>("neg"), kw::Kernel<Unary<Abs>>("abs"), kw::Kernel<Unary<Step>>("step"),
    kw::Kernel<Unary<Sign>>("sign"), kw::Kernel<Unary<Floor>>("floor"),
    kw::Kernel<Unary<Ceil>>("ceil"), kw::Kernel<Unary<Round>>("round"),
    kw::Kernel<Unary<Trunc>>("trunc"), kw::Kernel<Unary<Sqr>>("sqr"),
    kw::Kernel<Unary<Sqrt>>("sqrt"), kw::Kernel<Unary<Recip>>("recip"),
    kw::Kernel<Unary<Rsqrt>>("rsqrt"), kw::Kernel<Unary<Exp>>("exp"),
    kw::Kernel<Unary<Expm1>>("expm1"), kw::Kernel<Unary<Log>>("log"), kw::Kernel<Unary<Sin>>("sin"),
    kw::Kernel<Unary<Cos>>("cos"), kw::Kernel<Unary<Tanh>>("tanh"), kw::Kernel<Unary<Erf>>("erf"),
    kw::Kernel<Unary<Relu>>("relu"), kw::Kernel<Unary<Hardsigmoid>>("hardsigmoid"),
    kw::Kernel<Unary<Hardswish>>("hardswish"), kw::Kernel<Unary<Elu>>("elu"),
    kw::Kernel<Unary<Sigmoid>>("sigmoid"), kw::Kernel<Unary<Silu>>("silu"),
    kw::Kernel<Unary<Softplus>>("softplus"), kw::Kernel<Unary<GeluQuick>>("gelu_quick"),
    kw::Kernel<Unary<GeluErf>>("gelu_erf"), kw::Kernel<Unary<GeluTanh>>("gelu_tanh"),
    kw::Kernel<Compare<std::equal_to<>>>("eq"), kw::Kernel<Compare<std::not_equal_to<>>>("ne"),
    kw::Kernel<Compare<std::less<>>>("lt"), kw::Kernel<Compare<std::less_equal<>>>("le"),
    kw::Kernel<Compare<std::greater<>>>("gt"), kw::Kernel<Compare<std::greater_equal<>>>("ge"),
    kw::Kernel<Where>("where"), kw::Kernel<Affine>("affine"), kw::Kernel<Clamp>("clamp"),
    kw::Kernel<Powi>("powi"), kw::Kernel<PowiBackward>("powi_backward"),
    kw::Kernel<LeakyRelu>("leaky_relu"), kw::Kernel<Xielu>("xielu"), kw::Kernel<Glu>("glu"),
    kw::Kernel<AddRelPos>("add_rel_pos"), kw::Kernel<AdamwStep>("adamw_step"),
    kw::Kernel<SgdStep>("sgd_step"), kw::Kernel<Cast>("cast"));

}  // namespace
}  // namespace keyway::reference
