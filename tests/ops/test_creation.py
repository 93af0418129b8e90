"""The ops that make a tensor from a few numbers, against NumPy."""

import numpy as np
import pytest
from arrays import BF16, assert_rounded, assert_same_bits

from host import KeywayError


@pytest.mark.parametrize(
    ("to", "value", "want"),
    [
        ("f32", -0.0, np.float32(-0.0)),
        ("f64", 0.1, np.float64(0.1)),
        ("f16", 3, np.float16(3)),
        ("bf16", -np.inf, BF16(-np.inf)),
        ("i64", 2**63 - 1, np.int64(2**63 - 1)),
        ("i64", 2**53 + 1, np.int64(2**53 + 1)),
        ("i16", -2.9, np.int16(-2)),
        ("i8", np.inf, np.int8(127)),
        ("u8", 200, np.uint8(200)),
        ("bool", 256, np.True_),
    ],
)
def test_fill(run, provider, to, value, want):
    for shape in [[], [0, 2], [3], [5, 13], [3, 50001]]:
        got = run("fill", provider=provider, shape=shape, value=value, to=to)
        assert_same_bits(got, np.full(shape, want))


def test_fill_makes_f32_by_default(run, provider):
    assert_same_bits(run("fill", provider=provider, shape=[2], value=1), np.ones(2, np.float32))


@pytest.mark.parametrize(
    ("start", "stop", "step"), [(0, 5, 1), (1, 2, 0.3), (10, -3, -2), (3, 1, 1), (-1, 7e3, 0.1)]
)
def test_arange(run, provider, start, stop, step):
    got = run("arange", provider=provider, start=start, stop=stop, step=step)
    assert_rounded(got, np.arange(start, stop, step, dtype=np.float64), np.float32, epsilons=0.01)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
@pytest.mark.parametrize("dim", [0, 1, 7, 320, 1031])
def test_timestep_embedding(run, provider, dtype, dim):
    t = np.array([0, 1, -3.5, 999], dtype)
    n = dim // 2
    angles = t.astype(np.float64)[:, None] * 500.0 ** (-np.arange(n) / max(n, 1))
    want = np.hstack([np.cos(angles), np.sin(angles), np.zeros((4, dim % 2))])
    got = run("timestep_embedding", t, provider=provider, dim=dim, max_period=500)
    assert_rounded(got, want, dtype, epsilons=4)


@pytest.mark.parametrize(
    ("op", "attrs", "named"),
    [
        ("fill", {"shape": [-1], "value": 0}, "shape"),
        ("arange", {"stop": 1, "step": 0}, "step"),
        ("arange", {"stop": np.inf}, "isfinite"),
    ],
)
def test_refusals(run, op, attrs, named):
    with pytest.raises(KeywayError, match=named):
        run(op, provider="cpu", **attrs)
