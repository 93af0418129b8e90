"""Graphs: describe a computation once, then run it many times, fused and in planned memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keyway import _core
from keyway._arrays import Array, Blocks, DTypeLike
from keyway._errors import Error
from keyway._layout import Layout

_VIEWS = {"reshape", "permute", "transpose", "slice", "broadcast", "view"}


@dataclass(frozen=True)
class Value:
    """A tensor of one graph. `op` is None for a leaf, and strides count elements."""

    _id: int = field(repr=False)
    _base: int = field(repr=False)
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: str
    contiguous: bool
    name: str
    op: str | None


def _ids(values: Sequence[Value | None]) -> list[int]:
    for value in values:
        if not isinstance(value, Value | None):
            raise TypeError(
                f"a graph's operands are Values, not {type(value).__name__}; "
                "add it with constant() or input_like()"
            )
    return [value._id if value else 0 for value in values]


def _snapshot(array: Array) -> Array:
    """A view that keeps the memory alive even if a tensor is later given other storage."""
    if isinstance(array, Blocks):
        return Blocks(_snapshot(array.data), array.dtype)  # type: ignore[arg-type]
    return array.detach() if hasattr(array, "detach") else array


class Graph:
    """Tensors and the ops between them. A limit that is left at zero has the host's default."""

    def __init__(
        self,
        *,
        max_tensors: int = 0,
        max_nodes: int = 0,
        max_elements: int = 0,
        max_bytes: int = 0,
    ):
        self._graph = _core.Graph(max_tensors, max_nodes, max_elements, max_bytes)
        self._read_only: set[int] = set()
        self._written: set[int] = set()

    def input(
        self,
        dtype: DTypeLike,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        *,
        device: object = "cpu",
        name: str = "",
    ) -> Value:
        """A leaf whose array comes with each run."""
        return self._value(self._graph.input(Layout.of(dtype, shape, strides, device), name))

    def input_like(self, array: Array, *, name: str = "") -> Value:
        """An input with the dtype, shape, strides and device of `array`."""
        return self._value(self._graph.input(_core.layout_of(array), name))

    def constant(self, array: Array, *, name: str = "") -> Value:
        """A leaf that borrows `array`, which must not change: compiling may repack or fold it."""
        return self._borrow(array, name, _core.CONSTANT)

    def leaf(self, array: Array, *, name: str = "") -> Value:
        """A leaf that borrows `array`, which may change between runs, and which ops may update."""
        return self._borrow(array, name, 0)

    def apply(
        self,
        op: str,
        /,
        *operands: Value | None,
        out: Value | Sequence[Value | None] | None = None,
        **attributes: Any,
    ) -> Any:
        """Adds an op or a view. Returns its Value, or a tuple if it has several outputs."""
        targets = [] if out is None else [out] if isinstance(out, Value) else out
        ids = self._graph.apply(op, _ids(operands), attributes, _ids(targets))
        results = [self._value(each) if each else None for each in ids]
        if op not in _VIEWS:
            self._written.update(result._base for result in results if result)
        return results[0] if len(results) == 1 else tuple(results)

    def supports(self, value: Value) -> bool:
        """Whether a kernel or a recipe will run the op behind `value`, under the current policy."""
        self._graph.inspect(value._id)  # A value of another graph is an error, and no mere "no".
        try:
            self._graph.check_supported(value._id)
        except Error:
            return False
        return True

    def backward(
        self, losses: Sequence[Value], seeds: Sequence[Value] | None = None, *, wrt: Sequence[Value]
    ) -> list[Value]:
        """Adds the gradients of the losses for the leaves `wrt`, and returns them.

        A seed weighs the elements of its loss. With no seeds, each loss must have one element.
        """
        for leaf in _ids(wrt):
            self._graph.mark(leaf, _core.PARAMETER)
        self._graph.backward(_ids(losses), _ids(seeds or ()))
        return [self._value(self._graph.inspect(leaf)[-1]) for leaf in _ids(wrt)]

    def compile(
        self, inputs: Sequence[Value], outputs: Sequence[Value], *, literal: bool = False
    ) -> _core.Program:
        """Fuses, chooses kernels under the current policy, and plans memory, unless `literal`."""
        if self._written & self._read_only:
            raise ValueError("the graph writes to a leaf whose array is read-only; pass a copy")
        # A run binds each output to an array of its own, so any other alias needs a copy.
        results: dict[int, Value] = {}
        for value in map(self._value, _ids(outputs)):
            if value._base in results or not self._fills_a_result(value):
                value = self.apply("contiguize", value)
            results[value._base] = value
        bound = _ids(list(results.values()))
        return self._graph.compile(_ids(inputs), list(self._written), bound, literal)

    def _fills_a_result(self, value: Value) -> bool:
        base = self._value(value._base)
        whole = math.prod(value.shape) == math.prod(base.shape)
        return base.op is not None and whole and min(value.strides, default=1) > 0

    def _borrow(self, array: Array, name: str, flags: int) -> Value:
        leaf = self._graph.borrow(_snapshot(array), name, flags)
        data = array.data if isinstance(array, Blocks) else array
        if isinstance(data, np.ndarray) and not data.flags.writeable:
            self._read_only.add(leaf)
        return self._value(leaf)

    def _value(self, number: int) -> Value:
        fields, name, op, base, _ = self._graph.inspect(number)
        layout = Layout(*fields)
        facts = (layout.dtype, layout.shape, layout.strides, layout.device, layout.contiguous)
        return Value(number, base, *facts, name, op or None)
