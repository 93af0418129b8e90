"""Elementwise ops against PyTorch and NumPy in f64."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from host import Host, KeywayError

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, -1.5, 2, 2.5, -3, 3, 1e-40, -1e30, np.inf, -np.inf, np.nan]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def via_torch(function, **options):
    return lambda *arrays: function(*map(torch.from_numpy, arrays), **options).numpy()


def wide(array):
    return array.astype(np.float64)


def normal(shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape) * 3).astype(dtype)


def arguments(dtype, seed=0):
    """Special values, ordinary ones, and bit patterns from the whole range."""
    size = np.dtype(dtype).itemsize
    if size == 2:
        return np.random.default_rng(seed).permutation(65536).astype(np.uint16).view(dtype)
    rng = np.random.default_rng(seed)
    spread = [rng.uniform(-limit, limit, 2000) for limit in (1, 6, 110, 760, 1e6)]
    anything = np.frombuffer(rng.bytes(4001 * size), dtype)
    return np.concatenate([np.array(SPECIAL, dtype), *(s.astype(dtype) for s in spread), anything])


def check(got, want, epsilons=0, floor=0.0):
    """`got` is the rounding of something within so many epsilons of the f64 array `want`."""
    assert got.shape == want.shape
    info = np.finfo(np.float64 if got.dtype == np.float64 else np.float32)
    slack = epsilons * (info.eps * np.maximum(np.abs(want), floor) + float(info.smallest_subnormal))
    slack = np.where(np.isfinite(want), slack, 0)
    low, high = (wide((want + sign * slack).astype(got.dtype)) for sign in (-1, 1))
    right = np.where(np.isnan(want), np.isnan(wide(got)), (low <= wide(got)) & (wide(got) <= high))
    assert right.all(), f"got {got[~right][:5]}, want {want[~right][:5]}"


def sigmoid(x):
    return via_torch(torch.sigmoid)(x)


def gelu_tanh(x):
    return via_torch(nn.gelu, approximate="tanh")(x)


def gelu_erf(x):
    # PyTorch's own gelu turns +inf into NaN on some CPUs.
    return x * via_torch(torch.special.ndtr)(x)


def gelu_quick(x):
    return x * sigmoid(1.702 * x)


# The oracle, the error in epsilons (the oracle's own included), and the floor of the error's scale.
UNARY = {
    "neg": (np.negative, 0, 0),
    "abs": (np.abs, 0, 0),
    "sign": (via_torch(torch.sign), 0, 0),
    "step": (lambda x: wide(x > 0), 0, 0),
    "floor": (np.floor, 0, 0),
    "ceil": (np.ceil, 0, 0),
    "round": (np.rint, 0, 0),
    "trunc": (np.trunc, 0, 0),
    "sqr": (np.square, 0, 0),
    "sqrt": (np.sqrt, 0, 0),
    "recip": (np.reciprocal, 0, 0),
    "relu": (via_torch(torch.relu), 0, 0),
    "rsqrt": (via_torch(torch.rsqrt), 2, 0),
    "exp": (np.exp, 2, 0),
    "expm1": (np.expm1, 2, 0),
    "log": (np.log, 2, 0),
    "sin": (np.sin, 2, 0),
    "cos": (np.cos, 2, 0),
    "tanh": (np.tanh, 2, 0),
    "erf": (via_torch(torch.erf), 2, 0),
    "leaky_relu": (via_torch(nn.leaky_relu), 2, 0),
    "hardsigmoid": (via_torch(nn.hardsigmoid), 2, 0),
    "hardswish": (lambda x: x * via_torch(nn.hardsigmoid)(x), 2, 0),
    "elu": (via_torch(nn.elu), 2, 0),
    "sigmoid": (sigmoid, 3, 1e-30),
    "silu": (via_torch(nn.silu), 3, 1e-30),
    "softplus": (via_torch(nn.softplus), 3, 1e-30),
    "gelu_tanh": (gelu_tanh, 3, 1),
    "gelu_erf": (gelu_erf, 3, 1),
    "gelu_quick": (gelu_quick, 3, 1),
}
BINARY = {
    "add": (np.add, 0),
    "sub": (np.subtract, 0),
    "mul": (np.multiply, 0),
    "div": (np.divide, 0),
    "maximum": (np.maximum, 0),
    "minimum": (np.minimum, 0),
    "rem": (np.remainder, 0),
    "pow": (np.power, 2),
}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


@pytest.mark.parametrize("op", UNARY)
def test_unary(run, provider, op):
    oracle, epsilons, floor = UNARY[op]
    for dtype in FLOATS:
        x = arguments(dtype)
        check(run(op, x, provider=provider), oracle(wide(x)), epsilons, floor)


@pytest.mark.parametrize(
    "op", ["neg", "abs", "floor", "ceil", "round", "trunc", "sqrt", "sin", "tanh", "erf", "expm1"]
)
def test_sign_of_zero(run, provider, op):
    x = np.array([0.0, -0.0, 0.25] + ([] if op == "sqrt" else [-0.25]), np.float32)
    assert (np.signbit(run(op, x, provider=provider)) == np.signbit(UNARY[op][0](x))).all()


def every_float(low, high, step=1):
    bounds = np.array([low, high], np.float32).view(np.uint32)
    return np.arange(*bounds, step, dtype=np.uint32).view(np.float32)


def test_refined_estimates_round_correctly_for_every_mantissa(run):
    x = every_float(1, 4)
    assert np.array_equal(run("sqrt", x, provider="cpu"), np.sqrt(x))
    assert np.array_equal(run("recip", x, provider="cpu"), 1 / x)


@pytest.mark.parametrize("op", ["log", "tanh", "erf", "softplus", "gelu_tanh", "gelu_erf"])
def test_every_piece_of_a_table_is_precise(run, op):
    oracle, epsilons, floor = UNARY[op]
    x = every_float(2**-6, 12, 499)
    x = np.concatenate([x, -x])
    check(run(op, x, provider="cpu"), oracle(wide(x)), epsilons, floor)


@pytest.mark.parametrize("op", BINARY)
def test_binary(run, provider, op):
    oracle, epsilons = BINARY[op]
    for dtype in FLOATS:
        special = np.array(SPECIAL).astype(dtype)
        for a, b in [(special[:, None], special), (arguments(dtype), arguments(dtype, seed=1))]:
            check(run(op, a, b, provider=provider), oracle(wide(a), wide(b)), epsilons)


@pytest.mark.parametrize("dtype", FLOATS)
def test_pow_is_one_even_with_a_signalling_nan(run, provider, dtype):
    nan = (np.array([np.inf], dtype).view(f"u{np.dtype(dtype).itemsize}") + 1).view(dtype)
    assert run("pow", nan, np.zeros(1, dtype), provider=provider)[0] == 1
    assert run("pow", np.ones(1, dtype), nan, provider=provider)[0] == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pow_keeps_its_digits_across_the_range_of_results(run, provider, dtype):
    rng = np.random.default_rng(0)
    a = rng.uniform(0.5, 2, 20000).astype(dtype)
    b = (rng.uniform(-1.2, 1.1, a.size) * np.log(np.finfo(dtype).max) / np.log(a)).astype(dtype)
    check(run("pow", a, b, provider=provider), np.power(wide(a), wide(b)), 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sine_and_cosine_keep_their_digits_near_their_zeros(run, provider, dtype):
    x = (np.arange(1, 700_000, 7) * (np.pi / 2)).astype(dtype)
    check(run("sin", x, provider=provider), np.sin(wide(x)), 2)
    check(run("cos", x, provider=provider), np.cos(wide(x)), 2)


@pytest.mark.parametrize("op", COMPARISONS)
def test_comparison(run, provider, op):
    columns = [np.array(SPECIAL).astype(dtype) for dtype in FLOATS]
    for dtype in (np.int64, np.int32, np.uint32):
        info = np.iinfo(dtype)
        columns.append(np.array([info.min, 0, 1, info.max // 2 + 1, info.max - 1, info.max], dtype))
    for values in columns:
        exact = values if values.dtype.kind in "iu" else wide(values)
        got = run(op, values[:, None], values, provider=provider)
        assert got.dtype == bool
        assert got.tobytes() == COMPARISONS[op](exact[:, None], exact).tobytes()


@pytest.mark.parametrize("dtype", [*FLOATS, np.int64, np.int32, np.uint32])
def test_where_moves_bits_and_takes_any_byte_as_true(run, provider, dtype):
    rng = np.random.default_rng(0)
    a, b = np.frombuffer(rng.bytes(2 * 67 * np.dtype(dtype).itemsize), dtype).reshape(2, 67)
    cond = rng.choice(np.array([0, 1, 2, 128], np.uint8), (5, 67))
    got = run("where", cond.view(bool), a, b, provider=provider)
    assert got.tobytes() == np.where(cond != 0, a, b).tobytes()


def test_wide_rows_that_are_all_staged(run):
    cond, a, b = normal((9, 1)) > 0, normal((500,), np.float64), normal((500,), np.float64, seed=1)
    out = np.zeros((9, 1000))[:, ::2]
    run("where", cond, a, b, provider="cpu", out=out)
    np.testing.assert_array_equal(out, np.where(cond, a, b))


LAYOUTS = {
    "rank 0": lambda new: (new(()), new(())),
    "empty": lambda new: (new((3, 0)), new((1,))),
    "enough for threads": lambda new: (new((301, 1001)), new((301, 1001))),
    "scalar": lambda new: (new((5000,)), new(())),
    "long rows": lambda new: (new((90, 2500)), new((2500,))),
    "one value a row": lambda new: (new((90, 2500)), new((90, 1))),
    "short rows": lambda new: (new((40000, 3)), new((3,))),
    "one value a channel": lambda new: (new((9, 300, 7, 7)), new((300, 1, 1))),
    "one value a plane": lambda new: (new((3, 50, 14, 14)), new((50, 1, 1))),
    "one value a short row": lambda new: (new((9000, 3)), new((9000, 1))),
    "short rows with gaps": lambda new: (new((700, 256))[:, 3:103], new((700, 100))),
    "rows longer than a tile": lambda new: (new((3, 40003)), new((3, 1))),
    "small planes": lambda new: (new((100, 10, 4, 5)), new((100, 1, 4, 1))),
    "dense along an outer axis": lambda new: (
        new((2, 37, 5, 70)),
        new((2, 70, 5, 37)).swapaxes(1, 3),
    ),
    "outer product": lambda new: (new((70, 1)), new((130,))),
    "transposed": lambda new: (new((3, 201, 333)), new((3, 333, 201)).swapaxes(1, 2)),
    "reversed and stepped": lambda new: (new((9, 3000))[::-1, ::-2], new((9, 1600))[:, 100:]),
    "rank 8": lambda new: (new((2, 1, 3, 1, 2, 1, 3, 1)), new((3, 1, 2, 1, 3, 1, 2))),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(run, provider, layout):
    seeds = iter(range(100))
    for dtype in (np.float32, np.float64, ml_dtypes.bfloat16):
        a, b = LAYOUTS[layout](lambda shape, dtype=dtype: normal(shape, dtype, next(seeds)))
        check(run("sub", a, b, provider=provider), np.asarray(wide(a) - wide(b)))
        np.testing.assert_array_equal(run("lt", b, a, provider=provider), wide(b) < wide(a))


@pytest.mark.parametrize(
    "layout",
    [name for name in LAYOUTS if "rows" in name or "value" in name]
    + ["enough for threads", "transposed"],
)
def test_in_place(run, layout):
    # The offset of one element makes both ends of the buffer fall between vectors.
    a, b = LAYOUTS[layout](lambda shape: normal(np.prod(shape) + 1)[1:].reshape(shape))
    want_a, want_b = wide(a) + wide(b), wide(b) ** 2
    check(run("add", a, b, provider="cpu", out=a), want_a)
    check(run("sqr", b, provider="cpu", out=b), want_b)


def test_streamed_output():
    # On every x86 CPU, so many threads stream an output of 48 MiB. Neither end is on a cache line.
    run = Host(threads=8, ungated=True).run
    x = np.arange(3001 * 4201, dtype=np.float32).reshape(3001, 4201)
    buffer = np.zeros(x.size + 2, np.float32)
    y = buffer[1:-1].reshape(x.shape)
    for b in (x[::-1].copy(), x[1], x[:, 1:2]):
        run("sub", x, b, provider="cpu", out=y)
        assert np.array_equal(y, x - b)
    assert buffer[0] == buffer[-1] == 0


def test_strided_output_leaves_its_gaps_alone(run):
    x, buffer = normal((90, 70)), np.zeros((70, 200), np.float32)
    run("neg", x, provider="cpu", out=buffer[:, :180:2].T)
    np.testing.assert_array_equal(buffer[:, :180:2], -x.T)
    assert np.count_nonzero(buffer) == x.size


@pytest.mark.parametrize("dtype", FLOATS)
def test_ops_with_attributes(run, provider, dtype):
    x = normal(1001, dtype)
    v = wide(x)
    check(run("affine", x, provider=provider, mul=0.3, add=-1.7), 0.3 * v - 1.7, 2, 3.4)
    check(run("leaky_relu", x, provider=provider, slope=-0.2), np.where(v > 0, v, -0.2 * v), 2)
    got = run("xielu", x, provider=provider, alpha_n=0.8, alpha_p=0.7, beta=0.5, eps=-0.1)
    curve = np.where(v > 0, 0.7 * v * v, 0.8 * (np.expm1(np.minimum(v, -0.1)) - v))
    check(got, 0.5 * v + curve, 8, 1)
    x = arguments(dtype)
    check(run("clamp", x, provider=provider, min=-0.3, max=6), np.clip(wide(x), -0.3, 6))
    check(run("clamp", x, provider=provider), wide(x))


def test_clamp_rounds_a_bound_once(run, provider):
    got = run("clamp", np.zeros(1, np.float16), provider=provider, min=1 + 2**-11 + 2**-40)
    assert got[0] == 1 + 2**-10


@pytest.mark.parametrize("exp", [0, 1, 2, 3, -1, -2, 13, -64, 65, 2**31 - 1, -(2**31)])
def test_powi(run, provider, exp):
    for dtype in FLOATS:
        x = arguments(dtype)
        want = np.power(wide(x), float(exp))
        check(run("powi", x, provider=provider, exp=exp), want, min(abs(exp), 64))


@pytest.mark.parametrize(
    ("op", "attrs"), [("silu", {}), *(("powi", {"exp": exp}) for exp in (0, 1, 2, 5, -3))]
)
def test_backward_matches_finite_differences(run, provider, op, attrs):
    x, dy, h = normal(67, np.float64), normal(67, np.float64, seed=1), 1e-6
    above, below = (run(op, x + step, provider=provider, **attrs) for step in (h, -h))
    got = run(f"{op}_backward", x, dy, provider=provider, **attrs)
    np.testing.assert_allclose(got, dy * (above - below) / (2 * h), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("dtype", FLOATS)
def test_backward_matches_autograd(run, provider, dtype):
    x, dy = normal(1001, dtype), normal(1001, dtype, seed=1)
    x[0] = 0

    def gradient(forward):
        leaf = torch.from_numpy(wide(x)).requires_grad_()
        (forward(leaf) * torch.from_numpy(wide(dy))).sum().backward()
        return leaf.grad.numpy()

    check(run("silu_backward", x, dy, provider=provider), gradient(nn.silu), 16, np.abs(wide(dy)))
    for exp in (0, 1, 3):
        got = run("powi_backward", x, dy, provider=provider, exp=exp)
        check(got, gradient(lambda leaf, exp=exp: leaf**exp), 4)


def test_a_factor_brings_an_extreme_result_back_into_range(run, provider):
    x, dy = np.array([[1e20, 1e20, 1e-25], [1e-20, 0, 1e30]], np.float32)
    check(run("powi_backward", x, dy, provider=provider, exp=3), 3 * wide(x) ** 2 * dy, 4)
    gate, up = np.array([[1e-45], [1e38]], np.float32)
    check(run("glu", gate, up, provider=provider, kind="silu"), wide(gate) / 2 * up, 4)


def swiglu_oai(gate, up):
    g = np.minimum(gate, 2)
    return g * sigmoid(1.5 * g) * (np.clip(up, -2, 2) + 1)


GATES = {
    "relu": lambda gate, up: np.maximum(gate, 0) * up,
    "gelu_tanh": lambda gate, up: gelu_tanh(gate) * up,
    "silu": lambda gate, up: gate * sigmoid(gate) * up,
    "swiglu_oai": swiglu_oai,
    "gelu_erf": lambda gate, up: gelu_erf(gate) * up,
    "gelu_quick": lambda gate, up: gelu_quick(gate) * up,
}


@pytest.mark.parametrize("kind", GATES)
def test_glu(run, provider, kind):
    attrs = {"provider": provider, "kind": kind, "alpha": 1.5, "limit": 2.0}
    for dtype, n in zip(FLOATS, (301, 1, 40, 150), strict=True):
        gate, up = normal((2, 3, n), dtype), normal((2, 3, n), dtype, seed=1)
        want, scale = GATES[kind](wide(gate), wide(up)), np.abs(wide(gate) * wide(up))
        check(run("glu", gate, up, **attrs), want, 4, scale)
        check(run("glu", np.concatenate([gate, up], -1), **attrs), want, 4, scale)
        check(run("glu", np.concatenate([up, gate], -1), swapped=True, **attrs), want, 4, scale)


@pytest.mark.parametrize("kind", [kind for kind in GATES if kind != "relu"])
def test_glu_keeps_every_bit_of_a_subnormal_gate(run, provider, kind):
    gate, up = np.array([-3 * 2.0**-1074]), np.array([2.0**1023])
    got = run("glu", gate, up, provider=provider, kind=kind, limit=1e308)
    check(got, np.array([-3 * 2.0**-52]), 4)  # Near zero, each activation is half of its gate.


@pytest.mark.parametrize("n", [1, 14, 40])
def test_add_rel_pos(run, provider, n):
    x, pw, ph = normal((2, 3, n * n)), normal((2, 3, n), seed=1), normal((2, 3, n), seed=2)
    want = wide(x).reshape(2, 3, n, n) + ph[..., :, None] + pw[..., None, :]
    check(run("add_rel_pos", x, pw, ph, provider=provider), want.reshape(x.shape), 2, 16)


def test_adamw_step(run, provider):
    w = normal((37, 5))
    state = [w, np.zeros_like(w), np.zeros_like(w)]
    wanted = [torch.from_numpy(wide(array)) for array in state]
    settings = {"lr": 0.125, "beta1": 0.875, "beta2": 0.75, "eps": 0.5, "weight_decay": 0.25}
    for step in (1, 2, 3):
        grad = normal((5, 37), seed=step).T
        params = np.array([*settings.values(), 1 / (1 - 0.875**step), 1 / (1 - 0.75**step)], "f4")
        state = run("adamw_step", state[0], grad, *state[1:], params, provider=provider)
        w, m, v = ([tensor] for tensor in wanted)
        grads, steps = [torch.from_numpy(wide(grad))], [torch.tensor(step - 1.0)]
        adamw(w, grads, m, v, [], steps, amsgrad=False, maximize=False, **settings)
    for got, want in zip(state, wanted, strict=True):
        check(got, want.numpy(), 8, 1)


def test_sgd_step(run, provider):
    w, grad = normal((37, 5)), normal((5, 37), seed=1).T
    want = torch.from_numpy(wide(w))
    plain = {"momentum": 0, "dampening": 0, "nesterov": False, "maximize": False}
    sgd([want], [torch.from_numpy(wide(grad))], [None], lr=0.125, weight_decay=0.25, **plain)
    got = run("sgd_step", w, grad, np.array([0.125, 0.25], np.float32), provider=provider)
    check(got, want.numpy(), 4, 1)


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "words"),
    [
        ("add", [(2, 3), (4,)], {}, "broadcast"),
        ("clamp", [(3,)], {"min": 1, "max": 0}, "min <= max"),
        ("clamp", [(3,)], {"min": float("nan")}, "isnan"),
        ("powi", [(3,)], {"exp": 2**31}, "2147483647"),
        ("glu", [(2, 3)], {"kind": "silu"}, "N % 2"),
        ("add_rel_pos", [(1, 1, 5), (1, 1, 2), (1, 1, 2)], {}, "n \\* n"),
    ],
)
def test_bad_call_is_refused(run, op, shapes, attrs, words):
    with pytest.raises(KeywayError, match=words):
        run(op, *map(normal, shapes), provider="cpu", **attrs)
