"""Fake-tensor rules, from the host's inference.

The host infers with integers alone. So a symbolic size is tried at other values: an output's dim
stays symbolic if it follows that size or ignores it, and otherwise the size is fixed, by a guard.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from keyway import _core
from keyway._errors import Error
from keyway._layout import Layout, block_geometry
from keyway.torch._call import holds_blocks

Size: TypeAlias = int | torch.SymInt


def _example(size: Size) -> int:
    """Its value in the call that is being traced. Unlike int(), this adds no guard."""
    if isinstance(size, int):
        return size
    from torch.fx.experimental.symbolic_shapes import guarding_hint_or_throw  # Slow to import.

    return guarding_hint_or_throw(size)


class _Inference:
    def __init__(
        self,
        op: _core.Op,
        tensors: Sequence[torch.Tensor | None],
        block_type: str | None,
        attributes: dict[str, Any],
    ):
        self.op, self.tensors, self.block_type = op, tensors, block_type
        self.attributes = attributes

    def _layout(self, tensor: torch.Tensor, trial: dict[int, int]) -> Layout:
        shape = [
            size if isinstance(size, int) else trial.get(_example(size), _example(size))
            for size in tensor.shape
        ]
        if self.block_type is None or not holds_blocks(tensor, self.block_type):
            return Layout.of(tensor.dtype, shape)
        length, size = block_geometry(self.block_type)
        return Layout.of(self.block_type, [*shape[:-1], shape[-1] // size * length])

    def outputs(self, trial: dict[int, int]) -> list[Layout | None]:
        """With the symbolic sizes whose examples are in `trial` replaced."""
        inputs: list[Any] = [t if t is None else self._layout(t, trial) for t in self.tensors]
        return [each and _stored(Layout(*each)) for each in self.op._infer(inputs, self.attributes)]

    def dims(self, trial: dict[int, int]) -> list[int]:
        return [dim for each in self.outputs(trial) if each for dim in each.shape]

    def followers(self, example: int, dims: list[int]) -> list[int] | None:
        """Which of `dims` equal this size, or None if it matters in some other way."""
        found = None
        for value in (example + 1, 1009 * example + 7, 2):
            try:
                tried = self.dims({example: value})
            except Error:
                if value == 2:  # A rule may set a least size, which each run checks.
                    continue
                return None
            if found is None:
                found = [i for i, dim in enumerate(dims) if dim == example and tried[i] == value]
            if tried != [value if i in found else dim for i, dim in enumerate(dims)]:
                return None
        return found


def _stored(layout: Layout) -> Layout:
    """A tensor of a block type as its bytes."""
    if layout.dtype in _core.SCALARS:
        return layout
    length, size = block_geometry(layout.dtype)
    return Layout.of("u8", [*layout.shape[:-1], layout.shape[-1] // length * size])


def outputs(
    op: _core.Op,
    tensors: Sequence[torch.Tensor | None],
    block_type: str | None,
    attributes: dict[str, Any],
) -> list[torch.Tensor | None]:
    """Empty tensors for the op's outputs."""
    present = [tensor for tensor in tensors if tensor is not None]
    alike: dict[int, list[torch.SymInt]] = {}
    for dim in (dim for tensor in present for dim in tensor.shape):
        if isinstance(dim, torch.SymInt):
            alike.setdefault(_example(dim), []).append(dim)

    inference = _Inference(op, tensors, block_type, attributes)
    examples = inference.dims({})
    dims: list[Size] = list(examples)
    for example, sizes in alike.items():
        followers = inference.followers(example, examples)
        # Sizes that were tried together must stay equal.
        for size in sizes:
            torch._check(size == (example if followers is None else sizes[0]))
        for position in followers or ():
            dims[position] = sizes[0]

    remaining = iter(dims)
    return [
        layout
        and torch.empty(
            [next(remaining) for _ in layout.shape],
            dtype=getattr(torch, _core.SCALARS[layout.dtype]),
            device=present[0].device if present else "cpu",
        )
        for layout in inference.outputs({})
    ]
