"""Convolution and pooling. With constant filters, images stay channels-last between them."""

import contextlib
from collections.abc import Sequence
from typing import Any

from keyway import Value
from keyway.torch.builder import Builder, Declined, require
from keyway.torch.convolutions import convolve
from keyway.torch.lowerings.table import aten, lowers
from keyway.torch.shapes import Spec

TO_NHWC = (0, 2, 3, 1)
TO_NCHW = (0, 3, 1, 2)
# With fewer channels or filters, Winograd's transforms cost more than it saves.
_WINOGRAD_CHANNELS = 32


def is_channels_last(x: object) -> bool:
    return isinstance(x, Value) and len(x.shape) == 4 and x.strides[1] == 1 and not x.contiguous


def _pair(sizes: Sequence[int], first: int | None = None) -> list[int]:
    """ATen lets one size stand for both. A sequence is an image whose first size is given."""
    return [sizes[0] if first is None else first, sizes[-1]]


@lowers(aten.convolution.default)
def convolution(
    b: Builder,
    out: Spec,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    require(len(x.shape) <= 4, "it has three spatial axes")
    one, zero = (1, 0) if len(x.shape) == 3 else (None, None)
    if one:
        x, w = (b.reshape(v, [*v.shape[:2], 1, v.shape[2]]) for v in (x, w))
    y = b(
        "conv_transpose2d" if transposed else "conv2d",
        *(x, w, bias),
        stride=_pair(stride, one),
        padding=_pair(padding, zero),
        dilation=_pair(dilation, one),
        groups=groups,
        **({"output_padding": _pair(output_padding, zero)} if transposed else {}),
    )
    return b.reshape(y, out.shape)


def _suits_winograd(w: Value, stride: list[int], dilation: list[int], groups: int) -> bool:
    plain = (w.shape[2:], stride, dilation, groups) == ((3, 3), [1, 1], [1, 1], 1)
    return plain and min(w.shape[:2]) >= _WINOGRAD_CHANNELS


@lowers(convolve)
def joined_convolution(
    b: Builder,
    out: object,
    x: Value,
    w: Value,
    bias: Value | None,
    residual: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    relu: bool,
) -> Any:
    steps: dict[str, Any] = {"stride": _pair(stride), "dilation": _pair(dilation), "groups": groups}
    geometry = {**steps, "padding": _pair(padding)}
    # A pack that outranks the bundled conv2d keeps its place.
    if b.support.provider("conv2d", x, w, bias, **geometry) in ("cpu", "blas"):
        turned = [v and b.permute(v, TO_NHWC) for v in (x, residual)]
        operands = (turned[0], b.permute(w, (2, 3, 1, 0)), bias, turned[1])
        choices = [("conv2d_nhwc", geometry)]
        if b.support.winograd and _suits_winograd(w, **steps):
            choices.insert(0, ("conv2d_nhwc_winograd", {"padding": _pair(padding)}))
        for op, attributes in choices:
            with contextlib.suppress(Declined):
                return b.permute(b(op, *operands, relu=relu, **attributes), TO_NCHW)
    y = b("conv2d", x, w, bias, **geometry)
    y = y if residual is None else b("add", y, residual)
    return b("relu", y) if relu else y


def _pool(
    b: Builder,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    **attributes: Any,
) -> Any:
    attributes.update(kernel=_pair(kernel), stride=_pair(stride or kernel), padding=_pair(padding))
    if is_channels_last(x) and x.dtype == "f32" and b.support.device.type == "cpu":
        return b.permute(b("pool2d_nhwc", b.permute(x, TO_NHWC), **attributes), TO_NCHW)
    return b("pool2d", x, **attributes)


@lowers(aten.max_pool2d_with_indices.default)
def max_pool(
    b: Builder,
    out: object,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Any:
    """`ceil_mode` matters only where it changes the shape, which is checked."""
    require(set(dilation) == {1}, "its windows are dilated")
    return [_pool(b, x, kernel, stride, padding, kind="max")]


@lowers(aten.avg_pool2d.default)
def avg_pool(
    b: Builder,
    out: object,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    require(divisor is None, "it has a divisor of its own")
    return _pool(b, x, kernel, stride, padding, kind="avg", count_pad=count_pad)


@lowers(aten._adaptive_avg_pool2d.default)
def adaptive_avg_pool(b: Builder, out: Spec, x: Value, size: Sequence[int]) -> Any:
    kernel, rest = zip(*map(divmod, x.shape[-2:], size), strict=True)
    require(not any(rest), "its windows differ in size")
    return _pool(b, x, kernel, (), (0,), kind="avg")
