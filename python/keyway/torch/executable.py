"""One ATen graph at one set of sizes, as Keyway programs with PyTorch's ops between them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from keyway.torch.builder import Builder, Support
from keyway.torch.folding import value_of
from keyway.torch.lowerings import lower
from keyway.torch.partition import Partition
from keyway.torch.reports import Part, describe
from keyway.torch.segment import Segment


class _Assembler:
    """Writes the graph that PyTorch runs, in which each Keyway program is one call."""

    def __init__(self, graph: fx.Graph, partition: Partition, support: Support) -> None:
        self._views = partition.views
        self._support = support
        self._graph = fx.Graph()
        self._attributes: dict[str, Any] = {}
        self._copies = {n: self._graph.node_copy(n) for n in graph.find_nodes(op="placeholder")}
        self.segments: list[Segment] = []
        for stage in partition.stages:
            for node in stage.torch:
                self._copy(node)
            if stage.keyway:
                self._call(stage.keyway)
        self._copy(graph.output_node())

    def module(self) -> fx.GraphModule:
        return fx.GraphModule(self._attributes, self._graph)

    def _copy(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            if node.op == "get_attr":
                self._attributes[node.name] = value_of(node)
                self._copies[node] = self._graph.get_attr(node.name)
            else:
                self._copies[node] = self._graph.node_copy(node, self._copy)
        return self._copies[node]

    def _leaves(self, node: fx.Node, inside: set[fx.Node]) -> bool:
        """Whether anything but these nodes reads a node's storage."""
        return any(
            self._leaves(user, inside) if user in self._views else user not in inside
            for user in node.users
        )

    def _call(self, nodes: Sequence[fx.Node]) -> None:
        b = Builder(self._support)
        inside = set(nodes)
        values: dict[fx.Node, Any] = {}
        inputs: list[fx.Node] = []

        def visit(node: fx.Node) -> Any:
            if node in values:
                return values[node]
            if node in inside or node in self._views:
                values[node] = lower(b, node, {n: visit(n) for n in node.all_input_nodes})
            elif value_of(node) is not None:
                values[node] = b.constant(value_of(node))
            else:
                values[node] = b.input(node.meta["spec"])
                inputs.append(node)
            return values[node]

        for node in nodes:
            visit(node)
        outputs = [node for node in nodes if self._leaves(node, inside)]
        segment = Segment(
            b, *([(values[n], n.meta["spec"]) for n in side] for side in (inputs, outputs))
        )
        self.segments.append(segment)

        def keyway_program(*tensors: torch.Tensor) -> list[torch.Tensor]:
            return segment.run(*tensors)

        call = self._graph.call_function(keyway_program, tuple(map(self._copy, inputs)))
        for i, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, i))


class Executable:
    def __init__(self, graph: fx.Graph, support: Support) -> None:
        partition = Partition(graph, support)
        assembler = _Assembler(graph, partition, support)
        self.run: Callable[..., Any] = assembler.module().forward
        self.part = Part(
            describe(graph, partition.reasons), [s.program for s in assembler.segments]
        )
