"""Each op as a ggml graph. ggml aborts on what it lacks, so each builder says what it takes.

ggml keeps its own layouts and index types: converting to them is not timed. An op with several
outputs gives them end to end.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from workloads import need

# isort: split

from host import DTYPES, Blocks


@dataclass
class Value:
    address: int
    operand: Any = None
    constant: bool = False
    # For a result: puts its flat elements in the order of Keyway's output.
    arrange: Callable[[Any], Any] = field(default=lambda flat: flat)


Builder = Callable[..., Value]
F32, BF16 = DTYPES["f32"], DTYPES["bf16"]
GLU_KINDS = {"relu": 0, "gelu_tanh": 1, "silu": 2, "gelu_erf": 4, "gelu_quick": 5}
ROPE_MODES = {"normal": 0, "neox": 2}


def taking(*dtypes: Any, dense: bool = True) -> Callable[[Builder], Builder]:
    """Limits a builder to calls whose float operands have one of these dtypes."""

    def limit(build: Builder) -> Builder:
        def checked(g: Any, *inputs: Any, **attrs: Any) -> Value:
            for operand in [value.operand for value in inputs if value] + [g.output]:
                need(not isinstance(operand, Blocks))
                need(operand.dtype in dtypes or operand.dtype.kind == "i")
                need(operand.flags.c_contiguous or not dense)
            return build(g, *inputs, **attrs)

        return checked

    return limit


f32, floats = taking(F32), taking(F32, BF16)


def node(op: str, *after: Any) -> Builder:
    return lambda g, *inputs: getattr(g, op)(*inputs, *after)


def unary(op: str) -> Builder:
    def build(g: Any, x: Value) -> Any:
        rows = max(x.operand.shape[:-1], default=1)  # ggml pays for each row.
        return getattr(g, op)(g.reshape_2d(x, x.operand.size // rows, rows))

    return build


def is_last(x: Value, axes: Any) -> bool:
    return [axis % x.operand.ndim for axis in np.ravel(axes)] == [x.operand.ndim - 1]


def along_rows(op: str) -> Builder:
    def build(g: Any, x: Value, axes: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        if op == "sum_rows" and len(axes) == x.operand.ndim:
            return g.sum(x)
        need(is_last(x, axis if axes is None else axes) and (op != "argmax" or x.operand.ndim <= 2))
        return getattr(g, op)(x)

    return f32(build)


def binary(op: str) -> Builder:
    def build(g: Any, a: Value, b: Value) -> Any:
        need(a.operand.shape == g.output.shape)
        return getattr(g, op)(a, b)

    return floats(build)


def norm(op: str) -> Builder:
    def build(g: Any, x: Value, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
        y = getattr(g, op)(x, eps)
        y = g.mul_inplace(y, weight) if weight else y
        return g.add_inplace(y, bias) if bias else y

    return f32(build)


def glu(g: Any, gate: Value, up: Any = None, *, kind: str, swapped: bool = False) -> Any:
    need(kind in GLU_KINDS)
    return g.glu_split(gate, up, GLU_KINDS[kind]) if up else g.glu(gate, GLU_KINDS[kind], swapped)


def product(g: Any, x: Value, w: Value, bias: Any = None) -> Any:
    """x is widened ahead of time, since ggml's activations are f32."""
    need(x.operand.flags.c_contiguous and x.operand.dtype in (F32, BF16))
    x = x if x.operand.dtype == F32 else g.converted(x.operand, F32)
    y = g.with_weights(w, lambda weights: g.mul_mat(weights, x))
    return g.add_inplace(y, g.converted(bias.operand, F32)) if bias else y


def matmul(g: Any, a: Value, b: Value) -> Any:
    rows = b.operand.swapaxes(-1, -2)
    need(a.operand.shape[:-2] == rows.shape[:-2] and (b.constant or rows.flags.c_contiguous))
    return product(g, a, replace(g.converted(rows), constant=b.constant))


def matmul_id(g: Any, x: Value, w: Value, ids: Value) -> Any:
    x = g.converted(x.operand, F32)
    return g.with_weights(w, lambda weights: g.mul_mat_id(weights, x, ids))


def index_select(g: Any, x: Value, index: Value, axis: int) -> Any:
    is_blocks = isinstance(x.operand, Blocks)
    need(axis == 0 and (is_blocks or (x.operand.dtype == F32 and x.operand.ndim == 2)))
    return g.get_rows(x, g.converted(index.operand, np.int32))


def convert(g: Any, x: Value) -> Any:
    kinds = [each.dtype for each in (x.operand, g.output)]
    need(all(isinstance(kind, str) or kind in (F32, BF16, DTYPES["f16"]) for kind in kinds))
    return g.cpy(x, g.leaf(g.output))


def concat(g: Any, *parts: Value, axis: int) -> Any:
    need(len(parts) == 2)
    return g.concat(*parts, g.output.ndim - 1 - axis % g.output.ndim)


