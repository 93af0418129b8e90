"""Reductions over axes, and cumsum, against NumPy and PyTorch."""

import itertools

import numpy as np
import pytest
import torch
from rowwise import assert_close, assert_is_gradient, floats, normal, pull_back, tensor, wide

from host import KeywayError

LAYOUTS = {
    "dense": lambda x: x,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1],
    "gaps": lambda x: np.repeat(x, 2, axis=2)[:, :, ::2],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
}
ALL_AXES = [list(axes) for n in range(4) for axes in itertools.combinations(range(3), n)]
# Cut into parts along a run, across narrow and wide tiles, and over several runs.
LONG = [((140001,), 0), ((50021, 3), 0), ((70, 2100), 0), ((3, 50021), 1), ((700, 200), 1)]


def exact_sum(x, axis):
    return np.sum(wide(x).astype(np.longdouble), axis=axis).astype(np.float64)


def with_ties(shape, dtype):
    return np.round(normal(shape, scale=2)).astype(dtype)


@floats
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_axes_of_any_layout(run, provider, dtype, layout):
    x = LAYOUTS[layout](normal((5, 9, 35), dtype))
    for axes in ALL_AXES:
        axis, options = tuple(axes), {"provider": provider, "axes": axes}
        for op, oracle in [("reduce_sum", np.sum), ("reduce_mean", np.mean)]:
            scale = oracle(np.abs(wide(x)), axis=axis)
            assert_close(run(op, x, **options), oracle(wide(x), axis=axis), dtype, scale)
        for op, oracle in [("reduce_max", np.max), ("reduce_min", np.min)]:
            got = run(op, x, keepdims=True, **options)
            assert_close(got, oracle(wide(x), axis=axis, keepdims=True), dtype, scale=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "axis"), LONG)
def test_long_sums_do_not_drift(run, provider, dtype, shape, axis):
    x = (0.1 + normal(shape, scale=1e-3)).astype(dtype)
    assert_close(run("reduce_sum", x, provider=provider, axes=[axis]), exact_sum(x, axis), dtype)
    running = np.cumsum(x.astype(np.longdouble), axis=axis).astype(np.float64)
    assert_close(run("cumsum", x, provider=provider, axis=axis), running, dtype, running)


