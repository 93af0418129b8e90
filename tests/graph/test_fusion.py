"""Graphs find ops from their usual spellings, and leave alone what only looks like one."""

import math

import numpy as np
import pytest
from graphs import BOUND, CONSTANT, Graph

from host import DTYPES

erf = np.vectorize(math.erf)


def normal(*shapes, dtype="f32"):
    random = np.random.default_rng(len(shapes))
    return [random.standard_normal(shape).astype(DTYPES[dtype]) for shape in shapes]


def number(g, value, dtype="f32"):
    return g.leaf(np.array(value, DTYPES[dtype]), flags=CONSTANT)


def wide(array):
    return array if array.dtype.kind in "iu" else array.astype(np.float64)


def check(host, spelling, arrays, oracle, ops, tolerance=2e-5):
    g = Graph(host)
    y = spelling(g, *(g.leaf(array) for array in arrays))
    program = g.compile(y)
    program.run()
    assert program.ops() == ops
    expected = oracle(*map(wide, arrays))
    np.testing.assert_allclose(wide(g.read(y)), expected, rtol=tolerance, atol=tolerance)


# ---- Softmax ----


def np_softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def shifted(g, x, axis=-1):
    return g.sub(x, g.reduce_max(x, axes=[axis], keepdims=True))


def total(g, x, axis=-1):
    return g.reduce_sum(x, axes=[axis], keepdims=True)


def softmax(g, x, axis=-1):
    e = g.exp(shifted(g, x, axis))
    return g.div(e, total(g, e, axis))


def softmax_by_reciprocal(g, x):
    e = g.exp(shifted(g, x))
    return g.mul(g.recip(total(g, e)), e)


def softmax_without_keepdims(g, x):
    def row(op, x):
        return g.broadcast(g.reshape(op(x, axes=[2]), shape=[2, 3, 1]), shape=[2, 3, 8])

    e = g.exp(g.sub(x, row(g.reduce_max, x)))
    return g.div(e, row(g.reduce_sum, e))


def softmax_with_idle_steps(g, x):
    d = g.transpose(g.transpose(g.cast(shifted(g, x), to="f32")))
    e = g.reshape(g.reshape(g.contiguize(g.exp(d)), shape=[-1]), shape=[2, 3, 8])
    return g.div(e, total(g, e))


def log_softmax(g, x):
    return g.sub(shifted(g, x), g.log(total(g, g.exp(shifted(g, x)))))


def minus_logsumexp(g, x):
    m = g.reduce_max(x, axes=[-1], keepdims=True)
    return g.sub(x, g.add(m, g.log(total(g, g.exp(g.sub(x, m))))))


@pytest.mark.parametrize(
    "spelling",
    [
        softmax,
        lambda g, x: softmax(g, x, axis=2),
        lambda g, x: g.div(g.exp(x), total(g, g.exp(x))),
        softmax_by_reciprocal,
        softmax_without_keepdims,
        softmax_with_idle_steps,
    ],
)
def test_softmax(host, spelling):
    check(host, spelling, normal((2, 3, 8)), np_softmax, ["softmax"])


@pytest.mark.parametrize(
    "spelling", [log_softmax, minus_logsumexp, lambda g, x: g.log(softmax(g, x))]
)
def test_log_softmax(host, spelling):
    check(host, spelling, normal((3, 8)), lambda x: np.log(np_softmax(x)), ["log_softmax"])


# ---- Norms ----

EPS = 0.25  # Large, so that a wrong one shows.


def np_rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPS)


def np_layer_norm(x):
    return np_rms(x - x.mean(-1, keepdims=True))


def mean(g, x):
    return g.reduce_mean(x, axes=[-1], keepdims=True)


def rms(g, x):
    return g.mul(x, g.rsqrt(g.affine(mean(g, g.powi(x, exp=2)), add=EPS)))