def pad(g: Any, x: Value, pads: list[int], mode: str = "constant") -> Any:
    pairs = np.reshape(pads, (-1, 2))[::-1].tolist() + [[0, 0]] * 4
    if mode == "constant":
        return g.pad_ext(x, *sum(pairs[:4], []))
    need(mode == "reflect" and not any(pads[:-2]))
    return g.pad_reflect_1d(x, *pairs[0])


def roll(g: Any, x: Value, shift: int, axis: int) -> Any:
    return g.roll(x, *(shift * (i == x.operand.ndim - 1 - axis) for i in range(4)))


def masked_softmax(
    g: Any, x: Value, mask: Any = None, sinks: Any = None, scale: float = 1.0, max_bias: float = 0.0
) -> Any:
    y = g.soft_max_ext(x, mask, scale, max_bias)
    if sinks:
        g.api.soft_max_add_sinks(y, sinks)
    return y


def rope(op: str) -> Builder:
    def build(g: Any, x: Value, pos: Value, mode: str = "normal", base: float = 1e4) -> Any:
        need(mode in ROPE_MODES)
        plain = (1.0, 0.0, 1.0, 32.0, 1.0)
        return getattr(g, op)(x, pos, None, x.operand.shape[-1], ROPE_MODES[mode], 0, base, *plain)

    return f32(build)


def attention(g: Any, q: Value, k: Value, v: Value, causal: bool = False) -> Any:
    batch, heads, queries, width = q.operand.shape
    keys, mask = k.operand.shape[2], None
    if causal:
        mask = g.converted(np.triu(np.full((queries, keys), -np.inf), keys - queries + 1), "f2")
    y = g.flash_attn_ext(g.converted(q.operand, F32), k, v, mask, width**-0.5, 0.0, 0.0)
    return replace(y, arrange=lambda flat: flat.reshape(batch, queries, heads, -1).swapaxes(1, 2))


def conv2d(g: Any, x: Value, w: Value, bias: Any = None, groups: int = 1, **attrs: Any) -> Any:
    attrs = {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1]} | attrs
    need(groups in (1, len(w.operand)))
    convolve = g.conv_2d_direct if groups == 1 else g.conv_2d_dw_direct
    y = convolve(w, x, *(n for pair in attrs.values() for n in reversed(pair)))
    return g.add_inplace(y, g.converted(bias.operand.reshape(-1, 1, 1))) if bias else y


def pool2d(
    g: Any, x: Value, kind: str, kernel: Any, stride: Any = None, padding: Any = (0, 0)
) -> Any:
    sizes = [*reversed(kernel), *reversed(stride or kernel), *map(float, reversed(padding))]
    return g.pool_2d(x, int(kind == "avg"), *sizes)


def causal_conv1d(g: Any, x: Value, w: Value, bias: Any = None, silu: bool = False) -> Any:
    y = g.ssm_conv(x, g.converted(w.operand[:, 0]))
    y = g.add_inplace(y, bias) if bias else y
    y = g.silu_inplace(y) if silu else y
    return replace(
        y, arrange=lambda flat: flat.reshape(g.output.swapaxes(1, 2).shape).swapaxes(1, 2)
    )


def scan(g: Any, x: Any, dt: Any, a: Any, b: Any, c: Any) -> Any:
    """ssm_scan from a state of zeros. It takes arrays, and applies softplus to dt."""
    states = np.zeros((len(x), *x.shape[2:], b.shape[-1]), F32)
    ids = np.arange(len(x), dtype=np.int32)
    return g.ssm_scan(*(g.converted(each) for each in (states, x, dt, a, b, c, ids)), 1)


def before_softplus(dt: Any) -> Any:
    return np.log(np.expm1(np.maximum(dt, 1e-9)))


def selective_scan(g: Any, *inputs: Value, delta_softplus: bool = False) -> Any:
    u, delta, a, b, c = (value.operand for value in inputs)
    delta = delta if delta_softplus else before_softplus(delta)
    return scan(g, u[..., None], delta, a, b[:, :, None], c[:, :, None])


def ssd_chunk_scan(g: Any, *inputs: Value, chunk_size: int = 0) -> Any:
    x, dt, a, b, c = (value.operand for value in inputs)
    return scan(g, x, before_softplus(dt), a[:, None], b, c)


def with_flat_state(op: str, *after: Any) -> Builder:
    """The linear attentions, whose tokens are all on one axis."""

    def build(g: Any, *inputs: Value) -> Any:
        *rest, state = (value.operand for value in inputs)
        tokens = [x.reshape(-1, *x.shape[-2:]) if x.ndim == 4 else x for x in rest]
        return getattr(g, op)(*map(g.converted, [*tokens, state.reshape(len(state), -1)]), *after)

    return f32(build)


def gated_linear_attn(g: Any, q: Value, k: Value, v: Value, *rest: Value) -> Any:
    return with_flat_state("gated_linear_attn", 1.0)(g, k, v, q, *rest)


