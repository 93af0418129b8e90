"""Computes once whatever depends only on constants and sizes: masks, positions, cast weights."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from keyway.torch.shapes import Spec, is_plain

aten = torch.ops.aten

# These read only the dtype and shape of their argument.
_LOOKALIKES = {
    op.default
    for op in (aten.new_empty, aten.new_zeros, aten.new_ones, aten.new_full)
    + (aten.zeros_like, aten.ones_like, aten.full_like)
}


def is_view(node: fx.Node) -> bool:
    """Whether a node's result shares the storage of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return node.target is aten._unsafe_view.default or (
        isinstance(node.target, torch._ops.OpOverload) and node.target.is_view
    )


def is_pure(node: fx.Node) -> bool:
    """Whether a node is known to give the same result whenever it runs, and to do nothing else."""
    if isinstance(node.target, torch._ops.OpOverload):
        return (
            node.target.namespace in ("aten", "prims", "keyway")
            and torch.Tag.nondeterministic_seeded not in node.target.tags
            and bool(node.target._schema.returns)
        )
    return node.target is operator.getitem


def constant(before: fx.Node, value: Any) -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.create_node("get_attr", "constant", name="constant")
    node.meta = {"value": value, "spec": Spec.of(value) if is_plain(value) else None}
    return node


def value_of(argument: object) -> Any:
    """What an argument holds if it is a constant, and otherwise None."""
    return argument.meta.get("value") if isinstance(argument, fx.Node) else None


def _escaping(graph: fx.Graph) -> set[fx.Node]:
    """The nodes whose storage the caller gets, and may write to."""
    escaping = set(graph.output_node().all_input_nodes)
    for node in reversed(graph.nodes):
        if node in escaping and (is_view(node) or node.target is operator.getitem):
            escaping.add(node.all_input_nodes[0])
    return escaping


def fold(graph: fx.Graph, module: torch.nn.Module, weights: Mapping[int, torch.Tensor]) -> None:
    """`weights` are the constant arguments, by position. `module` owns the graph's attributes."""
    escaping = _escaping(graph)
    placeholders = graph.find_nodes(op="placeholder")
    values = {placeholders[i]: w for i, w in weights.items() if placeholders[i] not in escaping}
    for node in graph.nodes:
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif is_pure(node) and node not in escaping:
            known = {source: values[source] for source in node.all_input_nodes if source in values}
            if node.target in _LOOKALIKES and (like := node.all_input_nodes[0]).meta["spec"]:
                known[like] = like.meta["spec"].empty()
            if len(known) == len(node.all_input_nodes):
                args, kwargs = fx.map_arg((node.args, node.kwargs), known.__getitem__)
                values[node] = node.target(*args, **kwargs)

    for node in list(reversed(graph.nodes)):
        if node in values and node.users:
            node.replace_all_uses_with(constant(min(node.users), values[node]))
        if not node.users and (node.op == "get_attr" or is_pure(node)):
            graph.erase_node(node)
