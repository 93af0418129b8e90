"""Calls that reach every gradient rule, and each of its branches."""

import numpy as np

from host import Blocks

RANDOM = np.random.default_rng(6)
CASES = []


def real(*shape, low=-2.0, high=2.0):
    return np.asarray(RANDOM.uniform(low, high, shape))


def positive(*shape):
    return real(*shape, low=0.5)


def index(bound, *shape, dtype=np.int64):
    return RANDOM.integers(0, bound, shape).astype(dtype)


def flags(*shape):
    return RANDOM.random(shape) < 0.5


def q8_0(*shape):
    """One block a row: a scale of 2^-6, and 32 codes."""
    data = index(256, *shape, 34, dtype=np.uint8)
    data[..., :2] = np.array([2.0**-6], np.float16).view(np.uint8)
    return Blocks("q8_0", data)


def case(ops, *operands, fixed=(), **attrs):
    """Every f64 operand is a parameter, except those at the `fixed` positions."""
    CASES.extend((op, operands, fixed, attrs) for op in ops.split())


# Elementwise.
case("neg abs sign step floor ceil round trunc sqr recip exp expm1 sin cos tanh erf", real(3, 5))
case("sqrt rsqrt log", positive(3, 5))
case("relu hardsigmoid hardswish elu sigmoid silu softplus", real(40, low=-5, high=5))
case("gelu_tanh gelu_erf gelu_quick", np.linspace(-12, 12, 41))
case("leaky_relu", real(9), slope=-0.3)
case("xielu", real(40), alpha_n=0.8, alpha_p=0.6, beta=0.5, eps=-0.5)
case("affine", real(4), mul=-1.5, add=2)
case("affine", real(4), add=2)
case("clamp", real(20), min=-1, max=0.5)
case("clamp", real(9), max=0.5)
case("cast", real(4), to="f64")
for power in (-2, 0, 1, 3):
    case("powi", real(6), exp=power)
    case("powi_backward", real(6), real(6), exp=power)
case("silu_backward", real(9), real(9))
for kind in ("relu", "gelu_tanh", "silu", "swiglu_oai", "gelu_erf", "gelu_quick"):
    case("glu", real(3, 6), real(3, 6), kind=kind, alpha=1.3, limit=1)
    case("glu", real(3, 6), kind=kind, swapped=len(kind) > 4)
for a, b in [((3, 4), (3, 4)), ((3, 1), (2, 1, 4)), ((), (5,)), ((1, 4), (4,))]:
    case("add sub mul div maximum minimum rem", real(*a), real(*b))
    case("pow", positive(*a), real(*b))
    case("where", flags(2, 1, 1), real(*a), real(*b))
case("pow", real(5), np.array(3.0), fixed=[1])
case("add_rel_pos", real(2, 3, 9), real(2, 3, 3), real(2, 3, 3))

# Reductions, norms and losses.
for axes, keepdims in [([1], False), ([-1, 0], True), ([0, 1, 2], False), ([], False)]:
    case(
        "reduce_sum reduce_mean reduce_max reduce_min", real(2, 3, 4), axes=axes, keepdims=keepdims
    )
for shape in ([3, 1], [], [2, 3, 4]):
    case("reduce_sum_to reduce_max_to", real(2, 3, 4), shape=shape)
    case("reduce_max_to_backward", real(2, 3, 4), real(*shape))
case("tile_backward", real(2, 6, 4), shape=[3, 2])
case("cumsum", real(3, 4, 2), axis=-2)
case("softmax log_softmax l2_norm", real(2, 3, 5))
case("l2_norm", real(12, 3), eps=2)
case("softmax_backward log_softmax_backward", real(3, 5), real(3, 5))
for weight, bias in [(real(5), real(5)), (real(5), None), (None, real(5)), (None, None)]:
    case("rms_norm layer_norm", real(2, 3, 5), weight, bias, eps=0.1)
for channels, groups in [(6, 3), (7, 3), (2, 5)]:
    case("group_norm", real(2, channels, 2, 3), groups=groups, eps=0.1)
case("masked_softmax", real(2, 3, 2, 5), scale=0.5)
case("masked_softmax", real(2, 3, 2, 5), real(2, 5), real(3), scale=0.5)
case("masked_softmax", real(4, 6, 2, 5), real(2, 3, 2, 5), real(6), max_bias=3)
for reduction in ("mean", "sum", "none"):
    targets = np.array([[0, 1, 4], [1, 3, 2]])
    case("softmax_cross_entropy", real(2, 3, 5), targets, reduction=reduction, ignore_index=1)
case("soft_cross_entropy", real(2, 3, 5), positive(2, 3, 5) * np.array([[0.2], [0], [1]]))

# Movement and indexing.
case("contiguize", real(3, 4).T)
for mode in ("constant", "reflect", "replicate"):
    case("pad", real(3, 4), pads=[1, 2, 0, 3], mode=mode, value=1)
    case("pad_backward", real(6, 7), pads=[1, 2, 0, 3], mode=mode)
case("flip", real(2, 3, 4), axes=[0, -1])
case("roll", real(3, 5), shift=-7, axis=1)
case("roll", real(3, 5), shift=-(2**63), axis=0)
case("concat", real(2, 3), real(2, 0), real(2, 1), real(2, 4), axis=-1)
case("triu tril", real(2, 3, 4), diagonal=1)
case("tile", real(2, 1, 3), shape=[4, 2, 3])
case("diag_embed", real(2, 3))
case("window_partition", real(5, 4, 2), w=3)
case("window_unpartition", real(4, 3, 3, 2), w=3, size=[5, 4])
case("get_rel_pos", real(5, 2))
case("masked_fill", real(3, 4), flags(4), value=2)
case("index_select", real(3, 4, 2), index(4, 7, dtype=np.int32), axis=1)
case("gather", real(3, 4), index(4, 2, 7), axis=-1)
case("index_add", real(3, 4), index(3, 5), real(5, 4), axis=0)
case("scatter_add", real(3, 4), index(4, 2, 7), real(2, 7), axis=1)

