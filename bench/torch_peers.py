"""PyTorch's quickest way to do each op.

A peer takes a preallocated output, then the op's operands and attributes, and returns the function
to time. Work that a training step would have done already, in its forward pass, is left out of it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as nn
from torch import Tensor

Timed = Callable[[], Any]
Peer = Callable[..., Timed]
aten = torch.ops.aten


def direct(function: Callable[..., Any], *after: Any, **fixed: Any) -> Peer:
    return lambda out, *operands: partial(function, *operands, *after, out=out, **fixed)


def over_axes(function: Callable[..., Any]) -> Peer:
    return lambda out, x, axes, keepdims=False: partial(function, x, axes, keepdims, out=out)


def along_axis(function: Callable[..., Any]) -> Peer:
    return lambda out, x, axis, keepdims=False: partial(function, x, axis, keepdims, out=out)


def softmax_backward(function: Callable[..., Any], out_name: str) -> Peer:
    return lambda out, y, dy: partial(function, dy, y, -1, y.dtype, **{out_name: out})


def gradient(forward: Callable[..., Tensor], inputs: list[Tensor], dy: Tensor) -> Timed:
    leaves = [x.detach().requires_grad_() for x in inputs]
    return partial(torch.autograd.grad, forward(*leaves), leaves, dy, retain_graph=True)


def rms_norm(
    out: Tensor, x: Tensor, weight: Tensor | None = None, bias: Any = None, eps: float = 1e-5
) -> Timed:
    norm = partial(torch.rms_norm, x, x.shape[-1:], weight, eps)
    return norm if bias is None else lambda: norm().add_(bias)


def layer_norm_backward(
    out: Tensor, x: Tensor, dy: Tensor, weight: Tensor | None = None, eps: float = 1e-5
) -> Timed:
    shape, affine = x.shape[-1:], weight is not None
    _, mean, rstd = torch.native_layer_norm(x, shape, weight, weight, eps)
    backward = aten.native_layer_norm_backward.default
    wanted = [True, affine, affine]
    return lambda: backward(dy, x, shape, mean, rstd, weight, weight, wanted)[: sum(wanted)]


def cross_entropy_backward(
    out: Tensor, logits: Tensor, targets: Tensor, dloss: Tensor, **attrs: Any
) -> Timed:
    return gradient(lambda x: nn.cross_entropy(x, targets, **attrs), [logits], dloss)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    return nn.scaled_dot_product_attention(
        q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
    )


def rope(out: Tensor, x: Tensor, cos: Tensor, sin: Tensor) -> Timed:
    low, high = x.chunk(2, -1)
    return lambda: torch.addcmul(x * cos, torch.cat([-high, low], -1), sin, out=out)


def causal_conv1d(out: Tensor, *operands: Tensor, silu: bool = False) -> Timed:
    convolve = partial(nn.conv1d, *operands, groups=len(operands[1]))
    return (lambda: nn.silu(convolve(), inplace=True)) if silu else convolve


PEERS: dict[str, Peer] = {
    "add": direct(torch.add),
    "mul": direct(torch.mul),
    "exp": direct(torch.exp),
    "tanh": direct(torch.tanh),
    "sigmoid": direct(torch.sigmoid),
    "silu": direct(aten.silu.out),
    "gelu_erf": direct(nn.gelu),
    "gelu_tanh": direct(nn.gelu, approximate="tanh"),
    "matmul": direct(torch.matmul),
    "linear": direct(nn.linear),
    "reduce_sum": over_axes(torch.sum),
    "reduce_mean": over_axes(torch.mean),
    "reduce_max": over_axes(torch.amax),
    "reduce_min": over_axes(torch.amin),
    "argmax": along_axis(torch.argmax),
    "argmin": along_axis(torch.argmin),
    "reduce_sum_to": lambda out, x, shape: partial(x.sum_to_size, shape),
    "cumsum": lambda out, x, axis: partial(torch.cumsum, x, axis, out=out),
    "count_equal": lambda out, a, b: lambda: torch.count_nonzero(a == b),
    "softmax": direct(torch.softmax, -1),
    "log_softmax": direct(torch.log_softmax, -1),
    "softmax_backward": softmax_backward(torch._softmax_backward_data, "grad_input"),
    "log_softmax_backward": softmax_backward(torch._log_softmax_backward_data, "out"),
    "rms_norm": rms_norm,
    "layer_norm": lambda out, x, weight=None, bias=None, eps=1e-5: partial(
        torch.layer_norm, x, x.shape[-1:], weight, bias, eps
    ),
    "layer_norm_backward": layer_norm_backward,
    "group_norm": lambda out, x, groups, eps=1e-5: partial(torch.group_norm, x, groups, eps=eps),
    "l2_norm": lambda out, x, eps=1e-12: partial(nn.normalize, x, dim=-1, eps=eps, out=out),
    "softmax_cross_entropy": lambda out, *operands, **attrs: partial(
        nn.cross_entropy, *operands, **attrs
    ),
    "softmax_cross_entropy_backward": cross_entropy_backward,
    "flash_attn": lambda out, *qkv, **attrs: partial(attention, *qkv, **attrs),
    "rope": rope,
    "causal_conv1d": causal_conv1d,
    "argsort": lambda out, x, descending=False: partial(
        torch.argsort, x, stable=True, descending=descending
    ),
    "top_k": lambda out, x, k: lambda: torch.topk(x, k).indices,
}
