"""Turns a traced ATen graph, whose sizes may be symbols, into one for the sizes of a call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

DTYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "bool",
}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Spec(NamedTuple):
    """A tensor without its data."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: torch.device

    @staticmethod
    def of(tensor: torch.Tensor) -> "Spec":
        return Spec(tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.device)

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


def is_plain(value: object) -> bool:
    """Whether this is a tensor that Keyway can read where it lies."""
    return (
        isinstance(value, torch.Tensor)
        and value.dtype in DTYPES
        and value.layout == torch.strided
        and not value.is_neg()
    )


def specs(node: fx.Node) -> list[Spec | None]:
    """A node's results, with None for any that is not a plain tensor of known shape."""
    spec = node.meta["spec"]
    return spec if isinstance(spec, list) else [spec]


class Symbols:
    """The sizes that a graph leaves open, and where its arguments give each of them."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        self._readers: dict[Any, Callable[[Sequence[Any]], Any]] = {}
        for i, node in enumerate(graph.find_nodes(op="placeholder")):
            value = node.meta.get("val")
            self._learn(value, lambda args, i=i: args[i])
            for axis in range(value.ndim if is_plain(value) else 0):
                self._learn(value.size(axis), lambda args, i=i, axis=axis: args[i].size(axis))
                self._learn(value.stride(axis), lambda args, i=i, axis=axis: args[i].stride(axis))

    def _learn(self, size: object, reader: Callable[..., Any]) -> None:
        if isinstance(size, _SYMBOLIC) and size.node.expr.is_Symbol:
            self._readers.setdefault(size.node.expr, reader)

    def read(self, args: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([reader(args) for reader in self._readers.values()])

    def specialize(self, sizes: tuple[Any, ...]) -> fx.Graph:
        """A copy with numbers in place of the nodes that compute sizes, and a Spec on the rest."""
        known = dict(zip(self._readers, sizes, strict=True))

        def number(size: Any) -> Any:
            if not isinstance(size, _SYMBOLIC):
                return size
            value = size.node.expr.xreplace(known)
            return None if getattr(value, "free_symbols", None) else size.node.pytype(value)

        def spec(value: Any) -> Any:
            if isinstance(value, tuple | list):
                return [spec(item) for item in value]
            if not is_plain(value):
                return None
            shape, strides = (tuple(map(number, dims)) for dims in (value.shape, value.stride()))
            if None in shape + strides:
                return None
            return Spec(value.dtype, shape, strides, value.device)

        graph = fx.Graph()
        copies: dict[fx.Node, Any] = {}
        for node in self._graph.nodes:
            value = node.meta.get("val")
            size = number(value) if isinstance(value, _SYMBOLIC) else None
            if size is None or node.op == "placeholder":
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta = {"spec": spec(value)}
            if size is not None:
                copies[node] = size
        return graph