# Products.
for a, b in [((), ()), ((2, 3), ()), ((2,), (1, 1)), ((), (2,)), ((2, 1), (3,))]:
    case("matmul", real(*a, 3, 4), real(*b, 4, 5))
case("linear", real(2, 3, 4), real(5, 4), real(5))
case("linear", real(4), real(5, 4))
case("linear", real(3, 0), real(5, 0), real(5))
case("matmul_id", real(3, 2, 4), real(5, 3, 4), index(5, 3, 4))
case("matmul_id", real(3, 1, 32), q8_0(5, 3), index(5, 3, 2))
case("solve_tri", real(2, 4, 4) + 5 * np.eye(4), real(2, 4, 3))
case("qmatmul", real(2, 3, 32), q8_0(5))
case("qmatmul", real(2, 3, 32), real(5, 32))
for size in (4, 3):
    packed, scales = index(256, 5, 6, dtype=np.uint8), positive(5, 12 // size)
    case("nf4_matmul", real(2, 3, 12), packed, scales, block_size=size)
    zeros = index(16, *scales.shape, dtype=np.uint8) if size == 4 else None
    case("int4_matmul", real(2, 3, 12), packed, scales, zeros, group_size=size)
case("hc_comb", real(19, 24), real(3), real(24), eps=0.05, iters=4)
case("hc_comb", real(2, 24), real(3), real(24), eps=0, iters=1)
case("hc_pre", real(2, 3, 5), real(2, 3))
case("hc_post", real(2, 5), real(2, 3, 5), real(2, 3), real(2, 3, 3))

# Convolutions and images.
WINDOW = {"stride": [2, 3], "padding": [1, 2], "dilation": [3, 1]}
VOLUME = {"stride": [2, 1, 3], "padding": [1, 0, 2], "dilation": [1, 2, 1]}
case("conv2d", real(2, 3, 5, 4), real(2, 3, 3, 2))
case("conv2d", real(2, 4, 7, 6), real(6, 2, 2, 3), real(6), groups=2, **WINDOW)
case("conv_transpose2d", real(2, 3, 3, 4), real(3, 2, 3, 2))
case(
    "conv_transpose2d",
    *(real(2, 4, 3, 4), real(4, 3, 2, 3), real(6)),
    **WINDOW | {"groups": 2, "output_padding": [2, 1]},
)
case("conv3d", real(2, 2, 5, 4, 4), real(3, 2, 2, 2, 2), **VOLUME)
case("im2col", real(2, 2, 7, 6), kernel=[2, 3], **WINDOW)
case("col2im", real(2, 3, 3, 12), size=[7, 6], kernel=[2, 3], **WINDOW)
case("im2col3d", real(2, 2, 5, 4, 4), kernel=[2, 2, 3], **VOLUME)
POOL = {"kernel": [3, 2], "stride": [2, 1], "padding": [1, 1]}
for pool in [{"kind": "max"}, {"kind": "avg"}, {"kind": "avg", "count_pad": False}]:
    case("pool2d", real(1, 2, 5, 4), **POOL, **pool)
    fixed = [1] if pool["kind"] == "max" else []
    case("pool2d_backward", real(1, 2, 5, 4), real(1, 2, 3, 5), fixed=fixed, **POOL, **pool)
case("causal_conv1d", real(2, 3, 7), real(3, 1, 3))
case("causal_conv1d", real(2, 3, 7), real(3, 1, 3), real(3), silu=True)

# Positions and attention.
case("timestep_embedding", real(3), dim=7, max_period=20)
case("rope", real(2, 3, 6), real(3, 6), real(3, 6))
YARN = {"ext_factor": 0.5, "freq_scale": 0.25, "attn_factor": 1.5, "n_ctx_orig": 64, "base": 50}
for mode, rows, pairs, more in [
    ("normal", (), 3, {"n_dims": 6, "offset": 2}),
    ("neox", (), 4, {"n_dims": 8, "offset": 2} | YARN),
    ("mrope", (4,), 6, {"sections": [1, 2, 1, 1]}),
    ("imrope", (4,), 6, {"sections": [1, 2, 1, 1]}),
    ("vision", (4,), 6, {"sections": [2, 2, 1, 1], "n_dims": 6}),
]:
    operands = real(2, 3, 2, 12), index(9, *rows, 3, dtype=np.int32), positive(pairs)
    case("rope_pos", *operands, mode=mode, **more)
    case("rope_pos_backward", *operands, fixed=[2], mode=mode, **more)
case("rope_pos rope_pos_backward", real(2, 3, 2, 4), index(9, 3, dtype=np.int32))
QKV = real(2, 4, 3, 5), real(2, 2, 6, 5), real(2, 2, 6, 4)
case("flash_attn", *QKV, causal=True)
case("flash_attn", *QKV, None, real(3, 6), real(4), window_left=2, window_right=1)
case(
    "flash_attn",
    *(*QKV, np.array([2, 5]), real(2, 1, 3, 6), real(4), real(4)),
    **{"causal": True, "scale": 0.7, "softcap": 2},
)
case("lightning_indexer", real(4, 2, 3, 5), real(4, 6, 5), real(4, 2, 3), real(2, 2, 6))
case("lightning_indexer", real(1, 2, 3, 32), q8_0(1, 4), real(1, 2, 3), real(1, 2, 4))
