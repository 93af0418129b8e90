"""Joins a convolution with the batch norm, residual and ReLU that follow it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from keyway.torch.folding import constant, value_of

aten = torch.ops.aten


def convolve(
    x: torch.Tensor,
    w: torch.Tensor,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    relu: bool,
) -> torch.Tensor:
    """What a joined node means."""
    y = torch.conv2d(x, w, bias, stride, padding, dilation, groups)
    y = y if residual is None else y + residual
    return y.relu() if relu else y


def _only_user(node: fx.Node, *targets: object) -> Any:
    users = list(node.users)
    return users[0] if len(users) == 1 and users[0].target in targets else None


def _fold_batch_norm(conv: fx.Node) -> None:
    norm = _only_user(conv, aten._native_batch_norm_legit_no_training.default)
    if norm is None or [user.args[1] for user in norm.users] != [0]:
        return
    operands = (*conv.args[1:3], *norm.args[1:5])
    if any(operand is not None and value_of(operand) is None for operand in operands):
        return
    w, bias, gamma, beta, mean, variance = map(value_of, operands)
    scale = (variance.double() + norm.args[6]).rsqrt() * (1 if gamma is None else gamma)
    shift = scale * (-mean if bias is None else bias - mean) + (0 if beta is None else beta)
    conv.update_arg(1, constant(conv, w * scale.to(w.dtype)[:, None, None, None]))
    conv.update_arg(2, constant(conv, shift.to(w.dtype)))
    (result,) = norm.users
    result.replace_all_uses_with(conv)
    conv.graph.erase_node(result)
    conv.graph.erase_node(norm)


def _join(conv: fx.Node) -> None:
    x, w, bias, stride, padding, dilation, _, _, groups = conv.args
    chain, residual = [conv], None
    if (add := _only_user(conv, aten.add.Tensor)) and not add.kwargs:
        others = [term for term in add.all_input_nodes if term is not conv]
        if len(others) == 1 and others[0].meta["spec"] == conv.meta["spec"]:
            chain, residual = [conv, add], others[0]
    if relu := _only_user(chain[-1], aten.relu.default):
        chain.append(relu)
    with conv.graph.inserting_before(chain[-1]):
        arguments = (x, w, bias, residual, stride, padding, dilation, groups, relu is not None)
        joined = conv.graph.create_node("call_function", convolve, arguments, name=conv.name)
    joined.meta = chain[-1].meta
    chain[-1].replace_all_uses_with(joined)
    for node in reversed(chain):
        conv.graph.erase_node(node)


def join_convolutions(graph: fx.Graph) -> None:
    """Only in f32 with constant filters: narrower ones would suffer from being scaled."""
    convs = [
        node
        for node in graph.find_nodes(op="call_function", target=aten.convolution.default)
        if (w := value_of(node.args[1])) is not None
        and (w.ndim, w.dtype, node.args[6]) == (4, torch.float32, False)
        and node.meta["spec"] is not None
    ]
    for conv in convs:
        _fold_batch_norm(conv)
    for conv in reversed(convs):
        _join(conv)
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)
