"""Elementwise ops, with PyTorch's type promotion."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from keyway import Value
from keyway.torch.builder import Builder, require
from keyway.torch.lowerings.images import TO_NCHW, TO_NHWC, is_channels_last
from keyway.torch.lowerings.table import Lowering, aten, lowers
from keyway.torch.shapes import DTYPES, Spec

Operand = Value | float
_TORCH_DTYPES = {name: dtype for dtype, name in DTYPES.items()}


def pointwise(*targets: object) -> Callable[[Lowering], Lowering]:
    """Like `lowers`. The function takes the result's dtype, and keeps images channels-last."""

    def register(function: Lowering) -> Lowering:
        @lowers(*targets)
        def in_memory_order(b: Builder, out: Spec, *args: Any, **kwargs: Any) -> Any:
            if len(out.shape) != 4 or not any(map(is_channels_last, args)):
                return function(b, out.dtype, *args, **kwargs)
            turned = [
                b.permute(b.reshape(x, (1, 1, 1, 1, *x.shape)[-4:]), TO_NHWC)
                if isinstance(x, Value)
                else x
                for x in args
            ]
            return b.permute(function(b, out.dtype, *turned, **kwargs), TO_NCHW)

        return function

    return register


def _plain(op: str, b: Builder, dtype: torch.dtype, *operands: Operand) -> Any:
    return b(op, *(b.cast(x, dtype) for x in operands))


for _target, _op in {
    **{
        getattr(aten, name).default: name
        for name in "neg abs sign floor ceil round trunc sqrt rsqrt exp expm1 log sin cos tanh erf "
        "relu sigmoid silu hardsigmoid hardswish maximum minimum".split()
    },
    aten.reciprocal.default: "recip",
    aten.pow.Tensor_Tensor: "pow",
    aten.pow.Scalar: "pow",
    aten.remainder.Tensor: "rem",
    aten.remainder.Scalar: "rem",
}.items():
    pointwise(_target)(functools.partial(_plain, _op))


def _affine(b: Builder, dtype: torch.dtype, x: Operand, mul: float = 1, add: float = -0.0) -> Any:
    """Adding -0 changes nothing, not even a zero's sign."""
    require(not isinstance(mul + add, complex), "an operand is not a real number")
    if (mul, add) == (1, 0):
        return b.cast(x, dtype)
    if math.isfinite(mul + add):
        return b("affine", b.cast(x, dtype), mul=float(mul), add=float(add))
    return _plain("add", b, dtype, _plain("mul", b, dtype, x, mul), add)


@pointwise(aten.add.Tensor, aten.add.Scalar)
def add(b: Builder, dtype: torch.dtype, x: Operand, y: Operand, alpha: float = 1) -> Any:
    if not isinstance(y, Value):
        return _affine(b, dtype, x, add=alpha * y)
    return _plain("add", b, dtype, x, _affine(b, dtype, y, alpha))


@pointwise(aten.sub.Tensor, aten.sub.Scalar)
def sub(b: Builder, dtype: torch.dtype, x: Operand, y: Operand, alpha: float = 1) -> Any:
    if not isinstance(y, Value):
        return _affine(b, dtype, x, add=-alpha * y)
    return _plain("sub", b, dtype, x, _affine(b, dtype, y, alpha))


@pointwise(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(b: Builder, dtype: torch.dtype, x: Value, y: Operand, alpha: float = 1) -> Any:
    return sub(b, dtype, y, x, alpha) if isinstance(y, Value) else _affine(b, dtype, x, -alpha, y)


def _scale(op: str, b: Builder, dtype: torch.dtype, x: Operand, y: Operand) -> Any:
    """PyTorch does not round a wider tensor of rank 0 to 16 bits first."""
    if dtype.itemsize == 2 and isinstance(y, Value) and y.dtype in ("f32", "f64"):
        return b.cast(_plain(op, b, torch.float32, x, y), dtype)
    return _plain(op, b, dtype, x, y)


@pointwise(aten.mul.Tensor, aten.mul.Scalar)
def mul(b: Builder, dtype: torch.dtype, x: Operand, y: Operand) -> Any:
    return _scale("mul", b, dtype, x, y) if isinstance(y, Value) else _affine(b, dtype, x, y)


@pointwise(aten.div.Tensor, aten.div.Scalar)
def div(b: Builder, dtype: torch.dtype, x: Operand, y: Operand) -> Any:
    # PyTorch does not round a divisor to 16 bits.
    if dtype.itemsize == 2 and not isinstance(y, Value) and y != 0:
        return _affine(b, dtype, x, 1 / y)
    return _scale("div", b, dtype, x, y)


@pointwise(aten.pow.Tensor_Scalar)
def power(b: Builder, dtype: torch.dtype, x: Value, exponent: float) -> Any:
    if exponent in range(-4, 5):
        return b("powi", b.cast(x, dtype), exp=int(exponent))
    if exponent in (0.5, -0.5):
        return _plain("sqrt" if exponent > 0 else "rsqrt", b, dtype, x)
    return _plain("pow", b, dtype, x, exponent)


@pointwise(aten.gelu.default)
def gelu(b: Builder, dtype: torch.dtype, x: Value, approximate: str = "none") -> Any:
    return b("gelu_tanh" if approximate == "tanh" else "gelu_erf", x)


@pointwise(aten.leaky_relu.default)
def leaky_relu(b: Builder, dtype: torch.dtype, x: Value, slope: float = 0.01) -> Any:
    return b("leaky_relu", x, slope=float(slope))


@pointwise(aten.elu.default)
def elu(b: Builder, dtype: torch.dtype, x: Value, *scales: float) -> Any:
    require(set(scales) <= {1}, "Keyway's elu has no scales")
    return b("elu", x)


@pointwise(aten.clamp.default, aten.clamp_min.default)
def clamp(
    b: Builder, dtype: torch.dtype, x: Value, low: float | None = None, high: float | None = None
) -> Any:
    bounds = {"min": low, "max": high}
    return b("clamp", b.cast(x, dtype), **{k: float(v) for k, v in bounds.items() if v is not None})


pointwise(aten.clamp_max.default)(lambda b, dtype, x, high: clamp(b, dtype, x, None, high))
pointwise(aten.hardtanh.default)(lambda b, dtype, x, low=-1, high=1: clamp(b, dtype, x, low, high))
pointwise(aten.silu_backward.default)(lambda b, dtype, dy, x: b("silu_backward", x, dy))


def _compare(op: str, b: Builder, dtype: torch.dtype, x: Value, y: Operand) -> Any:
    require(not isinstance(y, Value) or x.dtype == y.dtype, "it compares two dtypes")
    return _plain(op, b, _TORCH_DTYPES[x.dtype], x, y)


for _op in ("eq", "ne", "lt", "le", "gt", "ge"):
    pointwise(getattr(aten, _op).Tensor, getattr(aten, _op).Scalar)(
        functools.partial(_compare, _op)
    )


@pointwise(aten.where.self)
def where(b: Builder, dtype: torch.dtype, condition: Value, x: Value, y: Value) -> Any:
    return b("where", condition, b.cast(x, dtype), b.cast(y, dtype))


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(b: Builder, out: Spec, x: Value, mask: Value, value: Operand) -> Any:
    return where(b, out.dtype, mask, b.cast(value, out.dtype), x)


@pointwise(aten._to_copy.default)
def to_copy(b: Builder, dtype_: torch.dtype, x: Value, **options: Any) -> Any:
    require(not options.get("pin_memory"), "it pins memory")
    return b.cast(x, dtype_)
