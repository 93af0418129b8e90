"""The table from ATen ops to the functions that spell them in Keyway's."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import fx

from keyway.torch._call import flatten
from keyway.torch.builder import Builder, require
from keyway.torch.shapes import DTYPES, specs

aten = torch.ops.aten

# Takes the builder, the Spec of the result and the op's own arguments, with Values for tensors.
# Where an op has several results, both Specs and Values are lists, and one that it cannot give is
# None. Results may have any strides.
Lowering = Callable[..., Any]
LOWERINGS: dict[object, Lowering] = {operator.getitem: lambda b, out, results, i: results[i]}

_Function = TypeVar("_Function", bound=Lowering)


def lowers(*targets: object) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(targets, function))
        return function

    return register


def _own_op(name: str, b: Builder, out: object, *arguments: Any, **attributes: Any) -> Any:
    require(attributes.pop("block_type", None) is None, "it runs in Keyway, but by itself")
    operands: list[Any] = flatten(arguments)
    results = b(name.replace("__", "."), *operands, **attributes)
    return list(results) if isinstance(results, tuple) else results


def lowering_of(node: fx.Node) -> Lowering:
    if isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "keyway":
        return functools.partial(_own_op, node.target._opname)
    require(node.target in LOWERINGS, "Keyway has no such op")
    return LOWERINGS[node.target]


def lower(b: Builder, node: fx.Node, operands: Mapping[fx.Node, Any]) -> Any:
    args, kwargs = fx.map_arg((node.args, node.kwargs), operands.__getitem__)
    lowered = lowering_of(node)(b, node.meta["spec"], *args, **kwargs)
    several = isinstance(node.meta["spec"], list)
    used: list[Any] = [user.args[1] for user in node.users] if several else [0]
    results = lowered if several else [lowered]
    for i in used:
        require(i < len(results) and results[i] is not None, f"its result {i} is needed")
        value, spec = results[i], specs(node)[i]
        require(
            spec is not None and (value.dtype, value.shape) == (DTYPES[spec.dtype], spec.shape),
            "Keyway's op gives another dtype or shape",
        )
    return lowered