def layer_norm(g, x):
    variance = mean(g, g.sqr(g.sub(x, mean(g, x))))
    return g.div(g.sub(x, mean(g, x)), g.sqrt(g.affine(variance, add=EPS)))


@pytest.mark.parametrize(
    "spelling",
    [
        rms,
        lambda g, x: g.div(x, g.sqrt(g.add(mean(g, g.mul(x, x)), number(g, EPS)))),
        lambda g, x: g.mul(g.recip(g.sqrt(g.add(number(g, [EPS]), mean(g, g.sqr(x))))), x),
        lambda g, x: g.mul(x, g.rsqrt(g.affine(total(g, g.sqr(x)), mul=1 / 12, add=EPS))),
        lambda g, x: g.mul(
            x,
            g.pow(
                g.add(mean(g, g.pow(x, number(g, 2))), g.fill(shape=[1, 3, 1], value=EPS)),
                number(g, -0.5),
            ),
        ),
    ],
)
def test_rms_norm(host, spelling):
    check(host, spelling, normal((1, 3, 12)), np_rms, ["rms_norm"])


@pytest.mark.parametrize("weight_shape", [(8,), (1, 1, 8)])
@pytest.mark.parametrize(
    ("op", "spelling", "oracle"),
    [
        ("rms_norm", rms, np_rms),
        ("rms_norm", lambda g, x: g.rms_norm(x, eps=EPS), np_rms),
        ("layer_norm", layer_norm, np_layer_norm),
        ("layer_norm", lambda g, x: g.layer_norm(x, eps=EPS), np_layer_norm),
    ],
)
def test_a_norm_takes_in_its_weight_and_bias(host, op, spelling, oracle, weight_shape):
    check(
        host,
        lambda g, x, w, b: g.add(b, g.mul(w, spelling(g, x))),
        normal((2, 3, 8), weight_shape, weight_shape),
        lambda x, w, b: oracle(x) * w + b,
        [op],
    )


def test_llama_rms_norm_in_bf16(host):
    check(
        host,
        lambda g, x, w: g.mul(w, g.cast(rms(g, g.cast(x, to="f32")), to="bf16")),
        normal((3, 8), (8,), dtype="bf16"),
        lambda x, w: np_rms(x) * w,
        ["rms_norm"],
        tolerance=2**-8,
    )


@pytest.mark.parametrize(
    ("op", "spelling", "oracle"),
    [
        ("rms_norm", rms, np_rms),
        ("layer_norm", layer_norm, np_layer_norm),
        ("softmax", softmax, np_softmax),
    ],
)
def test_a_factor_on_the_input_is_kept(host, op, spelling, oracle):
    def scaled(g, x):
        return spelling(g, g.affine(x, mul=3))

    check(host, scaled, normal((3, 8)), lambda x: oracle(3 * x), ["affine", op])


# ---- Linear ----


def folded_linear(g, x, w, b):
    y = g.matmul(g.reshape(x, shape=[6, 8]), g.transpose(w))
    return g.add(g.reshape(y, shape=[2, 3, 5]), b)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda g, x, w, b: g.add(g.matmul(x, g.transpose(w)), b),
        lambda g, x, w, b: g.add(b, g.matmul(x, g.contiguize(g.permute(w, axes=[1, 0])))),
        lambda g, x, w, b: g.add(g.linear(x, w), b),
        folded_linear,
    ],
)
def test_linear(host, spelling):
    arrays = normal((2, 3, 8), (5, 8), (5,))
    check(host, spelling, arrays, lambda x, w, b: x @ w.T + b, ["linear"])


def test_a_product_becomes_linear_only_where_that_gains_something(host):
    x, w, b = normal((3, 8), (8, 8), (8,))
    for spelling, oracle, op in [
        (lambda g, x, w, b: g.matmul(x, g.transpose(w)), lambda x, w, b: x @ w.T, "linear"),
        (lambda g, x, w, b: g.add(g.matmul(x, w), b), lambda x, w, b: x @ w + b, "linear"),
        (lambda g, x, w, b: g.matmul(x, w), lambda x, w, b: x @ w, "matmul"),
    ]:
        check(host, spelling, [x, w, b], oracle, [op])