@pytest.mark.parametrize(("shape", "axis"), LONG)
def test_long_extremes_keep_the_first_tie_and_the_first_nan(run, provider, shape, axis):
    x = np.clip(with_ties(shape, np.float32), -7, 7)
    poisoned = x.copy()
    poisoned.reshape(-1)[[x.size // 2, x.size - 2]] = np.nan
    for data in (x, poisoned):
        got = run("reduce_max", data, provider=provider, axes=[axis])
        np.testing.assert_array_equal(got, data.max(axis))
        got = run("argmax", data, provider=provider, axis=axis)
        np.testing.assert_array_equal(got, data.argmax(axis))


@floats
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_positions(run, provider, dtype, layout, op):
    x = with_ties((5, 70, 35), dtype)
    x[1, 66, 30] = x[1, 66, 33] = x[1, 69, 30] = np.nan
    x[2], x[3] = -np.inf, np.inf
    x = LAYOUTS[layout](x)
    for axis in (0, 1, -1):
        got = run(op, x, provider=provider, axis=axis, keepdims=True)
        assert got.dtype == np.int64
        np.testing.assert_array_equal(got, getattr(np, op)(wide(x), axis=axis, keepdims=True))


def test_nothing_to_reduce(run, provider):
    x = np.zeros((3, 0), np.float32)
    assert run("reduce_sum", x, provider=provider, axes=[1]).tolist() == [0, 0, 0]
    assert np.isnan(run("reduce_mean", x, provider=provider, axes=[-1])).tolist() == [True] * 3
    assert run("reduce_max", x, provider=provider, axes=[0]).shape == (0,)
    assert run("reduce_sum", np.array(2.5), provider=provider, axes=[]) == 2.5
    assert run("tile_backward", x, provider=provider, shape=[1, 2]).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("op", "shape", "attrs"),
    [
        ("reduce_sum", (2, 3), {"axes": [1, -1]}),
        ("reduce_sum", (2, 3), {"axes": [2]}),
        ("reduce_min", (2, 0), {"axes": [1]}),
        ("argmax", (2, 0), {"axis": 1}),
        ("argmin", (), {"axis": 0}),
        ("cumsum", (2, 3), {"axis": -3}),
        ("reduce_sum_to", (2, 4), {"shape": [2]}),
        ("reduce_sum_to", (4,), {"shape": [1, 4]}),
        ("reduce_max_to", (2, 0), {"shape": [2, 1]}),
        ("tile_backward", (2, 4), {"shape": [2, 3]}),
        ("tile_backward", (2, 4), {"shape": [2, 0]}),
    ],
)
def test_refused(run, op, shape, attrs):
    with pytest.raises(KeywayError, match=op):
        run(op, np.zeros(shape, np.float32), provider="reference", **attrs)


@floats
@pytest.mark.parametrize("shape", [(), (35,), (70, 1), (3, 1, 35), (1, 70, 1), (3, 70, 35)])
def test_reduce_to(run, provider, dtype, shape):
    x, dy = with_ties((3, 70, 35), dtype), normal(shape, dtype, seed=1)
    t = tensor(x)
    got = run("reduce_sum_to", x, provider=provider, shape=list(shape))
    assert_close(got, t.sum_to_size(shape), dtype, scale=0)

    axes = [i for i, extent in enumerate((1,) * (3 - len(shape)) + shape) if extent == 1]
    peak = torch.amax(t, axes).reshape(shape) if axes else t.clone()
    assert_close(run("reduce_max_to", x, provider=provider, shape=list(shape)), peak, dtype, 0)
    pull_back(peak, dy)
    got = run("reduce_max_to_backward", x, dy, provider=provider)
    assert_close(got, t.grad, dtype, epsilons=1)


def test_maximum_gradient(run, provider):
    def backward(x, dy):
        return run("reduce_max_to_backward", x, dy, provider=provider)

    x = np.array([[1, np.nan, 3], [0, -0.0, -1], [-np.inf] * 3])
    want = [[np.nan] * 3, [3, 3, 0], [2, 2, 2]]
    np.testing.assert_array_equal(backward(x, np.full((3, 1), 6.0)), want)
    np.testing.assert_array_equal(backward(x.T, np.full(3, 6.0)).T, want)

    x = np.zeros(140001, np.float32)
    x[[5, 70000, 140000]] = 1
    np.testing.assert_array_equal(backward(x, np.array(3, np.float32)), x)

    x, dy = normal((3, 4)), normal((1, 4), seed=1)
    assert_is_gradient(backward(x, dy), lambda x: x.max(0), x, dy)


@floats
@pytest.mark.parametrize(("shape", "copies"), [((2, 3, 5), (3, 1, 7)), ((40,), (6, 2))])
def test_tile_backward(run, provider, dtype, shape, copies):
    x = tensor(normal(shape))
    dy = with_ties(x.tile(copies).shape, dtype)
    pull_back(x.tile(copies), dy)
    got = run("tile_backward", dy, provider=provider, shape=list(shape))
    assert_close(got, x.grad, dtype, scale=0)
    assert_is_gradient(got, lambda x: np.tile(x, copies), normal(shape), wide(dy))


@floats
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_cumsum(run, provider, dtype, axis):
    x = normal((3, 37, 301), dtype)
    scale = np.cumsum(np.abs(wide(x)), axis)
    x[1, 5, 7], x[2, 20, 100] = np.inf, np.nan
    got = run("cumsum", x, provider=provider, axis=axis)
    assert_close(got, np.cumsum(wide(x), axis), dtype, scale)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint32, np.int16, np.int8, np.uint8])
def test_count_equal_integers(run, provider, dtype):
    a, b = np.iinfo(dtype).max - np.random.default_rng(0).integers(0, 3, (2, 90001), dtype)
    got = run("count_equal", a, b, provider=provider)
    assert (got.dtype, got.shape, got) == (np.int64, (), np.count_nonzero(a == b))


@floats
def test_count_equal_floats(run, provider, dtype):
    a = np.array([np.nan, 0.0, np.inf, 1, 2], dtype)
    b = np.array([np.nan, -0.0, np.inf, 1, 3], dtype)
    assert run("count_equal", a, b, provider=provider) == 3
    assert run("count_equal", a[:0], b[:0], provider=provider) == 0
