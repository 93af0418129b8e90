"""Each op as an ONNX graph: one node, or else the few that an exporter writes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, helper
from workloads import need, spread_axes


@dataclass
class Value:
    name: str
    # An operand's array, for its shape and dtype, and for repacking a constant.
    array: Any = None


class Graph:
    """`graph.Add(a, b)` appends a node. A list among its inputs is a constant of i64."""

    def __init__(self, output: Any) -> None:
        self.output = output
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Any] = {}

    def constant(self, array: Any, dtype: Any = None) -> Value:
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.array(array, dtype, order="C")
        return Value(name, array)

    def scalar(self, value: float) -> Value:
        return self.constant(value, self.output.dtype)

    def __getattr__(self, op: str) -> Callable[..., Value]:
        def append(*inputs: Any, outputs: int = 1, pick: int = 0, **attrs: Any) -> Value:
            values = [self.constant(x, np.int64) if isinstance(x, list) else x for x in inputs]
            names = [f"node{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(
                helper.make_node(op, [x.name if x else "" for x in values], names, **attrs)
            )
            return Value(names[pick])

        return append


Builder = Callable[..., Value]
MICROSOFT: dict[str, Any] = {"domain": "com.microsoft"}


def node(op: str, **fixed: Any) -> Builder:
    return lambda g, *inputs, **attrs: getattr(g, op)(*inputs, **fixed, **attrs)


def reduction(op: str) -> Builder:
    return lambda g, x, axes, keepdims=False: getattr(g, op)(x, axes, keepdims=keepdims)


def reduction_to(op: str) -> Builder:
    def build(g: Graph, x: Value, shape: list[int]) -> Value:
        axes, _ = spread_axes(x.array.shape, shape)
        return getattr(g, op)(x, axes, keepdims=len(shape) == x.array.ndim)  # type: ignore[no-any-return]

    return build


def norm(op: str) -> Builder:
    def build(g: Graph, x: Value, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
        need(bias is None or op == "LayerNormalization")
        weight = weight or g.constant(np.ones(x.array.shape[-1], x.array.dtype))
        return getattr(g, op)(x, weight, *[bias] * bool(bias), epsilon=eps)

    return build


def window(padding: Any = (0, 0), stride: Any = (1, 1), **attrs: Any) -> dict[str, Any]:
    names = {"dilation": "dilations", "groups": "group", "kernel": "kernel_shape"}
    renamed = {names.get(name, name): value for name, value in attrs.items()}
    return {"pads": [*padding, *padding], "strides": stride, **renamed}


def convolution(op: str) -> Builder:
    def build(g: Graph, x: Value, *weights: Value, **attrs: Any) -> Any:
        rank = x.array.ndim - 2
        attrs = {"padding": [0] * rank, "stride": [1] * rank} | attrs
        return getattr(g, op)(x, *weights, **window(**attrs))

    return build


def pool2d(g: Graph, x: Value, kind: str, kernel: Any, count_pad: bool = True, **attrs: Any) -> Any:
    if kernel == list(x.array.shape[2:]) and not attrs:
        return g.GlobalMaxPool(x) if kind == "max" else g.GlobalAveragePool(x)
    attrs = window(**{"stride": kernel, "kernel": kernel} | attrs)
    if kind == "max":
        return g.MaxPool(x, **attrs)
    return g.AveragePool(x, count_include_pad=count_pad, **attrs)


def linear(g: Graph, x: Value, w: Value, bias: Any = None) -> Value:
    need(x.array.ndim == 2)
    if w.array.dtype != x.array.dtype:
        need(g.constants.pop(w.name, None) is not None)
        w = g.constant(w.array.astype(x.array.dtype))
    return g.Gemm(x, w, bias, transB=1)


def int4_matmul(
    g: Graph, x: Value, packed: Value, scales: Value, zeros: Any = None, group_size: int = 128
) -> Value:
    """At the accuracy level that keeps x in f32, as Keyway does."""
    need(packed.name in g.constants)
    n, k = len(packed.array), x.array.shape[-1]
    codes = g.constant(packed.array.reshape(n, k // group_size, -1))
    if zeros:
        need(k // group_size % 2 == 0)
        zeros = g.constant(zeros.array[:, ::2] | zeros.array[:, 1::2] << 4)
    return g.MatMulNBits(
        x, codes, scales, zeros, K=k, N=n, bits=4, block_size=group_size, **MICROSOFT
    )


def nf4_matmul(g: Graph, x: Value, packed: Value, absmax: Value, block_size: int = 64) -> Value:
    sizes = {"K": x.array.shape[-1], "N": len(packed.array), "block_size": block_size}
    flat = (g.constant(each.array.ravel()) for each in (packed, absmax))
    return g.MatMulBnb4(x, *flat, quant_type=1, **sizes, **MICROSOFT)


def glu(g: Graph, gate: Value, up: Any = None, *, kind: str, **attrs: Any) -> Value:
    need(kind in GRAPHS and not attrs)
    if up is None:
        gate = g.Split(gate, axis=-1, num_outputs=2, outputs=2)
        up = Value(g.nodes[-1].output[1])
    return g.Mul(GRAPHS[kind](g, gate), up)


def masked_softmax(
    g: Graph, x: Value, mask: Value, sinks: Any = None, scale: float = 1, max_bias: float = 0
) -> Value:
    need(not sinks and not max_bias)
    return g.Softmax(g.Add(g.Mul(x, g.scalar(scale)), mask), axis=-1)


def attention(g: Graph, q: Value, k: Value, v: Value, causal: bool = False) -> Value:
    need(not causal or q.array.shape[2] == k.array.shape[2])
    return g.Attention(q, k, v, is_causal=causal)


def affine(g: Graph, x: Value, mul: float = 1, add: float = 0) -> Value:
    scaled = g.Mul(x, g.scalar(mul))
    return g.Add(scaled, g.scalar(add)) if add else scaled


def pad(g: Graph, x: Value, pads: list[int], mode: str = "constant", value: float = 0) -> Value:
    mode = mode.replace("replicate", "edge")
    return g.Pad(x, pads[::2] + pads[1::2], g.scalar(value), mode=mode)


def resize(
    g: Graph,
    x: Value,
    shape: list[int],
    mode: str = "nearest",
    align_corners: bool = False,
    **attrs: Any,
) -> Value:
    centres = "align_corners" if align_corners else "half_pixel"
    return g.Resize(
        *(x, None, None, shape),
        mode=mode.removeprefix("bi"),
        coordinate_transformation_mode="asymmetric" if mode == "nearest" else centres,
        nearest_mode="floor",
        exclude_outside=attrs.get("antialias", False),
        **attrs,
    )


NAMESAKES = """Add Sub Mul Div Pow Where Neg Abs Sign Floor Ceil Round Sqrt Exp Log Sin Cos Tanh Erf
    Sigmoid Relu Elu Softplus HardSwish Concat MatMul"""
RENAMED = """maximum=Max minimum=Min eq=Equal lt=Less le=LessOrEqual gt=Greater ge=GreaterOrEqual
    recip=Reciprocal softmax=Softmax log_softmax=LogSoftmax gelu_erf=Gelu gather=GatherElements
    index_select=Gather"""

GRAPHS: dict[str, Builder] = {
    **{op.lower(): node(op) for op in NAMESAKES.split()},
    **{pair.split("=")[0]: node(pair.split("=")[1]) for pair in RENAMED.split()},
    "ne": lambda g, a, b: g.Not(g.Equal(a, b)),
    "sqr": lambda g, x: g.Mul(x, x),
    "rsqrt": lambda g, x: g.Reciprocal(g.Sqrt(x)),
    "silu": node("QuickGelu", alpha=1.0, **MICROSOFT),
    "gelu_quick": node("QuickGelu", alpha=1.702, **MICROSOFT),
    "gelu_tanh": node("Gelu", approximate="tanh"),
    "hardsigmoid": node("HardSigmoid", alpha=1 / 6),
    "leaky_relu": lambda g, x, slope=0.01: g.LeakyRelu(x, alpha=slope),
    "affine": affine,
    "clamp": lambda g, x, min=-np.inf, max=np.inf: g.Clip(x, g.scalar(min), g.scalar(max)),
    "powi": lambda g, x, exp: g.Pow(x, g.scalar(exp)),
    "cast": lambda g, x: g.Cast(x, to=helper.np_dtype_to_tensor_dtype(g.output.dtype)),
    "glu": glu,
    "reduce_sum": reduction("ReduceSum"),
    "reduce_mean": reduction("ReduceMean"),
    "reduce_max": reduction("ReduceMax"),
    "reduce_min": reduction("ReduceMin"),
    "reduce_sum_to": reduction_to("ReduceSum"),
    "reduce_max_to": reduction_to("ReduceMax"),
    "argmax": lambda g, x, axis, keepdims=False: g.ArgMax(x, axis=axis, keepdims=keepdims),
    "argmin": lambda g, x, axis, keepdims=False: g.ArgMin(x, axis=axis, keepdims=keepdims),
    "cumsum": lambda g, x, axis: g.CumSum(x, g.constant(axis, np.int64)),
    "masked_softmax": masked_softmax,
    "layer_norm": norm("LayerNormalization"),
    "rms_norm": norm("RMSNormalization"),
    "l2_norm": lambda g, x, eps=0: g.LpNormalization(x),
    "top_k": lambda g, x, k: g.TopK(x, [k], outputs=2, pick=1),
    "contiguize": lambda g, x: x if g.nodes else g.Identity(x),
    "pad": pad,
    "flip": lambda g, x, axes: g.Slice(
        x, [-1] * len(axes), [-(2**62)] * len(axes), axes, [-1] * len(axes)
    ),
    "tile": lambda g, x, shape: g.Tile(x, (np.array(shape) // x.array.shape).tolist()),
    "triu": lambda g, x, diagonal=0: g.Trilu(x, g.constant(diagonal, np.int64)),
    "tril": lambda g, x, diagonal=0: g.Trilu(x, g.constant(diagonal, np.int64), upper=0),
    "masked_fill": lambda g, x, mask, value: g.Where(mask, g.scalar(value), x),
    "scatter_add": lambda g, base, index, src, axis: (
        need(base.array.dtype == np.float32)  # type: ignore[func-returns-value]
        or g.ScatterElements(base, index, src, axis=axis, reduction="add")
    ),
    "linear": linear,
    "int4_matmul": int4_matmul,
    "nf4_matmul": nf4_matmul,
    "conv2d": convolution("Conv"),
    "conv3d": convolution("Conv"),
    "conv_transpose2d": convolution("ConvTranspose"),
    "pool2d": pool2d,
    "interpolate": resize,
    "flash_attn": attention,
}