def test_a_narrow_constant_weight_is_not_widened(g):
    x, w = normal((3, 8))[0], normal((5, 8), dtype="bf16")[0]
    y = g.matmul(g.leaf(x), g.transpose(g.cast(g.leaf(w, "w", CONSTANT), to="f32")))
    program = g.compile(y)
    program.run()
    assert program.ops() == ["linear"] and "bf16[5,8]" in program.describe()
    np.testing.assert_allclose(g.read(y), x @ wide(w).T, atol=1e-5)


# ---- Activations ----

ROOT = math.sqrt(2 / math.pi)
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu_quick": lambda x: x / (1 + np.exp(-1.702 * x)),
    "gelu_erf": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(ROOT * (x + 0.044715 * x**3))),
}


def new_gelu(g, x, cube=None, coefficient=0.044715):
    cube = cube or g.pow(x, number(g, 3))
    inner = g.mul(number(g, ROOT), g.add(x, g.mul(number(g, coefficient), cube)))
    return g.mul(g.mul(number(g, 0.5), x), g.add(number(g, 1), g.tanh(inner)))


def fast_gelu(g, x):
    inner = g.affine(g.mul(g.affine(x, mul=0.044715), x), add=1)
    inner = g.mul(g.affine(x, mul=0.7978845608), inner)
    return g.mul(x, g.affine(g.tanh(inner), mul=0.5, add=0.5))


def exact_gelu(g, x):
    one_plus = g.affine(g.erf(g.div(x, number(g, math.sqrt(2)))), add=1)
    return g.mul(g.affine(x, mul=0.5), one_plus)


def one_plus_exp_of_minus(g, x):
    return g.add(number(g, 1), g.exp(g.neg(x)))


SPELLED = [
    ("silu", lambda g, x: g.mul(g.sigmoid(x), x)),
    ("silu", lambda g, x: g.div(x, one_plus_exp_of_minus(g, x))),
    ("silu", lambda g, x: g.mul(x, g.div(number(g, 1), one_plus_exp_of_minus(g, x)))),
    ("gelu_quick", lambda g, x: g.mul(x, g.sigmoid(g.mul(x, number(g, 1.702))))),
    ("gelu_tanh", new_gelu),
    ("gelu_tanh", lambda g, x: new_gelu(g, x, cube=g.mul(g.mul(x, x), x))),
    ("gelu_tanh", fast_gelu),
    ("gelu_erf", exact_gelu),
]


@pytest.mark.parametrize(
    ("op", "spelling"), [*SPELLED, ("sigmoid", lambda g, x: g.recip(one_plus_exp_of_minus(g, x)))]
)
def test_activations(host, op, spelling):
    check(host, spelling, normal((3, 8)), ACTIVATIONS[op], [op])


@pytest.mark.parametrize(("kind", "spelling"), [*SPELLED, ("relu", lambda g, x: g.relu(x))])
def test_gates(host, kind, spelling):
    check(
        host,
        lambda g, gate, up: g.mul(up, spelling(g, gate)),
        normal((3, 8), (3, 8)),
        lambda gate, up: ACTIVATIONS[kind](gate) * up,
        ["glu"],
    )


@pytest.mark.parametrize("gate", [0, 4])
def test_a_clamped_gate_on_two_halves(host, gate):
    def spelling(g, x):
        a, b = (g.slice(x, axis=-1, start=at, stop=at + 4) for at in (gate, 4 - gate))
        a, b = g.clamp(a, max=0.5), g.clamp(b, min=-0.5, max=0.5)
        return g.mul(g.affine(b, add=1), g.mul(a, g.sigmoid(g.affine(a, mul=1.25))))

    def oracle(x):
        a, b = (x[:, at : at + 4] for at in (gate, 4 - gate))
        a = np.minimum(a, 0.5)
        return a / (1 + np.exp(-1.25 * a)) * (np.clip(b, -0.5, 0.5) + 1)

    check(host, spelling, normal((3, 8)), oracle, ["glu"])


