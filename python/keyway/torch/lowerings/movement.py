"""Views, copies and indexing. A copy is made only when a result leaves the graph."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from keyway import Value
from keyway.torch.builder import Builder, require
from keyway.torch.lowerings.table import aten, lowers
from keyway.torch.shapes import Spec


@lowers(aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default)
@lowers(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
@lowers(aten.clone.default, aten.lift_fresh_copy.default)
def reshape(b: Builder, out: Spec, x: Value, *_: Any, **__: Any) -> Any:
    return b.reshape(x, out.shape)


lowers(aten.permute.default)(lambda b, out, x, axes: b.permute(x, axes))
lowers(aten.transpose.int)(lambda b, out, x, first, second: b.swap(x, first, second))
lowers(aten.t.default)(lambda b, out, x: b.swap(x, 0, -1))
lowers(aten.expand.default)(lambda b, out, x, *_, **__: b.broadcast(x, out.shape))
lowers(aten.flip.default)(lambda b, out, x, axes: b("flip", x, axes=axes))
lowers(aten.triu.default)(lambda b, out, x, diagonal=0: b("triu", x, diagonal=diagonal))
lowers(aten.tril.default)(lambda b, out, x, diagonal=0: b("tril", x, diagonal=diagonal))
lowers(aten.gather.default)(lambda b, out, x, axis, index, **_: b("gather", x, index, axis=axis))


@lowers(aten.slice.Tensor)
def slice_(
    b: Builder,
    out: Spec,
    x: Value,
    axis: int = 0,
    start: int | None = None,
    stop: int | None = None,
    step: int = 1,
) -> Any:
    return b.slice(x, axis, slice(start, stop, step))


@lowers(aten.select.int)
def select(b: Builder, out: Spec, x: Value, axis: int, index: int) -> Any:
    return b.reshape(b.slice(x, axis, slice(index, index + 1 or None)), out.shape)


@lowers(aten.split.Tensor, aten.split_with_sizes.default)
def split(b: Builder, out: list[Spec], x: Value, sizes: object, axis: int = 0) -> Any:
    edges = itertools.accumulate((part.shape[axis] for part in out), initial=0)
    return [b.slice(x, axis, slice(*ends)) for ends in itertools.pairwise(edges)]


@lowers(aten.unbind.int)
def unbind(b: Builder, out: list[Spec], x: Value, axis: int = 0) -> Any:
    return [select(b, part, x, axis, i) for i, part in enumerate(out)]


@lowers(aten.cat.default)
def cat(b: Builder, out: Spec, parts: Sequence[Value], axis: int = 0) -> Any:
    # A cache starts as an empty tensor of rank 1, which PyTorch joins to anything.
    parts = [b.cast(part, out.dtype) for part in parts if math.prod(part.shape) > 0]
    return parts[0] if len(parts) == 1 else b("concat", *parts, axis=axis)


@lowers(aten.stack.default)
def stack(b: Builder, out: Spec, parts: Sequence[Value], axis: int = 0) -> Any:
    shape = list(out.shape)
    shape[axis] = 1
    return cat(b, out, [b.reshape(part, shape) for part in parts], axis)


@lowers(aten.repeat.default)
def repeat(b: Builder, out: Spec, x: Value, repeats: Sequence[int]) -> Any:
    return b(
        "tile", b.reshape(x, (*[1] * len(repeats), *x.shape)[-len(repeats) :]), shape=out.shape
    )


@lowers(aten.roll.default)
def roll(b: Builder, out: Spec, x: Value, shifts: Sequence[int], axes: Sequence[int] = ()) -> Any:
    require(axes, "it rolls the flattened tensor")
    for shift, axis in zip(shifts, axes, strict=True):
        x = b("roll", x, shift=shift, axis=axis)
    return x


@lowers(aten.constant_pad_nd.default)
def pad(b: Builder, out: Spec, x: Value, pads: Sequence[int], value: float = 0) -> Any:
    pairs = [*zip(pads[::2], pads[1::2], strict=True), *[(0, 0)] * len(x.shape)][: len(x.shape)]
    return b("pad", x, pads=[n for pair in reversed(pairs) for n in pair], value=value)


@lowers(aten.index_select.default)
def index_select(b: Builder, out: Spec, x: Value, axis: int, index: Value) -> Any:
    rows = b("index_select", x, b.reshape(index, [math.prod(index.shape)]), axis=axis)
    return b.reshape(rows, out.shape)


@lowers(aten.embedding.default)
def embedding(b: Builder, out: Spec, table: Value, index: Value, *_: Any) -> Any:
    return index_select(b, out, table, 0, index)
