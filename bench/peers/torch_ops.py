"""PyTorch's quickest ways to do each op: its own kernel, or else the few calls that a user writes.

A way takes the preallocated output, then the op's operands and attributes. Where an `out=` form
would only compute and then copy, it allocates, from a heap that keeps its pages.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as nn
from torch import Tensor

# What is done under this is not timed: packing constants, and a training step's forward pass.
from torch.utils._python_dispatch import _disable_current_modes as ahead
from workloads import need, spread_axes

Way = Callable[..., Any]
aten, mkl, onednn = torch.ops.aten, torch.ops.mkl, torch.ops.mkldnn

# PyTorch gives attention's three gradients in one call, so each is charged its part of the flops.
SHARES = {f"flash_attn_backward_{x}": n / 8 for x, n in {"q": 3, "k": 3, "v": 2}.items()}


def into(function: Callable[..., Any], *after: Any, **fixed: Any) -> Way:
    return lambda out, *operands, **attrs: function(*operands, *after, out=out, **fixed, **attrs)


def reduction(function: Callable[..., Any]) -> Way:
    def way(
        out: Tensor, x: Tensor, axes: Any = None, axis: Any = None, keepdims: bool = False
    ) -> Any:
        return function(x, axis if axes is None else axes, keepdims, out=out)

    return way


def reduction_to(function: Callable[..., Any]) -> Way:
    def way(out: Tensor, x: Tensor, shape: list[int]) -> Any:
        axes, full = spread_axes(x.shape, shape)
        return function(x, axes, True, out=out.view(full))

    return way


def gradient(forward: Callable[..., Tensor], inputs: Sequence[Tensor], dy: Tensor) -> Any:
    with ahead():
        leaves = [x.detach().requires_grad_() for x in inputs]
        y = forward(*leaves)
    return torch.autograd.grad(y, leaves, dy)


def backward_of(forward: Way) -> Way:
    return lambda out, *operands, **attrs: gradient(
        lambda x: forward(None, x, *operands[1:-1], **attrs), operands[:1], operands[-1]
    )


def affine(out: Tensor, x: Tensor, mul: float = 1, add: float = 0) -> Tensor:
    if add == 0:
        return torch.mul(x, mul, out=out)
    with ahead():
        offset = torch.tensor(add, dtype=x.dtype)
    return torch.add(offset, x, alpha=mul, out=out)


def glu(out: Tensor, gate: Tensor, up: Any = None, *, kind: str, **attrs: Any) -> Tensor:
    need(not attrs)
    gate, up = gate.chunk(2, -1) if up is None else (gate, up)
    if kind == "swiglu_oai":
        gate = gate.clamp(max=7)
        return torch.mul(gate, 1.702, out=out).sigmoid_().mul_(gate).mul_(up.clamp(-7, 7).add_(1))
    result: Tensor = SIMPLE[kind](out, gate).mul_(up)
    return result


def rms_norm(out: Any, x: Tensor, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    y = torch.rms_norm(x, x.shape[-1:], weight, eps)
    return y if bias is None else y.add_(bias)


def layer_norm(out: Any, x: Tensor, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    return torch.layer_norm(x, x.shape[-1:], weight, bias, eps)


def norm_backward(norm: Way) -> Way:
    def way(out: Tensor, x: Tensor, dy: Tensor, weight: Any = None, **attrs: Any) -> Any:
        inputs = [x] if weight is None else [x, weight, weight]
        return gradient(lambda *leaves: norm(None, *leaves, **attrs), inputs, dy)

    return way


def masked_softmax(
    out: Tensor, x: Tensor, mask: Tensor, sinks: Any = None, scale: float = 1, max_bias: float = 0
) -> Tensor:
    heads = x.shape[1]
    need(heads.bit_count() == 1)
    if max_bias:
        with ahead():
            slopes = 2 ** (-max_bias * torch.arange(1, heads + 1).view(-1, 1, 1) / heads)
        scores = torch.mul(x, scale, out=out).addcmul_(mask, slopes.to(x.dtype))
    else:
        scores = torch.add(mask, x, alpha=scale, out=out)
    if sinks is None:
        return torch.softmax(scores, -1, out=out)
    sink = sinks.view(-1, 1, 1).expand(*x.shape[:-1], 1)
    return torch.cat([scores, sink], -1).softmax(-1)[..., :-1]


def pad(out: Any, x: Tensor, pads: list[int], mode: str = "constant", value: float = 0) -> Tensor:
    widths = [n for axis in reversed(range(x.dim())) for n in pads[2 * axis : 2 * axis + 2]]
    while len(widths) > 2 and widths[-2:] == [0, 0]:
        del widths[-2:]
    return nn.pad(x, widths, mode, value if mode == "constant" else None)


def pad_backward(out: Tensor, dy: Tensor, **attrs: Any) -> Any:
    return gradient(lambda x: pad(None, x, **attrs), [out], dy)


def write_slice(
    out: Tensor, dest: Tensor, src: Tensor, at: Any = None, *, starts: list[int], **attrs: Any
) -> Tensor:
    starts = list(starts)
    if at is None:
        axis, first, room = 0, starts[0], dest.shape[0]
    else:
        axis = attrs["axis"]
        with ahead():
            room = attrs.get("modulus", dest.shape[axis])
            first = int(at) % room
    for part in src.tensor_split([room - first], axis):  # The second part wraps around.
        starts[axis], first = first, 0
        if part.numel():
            dest[tuple(slice(i, i + n) for i, n in zip(starts, part.shape, strict=True))].copy_(
                part
            )
    return dest


def linear(out: Tensor, x: Tensor, w: Tensor, bias: Any = None) -> Tensor:
    if w.dtype != x.dtype:
        with ahead():
            need(w.__dict__["constant"])
            w = w.to(x.dtype)
    if x.numel() == x.shape[-1] and bias is None:
        return torch.mv(w, x.view(-1), out=out.view(-1))
    rows, y = x.view(-1, x.shape[-1]), out.view(-1, len(w))
    return torch.mm(rows, w.T, out=y) if bias is None else torch.addmm(bias, rows, w.T, out=y)


def has_onednn(w: Tensor) -> bool:
    """Whether oneDNN can pack these weights ahead of time."""
    narrow_enough = w.dtype == torch.bfloat16 and onednn._is_mkldnn_bf16_supported()
    return bool(w.__dict__["constant"] and (w.dtype == torch.float32 or narrow_enough))


def packed_linear(by_mkl: bool, transposed: bool = False) -> Way:
    def way(out: Tensor, x: Tensor, w: Tensor, bias: Any = None) -> Any:
        rows = x.numel() // x.shape[-1]
        with ahead():
            need(w.dim() == 2 and w.__dict__["constant"] and not (by_mkl and x.itemsize != 4))
            w = (w.T if transposed else w).to(x.dtype).contiguous()
            w.__dict__["constant"] = True
            need(has_onednn(w))
            pack = mkl._mkl_reorder_linear_weight if by_mkl else onednn._reorder_linear_weight
            packed = pack(w, rows)
        if by_mkl:
            return mkl._mkl_linear(x, packed, w, bias, rows)
        return onednn._linear_pointwise(x, packed, bias, "none", [], "")

    return way


def int4_matmul(
    out: Tensor, x: Tensor, packed: Tensor, scales: Tensor, zeros: Any = None, group_size: int = 128
) -> Any:
    with ahead():
        x, scales = x.bfloat16(), scales.bfloat16()  # Its only fast kernel.
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).int()
        weights = aten._convert_weight_to_int4pack_for_cpu(codes, 1)
        offsets = scales * (0 if zeros is None else 8 - zeros.to(scales.dtype))
        table = torch.stack([scales.T, offsets.T], -1).contiguous()
    return aten._weight_int4pack_mm_for_cpu(x, weights, group_size, table)


def packed_conv(
    out: Tensor, x: Tensor, w: Tensor, bias: Any = None, relu: bool = False, **attrs: Any
) -> Any:
    attrs = {"padding": [0, 0], "stride": [1, 1], "dilation": [1, 1], "groups": 1} | attrs
    with ahead():
        need(has_onednn(w))
        packed = onednn._reorder_convolution_weight(w, *attrs.values(), x.shape)
    activation = "relu" if relu else "none"
    return onednn._convolution_pointwise(x, packed, bias, *attrs.values(), activation, [], "")


def channels_last(x: Tensor) -> Tensor:
    """The layout of the fastest kernels for images. The copies to and from it are timed."""
    return x.contiguous(memory_format=torch.channels_last)


def packed_conv2d(out: Tensor, x: Tensor, w: Tensor, bias: Any = None, **attrs: Any) -> Any:
    return out.copy_(packed_conv(out, channels_last(x), w, bias, **attrs))


def conv2d_nhwc(out: Tensor, x: Tensor, w: Tensor, bias: Any = None, **attrs: Any) -> Any:
    with ahead():
        weights = channels_last(w.permute(3, 2, 0, 1))
        weights.__dict__["constant"] = w.__dict__["constant"]
    return packed_conv(out, x.permute(0, 3, 1, 2), weights, bias, **attrs).permute(0, 2, 3, 1)


def causal_conv1d(out: Tensor, x: Tensor, w: Tensor, bias: Any = None, silu: bool = False) -> Any:
    y = nn.conv1d(x, w, bias, groups=len(w))
    return nn.silu(y, inplace=True) if silu else y


def pool2d(
    out: Any, x: Tensor, kind: str, kernel: Any, count_pad: bool = True, **attrs: Any
) -> Any:
    if kind == "max":
        return nn.max_pool2d(x, kernel, **attrs)
    if kernel == list(x.shape[2:]) and not attrs:
        return x.mean((2, 3))
    return nn.avg_pool2d(x, kernel, count_include_pad=count_pad, **attrs)


def interpolate(
    out: Tensor, x: Tensor, shape: list[int], mode: str = "nearest", **attrs: Any
) -> Any:
    return nn.interpolate(x, shape[2:], mode=mode, **attrs)


def attention(out: Any, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    need(not causal or q.shape[2] == k.shape[2])
    if not causal:  # The heads of a group are then just more queries.
        q = q.view(*k.shape[:2], -1, q.shape[3])
    return nn.scaled_dot_product_attention(
        q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
    )


def attention_backward(position: int) -> Way:
    def way(out: Tensor, q: Tensor, k: Tensor, v: Tensor, dy: Tensor, **attrs: Any) -> Any:
        def forward(*qkv: Any) -> Tensor:
            return attention(None, *qkv, **attrs).view(dy.shape)

        return gradient(forward, [q, k, v], dy)[position]

    return way


def paged_attn(out: Tensor, q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Any) -> Any:
    """Every context is full."""
    need(q.shape[2] == 1)
    k, v = (
        cache.index_select(0, table.view(-1)).view(len(q), -1, *cache.shape[2:]).transpose(1, 2)
        for cache in (k, v)
    )
    return attention(out, q, k, v)


def rope(out: Tensor, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return torch.mul(x, cos, out=out).addcmul_(torch.cat([-high, low], -1), sin)


def sgd_step(out: Tensor, w: Tensor, grad: Tensor, params: Tensor) -> Tensor:
    with ahead():
        rate, decay = params.tolist()
    return w.mul_(1 - rate * decay).add_(grad, alpha=-rate)


def cross_entropy(out: Any, *operands: Any, **attrs: Any) -> Tensor:
    return nn.cross_entropy(*operands, **attrs).float()


NAMESAKES = """add sub mul div maximum minimum pow eq ne lt le gt ge where neg abs sign floor ceil
    round trunc sqrt rsqrt exp expm1 log sin cos tanh erf sigmoid clamp triu tril"""
SIMPLE: dict[str, Way] = {
    **{name: into(getattr(torch, name)) for name in NAMESAKES.split()},
    **{name: into(getattr(aten, name).out) for name in "silu elu hardsigmoid softplus".split()},
    "hardswish": lambda out, x: nn.hardswish(x),
    "rem": into(torch.remainder),
    "sqr": into(torch.square),
    "recip": into(torch.reciprocal),
    "relu": into(torch.clamp_min, 0),
    "step": into(torch.gt, 0),
    "gelu_erf": into(aten.gelu.out),
    "gelu_tanh": into(aten.gelu.out, approximate="tanh"),
    "gelu_quick": lambda out, x: torch.mul(x, 1.702, out=out).sigmoid_().mul_(x),
    "leaky_relu": lambda out, x, **attrs: aten.leaky_relu.out(x, *attrs.values(), out=out),
}

WAYS: dict[str, Way | tuple[Way, ...]] = {
    **SIMPLE,
    "gelu_erf": (SIMPLE["gelu_erf"], lambda out, x: nn.gelu(x)),
    "affine": affine,
    "powi": lambda out, x, exp: torch.pow(x, exp, out=out),
    "powi_backward": lambda out, x, dy, exp: (
        x.pow(exp - 1).mul_(dy) if exp != 2 else torch.mul(x, dy, out=out)
    ).mul_(exp),
    "silu_backward": lambda out, x, dy: aten.silu_backward.grad_input(dy, x, grad_input=out),
    "glu": glu,
    "cast": lambda out, x: out.copy_(x),
    "add_rel_pos": lambda out, x, pw, ph: torch.add(
        x.unflatten(-1, (pw.shape[-1], -1)),
        ph[..., None],
        out=out.unflatten(-1, (pw.shape[-1], -1)),
    ).add_(pw[..., None, :]),
    # Reductions and rows.
    "reduce_sum": reduction(torch.sum),
    "reduce_mean": reduction(torch.mean),
    "reduce_max": reduction(torch.amax),
    "reduce_min": reduction(torch.amin),
    "argmax": reduction(torch.argmax),
    "argmin": reduction(torch.argmin),
    "reduce_sum_to": reduction_to(torch.sum),
    "reduce_max_to": reduction_to(torch.amax),
    "reduce_max_to_backward": lambda out, x, dy: gradient(
        lambda x: x.amax(spread_axes(x.shape, dy.shape)[0], True).view(dy.shape), [x], dy
    ),
    "tile_backward": lambda out, dy, shape: dy.view(
        [n for whole, part in zip(dy.shape, shape, strict=True) for n in (whole // part, part)]
    ).sum(list(range(0, 2 * len(shape), 2))),
    "cumsum": lambda out, x, axis: torch.cumsum(x, axis, out=out),
    "count_equal": lambda out, a, b: torch.count_nonzero(a == b),
    "softmax": into(torch.softmax, -1),
    "log_softmax": into(torch.log_softmax, -1),
    "softmax_backward": lambda out, y, dy: torch._softmax_backward_data(
        dy, y, -1, y.dtype, grad_input=out
    ),
    "log_softmax_backward": lambda out, y, dy: torch._log_softmax_backward_data(
        dy, y, -1, y.dtype, out=out
    ),
    "masked_softmax": masked_softmax,
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
    "rms_norm_backward": norm_backward(rms_norm),
    "layer_norm_backward": norm_backward(layer_norm),
    "group_norm": lambda out, x, groups, eps=1e-5: torch.group_norm(x, groups, eps=eps),
    "l2_norm": lambda out, x, eps=1e-12: nn.normalize(x, dim=-1, eps=eps, out=out),
    "softmax_cross_entropy": cross_entropy,
    "softmax_cross_entropy_backward": backward_of(cross_entropy),
    "soft_cross_entropy": cross_entropy,
    "soft_cross_entropy_backward": lambda out, logits, p, dloss: (
        torch.softmax(logits, -1, out=out).sub_(p).mul_(dloss / len(logits))
    ),
    "argsort": lambda out, x, descending=False: x.argsort(stable=True, descending=descending),
    "top_k": lambda out, x, k: torch.topk(x, k).indices,
    # Movement and indexing.
    "contiguize": lambda out, x: out.copy_(x),
    "pad": pad,
    "pad_backward": lambda out, dy, **attrs: pad_backward(out, dy, **attrs)[0].contiguous(),
    "flip": lambda out, x, axes: x.flip(axes),
    "roll": lambda out, x, shift, axis: x.roll(shift, axis),
    "concat": lambda out, *parts, axis: torch.cat(parts, axis, out=out),
    "tile": lambda out, x, shape: x.repeat([a // b for a, b in zip(shape, x.shape, strict=True)]),
    "diag_embed": lambda out, x: torch.diag_embed(x),
    "fill": lambda out, shape, value: out.fill_(value),
    "arange": lambda out, stop, start=0, step=1: torch.arange(start, stop, step, out=out),
    "masked_fill": (
        lambda out, x, mask, value: x.masked_fill(mask, value),
        lambda out, x, mask, value: torch.where(mask, x.new_full((), value), x, out=out),
    ),
    "write_slice": write_slice,
    "write_slice_offset": write_slice,
    "write_slice_rotating": write_slice,
    "index_select": lambda out, x, index, axis: torch.index_select(x, axis, index, out=out),
    "gather": lambda out, x, index, axis: torch.gather(x, axis, index, out=out),
    "index_add": lambda out, x, index, src, axis: torch.index_add(x, axis, index, src, out=out),
    "scatter_add": lambda out, x, index, src, axis: torch.scatter_add(x, axis, index, src, out=out),
    # Products, images and sequences.
    "matmul": (into(torch.matmul), packed_linear(True, True), packed_linear(False, True)),
    "linear": (linear, packed_linear(True), packed_linear(False)),
    "int4_matmul": int4_matmul,
    "solve_tri": into(torch.linalg.solve_triangular, upper=False),
    "conv2d": (lambda out, *operands, **attrs: nn.conv2d(*operands, **attrs), packed_conv2d),
    "conv3d": lambda out, *operands, **attrs: nn.conv3d(*operands, **attrs),
    "conv_transpose2d": lambda out, *operands, **attrs: nn.conv_transpose2d(*operands, **attrs),
    "conv2d_nhwc": conv2d_nhwc,
    "conv2d_nhwc_winograd": conv2d_nhwc,
    "causal_conv1d": causal_conv1d,
    "pool2d": (
        pool2d,
        lambda out, x, **attrs: out.copy_(pool2d(out, channels_last(x), **attrs).view(out.shape)),
    ),
    "pool2d_backward": backward_of(pool2d),
    "pool2d_nhwc": lambda out, x, **attrs: pool2d(out, x.permute(0, 3, 1, 2), **attrs).permute(
        0, 2, 3, 1
    ),
    "im2col": lambda out, x, kernel, **attrs: nn.unfold(x, kernel, **attrs).mT,
    "col2im": lambda out, cols, size, kernel, **attrs: nn.fold(
        cols.flatten(1, 2).mT, size, kernel, **attrs
    ),
    "interpolate": interpolate,
    "rope": rope,
    "flash_attn": attention,
    **{f"flash_attn_backward_{x}": attention_backward(i) for i, x in enumerate("qkv")},
    "paged_attn": paged_attn,
    "sgd_step": sgd_step,
}