def test_rope(host):
    def spelling(g, x, cos, sin):
        low, high = g.slice(x, axis=3, stop=4), g.slice(x, axis=3, start=4)
        cos, sin = (g.reshape(table, shape=[1, 1, 3, 8]) for table in (cos, sin))
        return g.add(g.mul(x, cos), g.mul(g.concat(g.neg(high), low, axis=3), sin))

    def oracle(x, cos, sin):
        return x * cos + np.concatenate([-x[..., 4:], x[..., :4]], -1) * sin

    check(host, spelling, normal((2, 2, 3, 8), (1, 3, 8), (1, 3, 8)), oracle, ["rope"])


# ---- Attention ----

B, H, SQ, SK, D = 2, 4, 3, 5, 8
SCALE = 0.3


def np_attention(q, k, v, mask=0, causal=False, scale=SCALE):
    k, v = (np.repeat(x, H // x.shape[1], axis=1) for x in (k, v))
    s = q @ k.swapaxes(-1, -2) * scale + mask
    return np_softmax(np.where(np.tri(SQ, SK, SK - SQ), s, -np.inf) if causal else s) @ v


def repeat_heads(g, x):
    kv_heads = g.shape(x)[1]
    x = g.reshape(x, shape=[B, kv_heads, 1, SK, D])
    x = g.broadcast(x, shape=[B, kv_heads, H // kv_heads, SK, D])
    return g.reshape(g.contiguize(x), shape=[B, H, SK, D])


def matmul(g, a, b):
    return g.matmul(a, b)


def folded_matmul(g, a, b):
    a, b = (g.reshape(g.contiguize(x), shape=[B * H, *g.shape(x)[2:]]) for x in (a, b))
    y = g.matmul(a, b)
    return g.reshape(y, shape=[B, H, *g.shape(y)[1:]])


def attention(g, q, k, v, hide=lambda g, s: s, product=matmul, scales=(1, 1, SCALE)):
    def scaled(x, scale):
        return x if scale == 1 else g.mul(x, number(g, scale))

    k, v = (x if g.shape(x)[1] == H else repeat_heads(g, x) for x in (k, v))
    s = scaled(product(g, scaled(q, scales[0]), scaled(g.transpose(k), scales[1])), scales[2])
    return product(g, softmax(g, hide(g, s)), v)


def qkv(kv_heads=H, *more):
    return normal((B, H, SQ, D), (B, kv_heads, SK, D), (B, kv_heads, SK, D), *more)


@pytest.mark.parametrize("kv_heads", [H, 2, 1])
@pytest.mark.parametrize("product", [matmul, folded_matmul])
@pytest.mark.parametrize(
    "scales", [(1, 1, SCALE), (SCALE, 1, 1), (SCALE**0.5, SCALE**0.5, 1), (1, 1, 1)]
)
def test_attention_with_a_mask(host, kv_heads, product, scales):
    check(
        host,
        lambda g, q, k, v, m: attention(g, q, k, v, lambda g, s: g.add(s, m), product, scales),
        qkv(kv_heads, (B, 1, SQ, SK)),
        lambda *arrays: np_attention(*arrays, scale=math.prod(scales)),
        ["flash_attn"],
    )


def ones(g, dtype="bool"):
    return g.fill(shape=[SQ, SK], value=1, to=dtype)


@pytest.mark.parametrize(
    "hide",
    [
        lambda g, s: g.masked_fill(s, g.triu(ones(g), diagonal=SK - SQ + 1), value=-math.inf),
        lambda g, s: g.add(
            s, g.triu(g.fill(shape=[SQ, SK], value=-math.inf), diagonal=SK - SQ + 1)
        ),
        lambda g, s: g.where(g.tril(ones(g), diagonal=SK - SQ), s, number(g, -math.inf)),
        lambda g, s: g.masked_fill(
            s,
            g.eq(
                g.reshape(g.tril(ones(g, "f32"), diagonal=SK - SQ), shape=[1, 1, SQ, SK]),
                number(g, 0),
            ),
            value=-math.inf,
        ),
    ],
)
def test_causal_attention(host, hide):
    check(
        host,
        lambda g, *qkv: attention(g, *qkv, hide),
        qkv(),
        lambda *arrays: np_attention(*arrays, causal=True),
        ["flash_attn"],
    )


@pytest.mark.parametrize("heads_last", [False, True])
@pytest.mark.parametrize("scores", [[B, H], [B * H]])
def test_attention_that_folds_its_heads_first(host, heads_last, scores):
    def spelling(g, *qkv):
        qkv = (g.permute(x, axes=[0, 2, 1, 3]) if heads_last else x for x in qkv)
        q, k, v = (g.reshape(g.contiguize(x), shape=[B * H, -1, D]) for x in qkv)
        s = g.reshape(g.matmul(q, g.transpose(k)), shape=[*scores, SQ, SK])
        p = g.reshape(softmax(g, g.affine(s, mul=SCALE)), shape=[B * H, SQ, SK])
        return g.reshape(g.matmul(p, v), shape=[B, H, SQ, D])

    def turned(arrays):
        return [x.swapaxes(1, 2).copy() if heads_last else x for x in arrays]

    check(host, spelling, turned(qkv()), lambda *qkv: np_attention(*turned(qkv)), ["flash_attn"])


def test_attention_around_masked_softmax(host):
    def spelling(g, q, k, v, mask):
        return g.matmul(g.masked_softmax(g.matmul(q, g.transpose(k)), mask, scale=SCALE), v)

    check(host, spelling, qkv(H, (SQ, SK)), np_attention, ["flash_attn"])


def test_a_result_that_was_a_view_can_be_bound(g):
    y = attention(g, *map(g.leaf, qkv()), product=folded_matmul)
    program, result = g.compile(g.mark(y, flags=BOUND)), np.zeros((B, H, SQ, D), np.float32)
    program.bind(y, result)
    program.run()
    assert program.ops() == ["flash_attn"]
    np.testing.assert_allclose(result, np_attention(*qkv()), atol=1e-5)


def test_views_of_a_result_that_was_itself_a_view(host):
    def spelling(g, *qkv):
        y = attention(g, *qkv, product=folded_matmul)
        return g.neg(g.slice(g.permute(y, axes=[0, 2, 1, 3]), axis=1, start=1))

    def oracle(*arrays):
        return -np_attention(*arrays).swapaxes(1, 2)[:, 1:]

    check(host, spelling, qkv(), oracle, ["flash_attn", "neg"])


# ---- Cross-entropy ----


def np_cross_entropy(logits, targets, reduction, ignored=None):
    kept = targets != ignored
    losses = -np.log(np_softmax(logits))[np.arange(len(targets)), targets * kept] * kept
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / kept.sum()}[reduction]


def pick(g, x, targets):
    return g.gather(x, g.reshape(targets, shape=[-1, 1]), axis=1)


def picked(g, logits, targets):
    return pick(g, log_softmax(g, logits), targets)


def flat(g, x):
    return g.reshape(x, shape=[-1])


def by_log_softmax(g, logits, targets):
    return g.neg(flat(g, picked(g, logits, targets)))


def by_logsumexp(g, logits, targets):
    logarithm = g.log(g.reduce_sum(g.exp(shifted(g, logits)), axes=[1]))
    logsumexp = g.add(g.reduce_max(logits, axes=[1]), logarithm)
    return g.sub(logsumexp, flat(g, pick(g, logits, targets)))


def by_shifted_logits(g, logits, targets):
    d = shifted(g, logits)
    return flat(g, g.sub(g.log(total(g, g.exp(d))), pick(g, d, targets)))


ROW_LOSSES = [by_log_softmax, by_logsumexp, by_shifted_logits]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("dtype", "ignored"), [("i64", -100), ("i32", 2)])
@pytest.mark.parametrize("rows", ROW_LOSSES)
def test_cross_entropy_with_ignored_targets(host, rows, reduction, dtype, ignored):
    def spelling(g, logits, targets):
        def kept():
            return g.ne(targets, number(g, ignored, dtype))

        losses = rows(g, logits, g.where(kept(), targets, number(g, 0, dtype)))
        losses = g.where(kept(), losses, number(g, 0))
        if reduction == "none":
            return losses
        loss = g.reduce_sum(losses, axes=[0])
        count = g.reduce_sum(g.cast(kept(), to="f32"), axes=[0])
        return loss if reduction == "sum" else g.div(loss, count)

    check(
        host,
        spelling,
        [*normal((4, 7)), np.array([6, ignored, 0, 3], DTYPES[dtype])],
        lambda *arrays: np_cross_entropy(*arrays, reduction, ignored),
        ["softmax_cross_entropy"],
    )


@pytest.mark.parametrize(
    ("reduction", "finish"),
    [
        ("mean", lambda g, x: g.neg(g.reduce_mean(x, axes=[0, 1]))),
        ("mean", lambda g, x: g.reduce_mean(g.neg(g.reshape(x, shape=[4])), axes=[0])),
        ("mean", lambda g, x: g.div(g.reduce_sum(x, axes=[0, 1]), number(g, -4))),
        ("sum", lambda g, x: g.reduce_sum(g.neg(x), axes=[0, 1])),
        ("none", lambda g, x: g.reshape(g.neg(x), shape=[4])),
    ],
)
def test_cross_entropy_with_nothing_ignored(host, reduction, finish):
    check(
        host,
        lambda g, *inputs: finish(g, picked(g, *inputs)),
        [*normal((4, 7)), np.array([6, 1, 0, 3])],
        lambda *arrays: np_cross_entropy(*arrays, reduction),
        ["softmax_cross_entropy"],
    )


@pytest.mark.parametrize("rows", ROW_LOSSES)
def test_cross_entropy_of_narrow_logits(host, rows):
    check(
        host,
        lambda g, x, targets: g.reduce_mean(rows(g, g.cast(x, to="f32"), targets), axes=[0]),
        [*normal((4, 7), dtype="bf16"), np.array([6, 1, 0, 3])],
        lambda *arrays: np_cross_entropy(*arrays, "mean"),
        ["softmax_cross_entropy"],
    )


# ---- What must not be fused ----


def softmax_with_mixed_axes(g, x):
    e = g.exp(shifted(g, x))
    return g.div(e, total(g, e, axis=0))


def softmax_with_a_turned_sum(g, x):
    e = g.exp(shifted(g, x))
    return g.div(e, g.reduce_sum(e, axes=[-1]))


@pytest.mark.parametrize(
    ("op", "spelling"),
    [
        ("softmax", lambda g, x: softmax(g, x, axis=0)),
        ("softmax", softmax_with_mixed_axes),
        ("softmax", softmax_with_a_turned_sum),
        ("softmax", lambda g, x: g.div(total(g, g.exp(x)), g.exp(x))),
        ("rms_norm", lambda g, x: g.mul(x, g.rsqrt(total(g, g.sqr(x))))),
        ("rms_norm", lambda g, x: g.div(x, g.affine(g.sqrt(mean(g, g.sqr(x))), add=EPS))),
        ("rms_norm", lambda g, x: g.mul(g.transpose(x), g.rsqrt(mean(g, g.sqr(x))))),
        ("rms_norm", lambda g, x: g.mul(x, g.rsqrt(g.affine(mean(g, g.sqr(x)), add=-1e-3)))),
        ("gelu_tanh", lambda g, x: new_gelu(g, x, coefficient=0.04472)),
        ("silu", lambda g, x: g.mul(x, g.sigmoid(g.neg(x)))),
        ("linear", lambda g, x: g.add(g.matmul(x, x), mean(g, x))),
    ],
)
def test_near_misses(g, op, spelling):
    y = spelling(g, g.leaf(*normal((6, 6))))
    assert op not in g.compile(y).ops()
    np.testing.assert_allclose(g.evaluate(y), g.evaluate(y, literal=True), rtol=1e-5)


@pytest.mark.parametrize(("diagonal", "value"), [(1, -math.inf), (SK - SQ + 1, -1.0)])
def test_another_triangle_is_not_causal(host, diagonal, value):
    def hide(g, s):
        return g.masked_fill(s, g.triu(ones(g), diagonal=diagonal), value=value)

    g = Graph(host)
    ops = g.compile(attention(g, *map(g.leaf, qkv()), hide)).ops()
    assert "softmax" in ops and "flash_attn" not in ops


def test_a_number_that_may_change_is_not_an_attribute(host):
    g, (x,), eps = Graph(host), normal((3, 8)), np.array(1, np.float32)
    leaf = g.leaf(x)
    y = g.mul(leaf, g.rsqrt(g.add(mean(g, g.sqr(leaf)), g.leaf(eps))))
    program = g.compile(y)
    eps[...] = EPS
    program.run()
    np.testing.assert_allclose(g.read(y), np_rms(x), rtol=1e-5)


@pytest.mark.parametrize("seen_as", ["an output", "a view", "an input", "storage"])
def test_an_intermediate_that_is_seen_stays(g, seen_as):
    (x,) = normal((3, 8))
    e = g.exp(shifted(g, g.leaf(x)))
    y = g.div(e, total(g, e))
    seen = {"a view": g.reshape(e, shape=[3, 8]), "an input": g.abs(e)}.get(seen_as, e)
    if seen_as == "storage":
        g.allocate(e)
    program = g.compile(y) if seen_as == "storage" else g.compile(y, seen)
    program.run()
    assert "softmax" not in program.ops()
    np.testing.assert_allclose(g.read(y), np_softmax(x), rtol=1e-5)
    np.testing.assert_allclose(g.read(seen), np.exp(x - x.max(-1, keepdims=True)), rtol=1e-5)


def test_the_inner_op_is_fused_where_the_outer_cannot_be(g):
    x, w = map(g.leaf, normal((3, 8), (8,)))
    bare = rms(g, x)
    assert g.compile(g.mul(bare, w), bare).ops() == ["rms_norm", "mul"]


@pytest.mark.parametrize("target", ["the input", "an intermediate"])
def test_nothing_is_fused_across_a_write(g, target):
    (x,) = normal((3, 8))
    leaf = g.leaf(x.copy())
    s = g.sigmoid(leaf)
    written = leaf if target == "the input" else s
    g.neg(written, into=written)
    y = g.mul(leaf, s)
    np.testing.assert_allclose(g.evaluate(y), -ACTIVATIONS["silu"](x), rtol=1e-5)


def test_views_and_numbers_from_before_a_write_still_match(host):
    def spelling(g, x, w, b):
        turned, eps = g.transpose(w), g.fill(shape=[], value=EPS)
        g.neg(x, into=x)
        normed = g.mul(x, g.rsqrt(g.add(mean(g, g.sqr(x)), eps)))
        return g.add(g.matmul(normed, turned), b)

    # The oracle sees x after the run has negated it.
    def oracle(x, w, b):
        return np_rms(x) @ w.T + b

    check(host, spelling, normal((3, 8), (5, 8), (5,)), oracle, ["neg", "rms_norm", "linear"])
