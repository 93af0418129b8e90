"""Says what ran in Keyway, what was left to PyTorch, and why."""

import collections
import dataclasses
import json
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

import keyway
from keyway.torch.convolutions import convolve
from keyway.torch.folding import is_view
from keyway.torch.shapes import specs

aten = torch.ops.aten


class Node(NamedTuple):
    """One op that ran. `reason` says why PyTorch ran it, and is None if Keyway did."""

    name: str
    op: str
    flops: int
    reason: str | None


class Part(NamedTuple):
    """One traced graph, or one patched module."""

    nodes: Sequence[Node]
    programs: Sequence[keyway.Program]


def _flops(node: Any) -> int:
    """Two for each term of a product, and one for each element of any other result."""
    results = [math.prod(spec.shape) if spec else 0 for spec in specs(node)] or [0]
    shapes = [
        spec.shape
        for a in node.args
        if isinstance(a, fx.Node) and (spec := specs(a)[0]) is not None
    ]
    op = getattr(node.target, "overloadpacket", node.target)
    if len(shapes) < 2:
        return results[0]
    if op in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm):
        return 2 * results[0] * shapes[-1][-2]
    if op in (aten.convolution, convolve):
        transposed = op is aten.convolution and node.args[6]
        return 2 * (math.prod(shapes[0]) if transposed else results[0]) * math.prod(shapes[1][1:])
    if op is aten.convolution_backward:
        per_gradient = 2 * math.prod(shapes[1 if node.args[7] else 0]) * math.prod(shapes[2][1:])
        return per_gradient * sum(node.args[10][:2])
    if op.__name__.startswith("_scaled_dot_product") and len(shapes) >= 3:
        backward = op.__name__.endswith("backward")
        q, k = shapes[backward : backward + 2]
        return (10 if backward else 4) * math.prod(q) * k[-2]
    return results[0]


def describe(graph: fx.Graph, reasons: Mapping[fx.Node, str]) -> list[Node]:
    """The nodes that do any work. `reasons` has those that PyTorch runs."""
    return [
        Node(
            node.name,
            "aten.convolution.default" if node.target is convolve else str(node.target),
            _flops(node),
            reasons.get(node),
        )
        for node in graph.nodes
        if node.op == "call_function" and node.target is not operator.getitem and not is_view(node)
    ]


@dataclasses.dataclass
class Report:
    """What one call ran. Printing it gives a summary."""

    result: Any
    nodes: list[Node]
    programs: list[keyway.Program]

    @property
    def share(self) -> float:
        """The share of the FLOPs that ran in Keyway, from 0 to 1."""
        in_keyway = sum(node.flops for node in self.nodes if node.reason is None)
        return in_keyway / max(sum(node.flops for node in self.nodes), 1)

    @property
    def kernels(self) -> collections.Counter[tuple[str, str]]:
        """How often each op ran on each kernel, after fusion."""
        plans = (json.loads(program.describe("json")) for program in self.programs)
        return collections.Counter((s["op"], s["kernel"]) for plan in plans for s in plan["steps"])

    def __str__(self) -> str:
        total = max(sum(node.flops for node in self.nodes), 1)
        groups = collections.defaultdict(list)
        for node in self.nodes:
            groups[node.reason, node.op].append(node.flops)

        def rows(in_keyway: bool) -> list[str]:
            return [
                f"  {len(flops):5}  {op:56} {sum(flops) / total:7.2%}  {reason or ''}".rstrip()
                for (reason, op), flops in sorted(groups.items(), key=lambda item: -sum(item[1]))
                if (reason is None) == in_keyway
            ]

        sections = {
            "In Keyway": rows(True),
            "Kernels": [f"  {n:5}  {op:28} {on}" for (op, on), n in self.kernels.most_common()],
            "Left to PyTorch": rows(False),
        }
        lines = [
            f"{self.share:.2%} of {total:,} FLOPs ran in Keyway. Programs: {len(self.programs)}"
        ]
        for title, section in sections.items():
            lines += [f"{title}:", *section] if section else []
        return "\n".join(lines)


# For each report in progress, the parts that have run. Backward passes may run on other threads.
listeners: dict[object, list[Part]] = {}


def ran(part: Part) -> None:
    for parts in list(listeners.values()):
        parts.append(part)


def report(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls a compiled or patched model, or any function that uses some, and says what ran where.

    Code that PyTorch did not trace, and modules that are not patched, do not appear.
    """
    key = object()
    parts = listeners[key] = []
    try:
        result = function(*args, **kwargs)
    finally:
        del listeners[key]
    nodes = [node for part in parts for node in part.nodes]
    return Report(result, nodes, [program for part in parts for program in part.programs])
