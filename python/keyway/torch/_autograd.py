"""Autograd rules, from the contracts' gradient rules.

An op's backward is a graph of that one op, differentiated by the host and compiled once for each
layout. It saves only the inputs, so a rule that needs an output computes it again.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch

from keyway import _core, _host, _policy
from keyway._graph import Graph, Value
from keyway._layout import Fields, Layout
from keyway.torch._call import LIBRARY, Argument, flatten, with_blocks

# An operator of its own, so that torch.compile can trace a backward pass.
LIBRARY.define(
    "_backward(str call, Tensor?[] inputs, Tensor?[] seeds, int[] wanted) -> Tensor[]",
    tags=[torch.Tag.flexible_layout],
)


@functools.lru_cache(maxsize=128)
def _compile(
    call: str, layouts: tuple[Fields | None, ...], count: int, wanted: tuple[int, ...]
) -> _core.Program:
    """`layouts` are those of `count` inputs, and then of the seeds."""
    op, attributes, demands = json.loads(call)
    attributes.pop("block_type", None)
    graph = Graph()

    def leaf(fields: Fields) -> Value:
        layout = Layout(*fields)
        return graph.input(layout.dtype, layout.shape, layout.strides, device=layout.device)

    leaves: list[Any] = [fields and leaf(fields) for fields in layouts]
    outputs = graph.apply(op, *leaves[:count], **attributes)
    pairs = zip(outputs if isinstance(outputs, tuple) else [outputs], leaves[count:], strict=True)
    losses, seeds = zip(*((output, seed) for output, seed in pairs if seed), strict=True)
    gradients = graph.backward(losses, seeds, wrt=[leaves[i] for i in wanted])
    with _policy.policy(**demands):
        return graph.compile(list(filter(None, leaves)), gradients)


_host.on_close.append(_compile.cache_clear)


@torch.library.impl("keyway::_backward", "CompositeExplicitAutograd", lib=LIBRARY)
def _run(
    call: str, inputs: list[Any], seeds: list[torch.Tensor | None], wanted: list[int]
) -> list[torch.Tensor]:
    arrays = [*with_blocks(inputs, json.loads(call)[1].get("block_type")), *seeds]
    layouts = tuple(None if array is None else _core.layout_of(array) for array in arrays)
    program = _compile(call, layouts, len(inputs), tuple(wanted))
    return program.run(array for array in arrays if array is not None)


@torch.library.register_fake("keyway::_backward", lib=LIBRARY)  # type: ignore[untyped-decorator]
def _fake(call: str, inputs: list[Any], seeds: object, wanted: list[int]) -> list[torch.Tensor]:
    return [inputs[i].new_empty(inputs[i].shape) for i in wanted]


def in_forward_mode() -> bool:
    """Keyway has no rules for it, and PyTorch would take every tangent for zero."""
    return torch.autograd.forward_ad._current_level >= 0


def _refuse_second_order(ctx: Any, *seeds: object) -> None:
    raise NotImplementedError("torch.ops.keyway has no gradients of gradients")


torch.library.register_autograd("keyway::_backward", _refuse_second_order, lib=LIBRARY)


def register(operator: str, op: str) -> None:
    def save(
        ctx: Any, inputs: Sequence[Argument], keyword_only_inputs: dict[str, Any], output: object
    ) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*flatten(inputs))
        # A backward pass follows the policy of its forward pass, on whichever thread it runs.
        ctx.call = json.dumps([op, keyword_only_inputs, _policy.demands()])

    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[Any, ...]:
        needs = flatten(ctx.needs_input_grad)
        wanted = [i for i, needed in enumerate(needs) if needed]
        found = {}
        if any(seed is not None for seed in seeds):
            results = torch.ops.keyway._backward(ctx.call, ctx.saved_tensors, seeds, wanted)
            found = dict(zip(wanted, results, strict=True))
        gradients = map(found.get, range(len(needs)))
        return tuple(
            [next(gradients) for _ in each] if isinstance(each, list) else next(gradients)
            for each in ctx.needs_input_grad
        )

    torch.library.register_autograd(operator, backward, setup_context=save, lib=LIBRARY)
