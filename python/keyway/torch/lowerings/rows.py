"""Reductions, softmax and norms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from keyway import Value
from keyway.torch.builder import Builder
from keyway.torch.lowerings.table import aten, lowers
from keyway.torch.shapes import Spec


def _reduce(
    op: str,
    b: Builder,
    out: Spec,
    x: Value,
    axes: Sequence[int] | None = None,
    keepdims: bool = False,
    dtype: object = None,
) -> Any:
    axes = list(axes or range(len(x.shape)))
    return b(op, b.cast(x, out.dtype), axes=axes, keepdims=keepdims)


lowers(aten.sum.default, aten.sum.dim_IntList)(functools.partial(_reduce, "reduce_sum"))
lowers(aten.mean.default, aten.mean.dim)(functools.partial(_reduce, "reduce_mean"))
lowers(aten.max.default, aten.amax.default)(functools.partial(_reduce, "reduce_max"))
lowers(aten.min.default, aten.amin.default)(functools.partial(_reduce, "reduce_min"))


def _locate(op: str, b: Builder, out: Spec, x: Value, axis: int | None = None, *_: Any) -> Any:
    if axis is None:
        x, axis = b.reshape(x, [math.prod(x.shape)]), 0
    return b.reshape(b(op, x, axis=axis), out.shape)


lowers(aten.argmax.default)(functools.partial(_locate, "argmax"))
lowers(aten.argmin.default)(functools.partial(_locate, "argmin"))


@lowers(aten.cumsum.default)
def cumsum(b: Builder, out: Spec, x: Value, axis: int, dtype: object = None) -> Any:
    return b("cumsum", b.cast(x, out.dtype), axis=axis)


def _along(op: str, b: Builder, out: Spec, axis: int, *operands: Value) -> Any:
    """Applies an op that works along the last axis to another."""
    return b.swap(b(op, *(b.swap(b.cast(x, out.dtype), axis, -1) for x in operands)), axis, -1)


@lowers(aten._softmax.default)
def softmax(b: Builder, out: Spec, x: Value, axis: int, half_to_float: bool) -> Any:
    return _along("softmax", b, out, axis, x)


@lowers(aten._log_softmax.default)
def log_softmax(b: Builder, out: Spec, x: Value, axis: int, half_to_float: bool) -> Any:
    return _along("log_softmax", b, out, axis, x)


@lowers(aten._softmax_backward_data.default)
def softmax_backward(b: Builder, out: Spec, dy: Value, y: Value, axis: int, _: object) -> Any:
    return _along("softmax_backward", b, out, axis, y, dy)


@lowers(aten._log_softmax_backward_data.default)
def log_softmax_backward(b: Builder, out: Spec, dy: Value, y: Value, axis: int, _: object) -> Any:
    return _along("log_softmax_backward", b, out, axis, y, dy)


def _statistics(b: Builder, out: list[Spec], rows: Value, eps: float) -> list[Value]:
    """Each row's mean and 1 / deviation. They are computed only if a backward pass needs them."""
    rows = b.cast(rows, torch.promote_types(out[1].dtype, torch.float32))
    mean = b("reduce_mean", rows, axes=[-1], keepdims=True)
    variance = b("reduce_mean", b("sqr", b("sub", rows, mean)), axes=[-1], keepdims=True)
    both = zip([mean, b("rsqrt", b("affine", variance, add=eps))], out[1:], strict=True)
    return [b.reshape(b.cast(value, spec.dtype), spec.shape) for value, spec in both]


@lowers(aten.native_layer_norm.default)
def layer_norm(
    b: Builder,
    out: list[Spec],
    x: Value,
    shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Any:
    length = math.prod(shape)
    rows = b.reshape(x, [*x.shape[: -len(shape)], length])
    affine = [None if v is None else b.reshape(v, [length]) for v in (weight, bias)]
    y = b("layer_norm", rows, *affine, eps=eps)
    return [b.reshape(y, x.shape), *_statistics(b, out, rows, eps)]


@lowers(aten.native_group_norm.default)
def group_norm(
    b: Builder,
    out: list[Spec],
    x: Value,
    weight: Value | None,
    bias: Value | None,
    images: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Any:
    rows = b.reshape(x, [images, groups, channels // groups * pixels])
    y = b.reshape(b("layer_norm", rows, eps=eps), [images, channels, pixels])
    for op, operand in (("mul", weight), ("add", bias)):
        if operand is not None:
            y = b(op, y, b.reshape(operand, [channels, 1]))
    return [b.reshape(y, x.shape), *_statistics(b, out, rows, eps)]


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm(
    b: Builder,
    out: list[Spec],
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> Any:
    wide = torch.promote_types(out[0].dtype, torch.float32)
    scale = b("rsqrt", b("affine", b.cast(variance, wide), add=eps))
    if weight is not None:
        scale = b("mul", scale, b.cast(weight, wide))
    shift = b("sub", b.cast(bias or 0.0, wide), b("mul", b.cast(mean, wide), scale))
    # The channels go last if that is where they lie.
    channels_last = x.strides[1] == 1
    order = [0, *range(2, len(x.shape)), 1] if channels_last else list(range(len(x.shape)))
    along = [x.shape[1], *[1] * (len(order) - 1 - order.index(1))]
    y = b("mul", b.cast(b.permute(x, order), wide), b.reshape(scale, along))
    y = b.cast(b("add", y, b.reshape(shift, along)), out[0].dtype)
    return [b.permute(y, [order.index(axis) for axis in range(len(order))])]