def gated_delta_net(g: Any, *inputs: Value, snapshots: int = 1) -> Any:
    *qkvg, beta, state = inputs
    return g.gated_delta_net(*qkvg, g.converted(beta.operand[..., None]), state, snapshots)


def adamw_step(g: Any, w: Value, *rest: Value) -> Any:
    g.api.set_param(w)
    return g.opt_step_adamw(w, *rest)


def scaled_loss(g: Any, logits: Value, p: Value, dloss: Value) -> Any:
    return g.cross_entropy_loss_back(dloss, logits, p)


UNARY = """abs neg step tanh elu relu sigmoid hardswish hardsigmoid exp expm1 softplus floor ceil
    trunc sqr sqrt log sin cos"""

GRAPHS: dict[str, Builder] = {
    **{op: floats(unary(op)) for op in UNARY.split()},
    **{op: f32(unary(op)) for op in "silu gelu_erf gelu_quick".split()},
    **{op: binary(op) for op in "add sub mul div".split()},
    "sign": floats(unary("sgn")),
    "gelu_tanh": f32(unary("gelu")),
    "leaky_relu": f32(lambda g, x, slope=0.01: g.leaky_relu(x, slope, False)),
    "affine": f32(lambda g, x, mul=1.0, add=0.0: g.scale_bias(x, mul, add)),
    "clamp": f32(lambda g, x, min=-np.inf, max=np.inf: g.clamp(x, min, max)),
    "silu_backward": f32(lambda g, x, dy: g.silu_back(dy, x)),
    "glu": f32(glu),
    "cast": convert,
    "quantize": convert,
    "dequantize": convert,
    "reduce_sum": along_rows("sum_rows"),
    "reduce_mean": along_rows("mean"),
    "argmax": along_rows("argmax"),
    "cumsum": along_rows("cumsum"),
    "softmax": f32(node("soft_max")),
    "softmax_backward": f32(lambda g, y, dy: g.soft_max_ext_back(dy, y, 1.0, 0.0)),
    "masked_softmax": f32(masked_softmax),
    "rms_norm": norm("rms_norm"),
    "layer_norm": norm("norm"),
    "l2_norm": f32(lambda g, x, eps=1e-12: g.l2_norm(x, eps)),
    "group_norm": f32(lambda g, x, groups, eps=1e-5: g.group_norm(x, groups, eps)),
    "soft_cross_entropy": f32(node("cross_entropy_loss")),
    "soft_cross_entropy_backward": f32(scaled_loss),
    "argsort": f32(lambda g, x, descending=False: g.argsort(x, descending)),
    "top_k": f32(lambda g, x, k: g.top_k(x, k)),
    "contiguize": taking(F32, BF16, dense=False)(node("cont")),
    "concat": floats(concat),
    "pad": f32(pad),
    "roll": f32(roll),
    "tile": floats(lambda g, x, shape: g.repeat_4d(x, *(shape[::-1] + [1] * 4)[:4])),
    "tile_backward": f32(lambda g, dy, shape: g.repeat_back(dy, g.leaf(g.output))),
    "window_partition": f32(lambda g, x, w: g.win_part(x, w)),
    "window_unpartition": f32(lambda g, x, w, size: g.win_unpart(x, size[1], size[0], w)),
    "timestep_embedding": f32(
        lambda g, t, dim, max_period=10000: g.timestep_embedding(t, dim, int(max_period))
    ),
    "index_select": index_select,
    "set_rows": lambda g, dest, src, index: g.set_rows(dest, g.converted(src.operand, F32), index),
    "matmul": matmul,
    "linear": product,
    "qmatmul": product,
    "matmul_id": matmul_id,
    "conv2d": f32(conv2d),
    "pool2d": f32(pool2d),
    "rope_pos": rope("rope_ext"),
    "rope_pos_backward": rope("rope_ext_back"),
    "flash_attn": floats(attention),
    "causal_conv1d": f32(causal_conv1d),
    "selective_scan": f32(selective_scan),
    "ssd_chunk_scan": f32(ssd_chunk_scan),
    "ssm_scan": f32(lambda g, *inputs, snapshots=1: g.ssm_scan(*inputs, snapshots)),
    "rwkv_wkv6": lambda g, k, v, r, w, u, s: with_flat_state("rwkv_wkv6")(g, k, v, r, u, w, s),
    "rwkv_wkv7": with_flat_state("rwkv_wkv7"),
    "gated_linear_attn": gated_linear_attn,
    "gated_delta_net": f32(gated_delta_net),
    "adamw_step": f32(adamw_step),
    "hc_pre": f32(node("dsv4_hc_pre")),
    "hc_post": f32(node("dsv4_hc_post")),
    "hc_comb": f32(lambda g, *inputs, eps, iters: g.dsv4_hc_comb(*inputs, eps, iters)),
}
