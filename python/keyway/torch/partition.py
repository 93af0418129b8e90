"""Decides which nodes Keyway runs, and groups them into as few graphs as can be."""

import dataclasses
import math
import operator
from typing import Any

import torch
from torch import fx

import keyway
from keyway.torch.builder import Builder, Declined, Support, require
from keyway.torch.convolutions import convolve
from keyway.torch.folding import is_pure, is_view, value_of
from keyway.torch.lowerings import lower, lowering_of
from keyway.torch.shapes import specs


@dataclasses.dataclass
class Stage:
    """PyTorch's nodes, then one Keyway graph."""

    torch: list[fx.Node] = dataclasses.field(default_factory=list)
    keyway: list[fx.Node] = dataclasses.field(default_factory=list)


def _try(node: fx.Node, support: Support) -> None:
    """Lowers one node into a graph of its own."""
    lowering_of(node)
    operands = [operand.meta["spec"] for operand in node.all_input_nodes]
    tensors: list[Any] = [*operands, specs(node)[0]]
    require(None not in tensors, "a size depends on data, or Keyway lacks a tensor's type")
    require(all(t.device == support.device for t in tensors), "it is on another device")
    require(math.prod(tensors[-1].shape) > 0, "its result is empty")
    # Masks and positions are cheap, and taking some of their steps would only split the graph.
    require(
        is_view(node) or any(t.dtype.is_floating_point for t in tensors),
        "it computes only indices or masks",
    )
    b = Builder(support)
    leaves = {
        n: b.input(n.meta["spec"]) if value_of(n) is None else b.constant(value_of(n))
        for n in node.all_input_nodes
    }
    lower(b, node, leaves)


class Partition:
    """Views belong to no stage: whichever side needs one makes it, so none crosses between them."""

    def __init__(self, graph: fx.Graph, support: Support) -> None:
        self.reasons: dict[fx.Node, str] = {}
        self.views: set[fx.Node] = set()
        self._nodes: list[fx.Node] = []
        for node in graph.nodes:
            if node.op != "call_function":
                continue
            if node.target is operator.getitem:
                source = node.all_input_nodes[0]
                if source in self.reasons or source.op != "call_function":
                    self.reasons[node] = ""
            else:
                try:
                    _try(node, support)
                except (Declined, keyway.Error) as error:
                    self.reasons[node] = str(error)
            if is_view(node) and node not in self.reasons:
                self.views.add(node)
            else:
                self._nodes.append(node)
        self.stages = self._schedule()

    def _sources(self, node: fx.Node) -> list[fx.Node]:
        """The computed tensors that a node reads, through any views."""
        sources = []
        for source in node.all_input_nodes:
            while source in self.views:
                source = source.all_input_nodes[0]
            if source.op == "call_function":
                sources.append(source)
        return sources

    def _schedule(self) -> list[Stage]:
        # Steps are numbered so that PyTorch has the even ones and Keyway the odd.
        steps: dict[fx.Node, int] = {}
        last_effect = 0
        for node in self._nodes:
            step = max((steps[source] for source in self._sources(node)), default=0)
            step += (step + (node not in self.reasons)) % 2
            if not is_pure(node) and node.target is not convolve:
                # Random numbers must be drawn in eager's order.
                step = last_effect = max(step, last_effect)
            steps[node] = step

        # Keyway's nodes then wait for their first user, so that no cut falls within a fusion.
        latest: dict[fx.Node, int] = {}
        for node in reversed(self._nodes):
            if node not in self.reasons and node in latest:
                steps[node] = latest[node] - (latest[node] + 1) % 2
            for source in self._sources(node):
                latest[source] = min(latest.get(source, steps[node]), steps[node])

        stages = [Stage() for _ in range(max(steps.values(), default=0) // 2 + 1)]
        for node in self._nodes:
            if node.target is operator.getitem:
                steps[node] = steps.get(node.all_input_nodes[0], 0)
            stage = stages[steps[node] // 2]
            (stage.torch if node in self.reasons else stage.keyway).append(node)
        return stages


def device_of(graph: fx.Graph) -> torch.device:
    """Where the work is: a graph on a GPU may still hold scalars on the CPU."""
    devices = (spec.device for node in graph.nodes for spec in specs(node) if spec)
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
