"""Softmax, its relatives and their gradients, against PyTorch and NumPy."""

import ml_dtypes
import numpy as np
import pytest
import torch
from rowwise import (
    ROW_SHAPES,
    assert_close,
    assert_is_gradient,
    floats,
    narrow_floats,
    normal,
    tensor,
    wide,
)

from host import KeywayError

both = pytest.mark.parametrize("op", ["softmax", "log_softmax"])


@both
@floats
def test_rows(run, provider, op, dtype):
    for shape in ROW_SHAPES:
        x = normal(shape, dtype, scale=4)[::-1]
        assert_close(run(op, x, provider=provider), getattr(torch, op)(tensor(x), -1), dtype)


@both
@pytest.mark.parametrize("n", [5, 100, 9001])
def test_special_rows(run, provider, op, n):
    x = normal((7, n), np.float32)
    x[0] = -np.inf
    x[1, :-2] = -np.inf
    x[2, 1], x[3, -1] = np.nan, np.inf
    x[4] += 1e6
    x[5] = np.finfo(np.float32).min
    x[6, :-1], x[6, 0] = -np.inf, np.nan
    assert_close(run(op, x, provider=provider), getattr(torch, op)(tensor(x), -1), np.float32)


def test_row_of_halves_too_long_to_keep(run):
    x = normal((1, 140001), ml_dtypes.bfloat16)
    assert_close(run("softmax", x, provider="cpu"), tensor(x).softmax(-1), ml_dtypes.bfloat16)


@both
@floats
def test_backward(run, provider, op, dtype):
    for shape in ROW_SHAPES:
        y = getattr(torch, op)(tensor(normal(shape)), -1).detach().numpy().astype(dtype)
        dy = normal(shape, dtype, seed=1)
        oracle = getattr(torch.ops.aten, f"_{op}_backward_data")
        want = oracle(tensor(dy), tensor(y), -1, torch.float64)
        assert_close(run(f"{op}_backward", y, dy, provider=provider), want, dtype)


@both
def test_backward_is_the_gradient(run, provider, op):
    def forward(x):
        return run(op, x, provider=provider)

    x, dy = normal((2, 5)), normal((2, 5), seed=1)
    assert_is_gradient(run(f"{op}_backward", forward(x), dy, provider=provider), forward, x, dy)


def masked_softmax(x, mask, sinks, scale, max_bias):
    heads = x.shape[1]
    p = 2 ** int(np.log2(heads))
    steps = np.concatenate([np.arange(1, p + 1), np.arange(1, 2 * p, 2) / 2])[:heads]
    z = scale * wide(x)
    if mask is not None:
        mask = wide(mask).reshape((1,) * (4 - mask.ndim) + mask.shape)
        mask = np.tile(mask, np.floor_divide(x.shape, mask.shape))
        z += 2 ** (-max_bias * steps / p)[:, None, None] * mask
    e = np.exp(z)
    total = e.sum(-1, keepdims=True) + (0 if sinks is None else np.exp(wide(sinks))[:, None, None])
    return e / np.where(total == 0, 1, total)


@narrow_floats
@pytest.mark.parametrize("repeats", [None, (), (3,), (2, 6), (4, 1)])
@pytest.mark.parametrize("with_sinks", [False, True])
def test_masked_softmax(run, provider, dtype, repeats, with_sinks):
    x, mask = normal((4, 6, 3, 37), dtype), None
    sinks = normal(6, dtype, seed=2) if with_sinks else None
    if repeats is not None:
        mask = normal((*repeats, 3, 37), dtype, seed=1)
        mask[..., 0, :] = mask[..., 1, 20:] = -np.inf
    x[1, 1, 0, 4] = np.nan
    for scale, max_bias in [(1.0, 0.0), (0.3, 8.0)]:
        got = run(
            "masked_softmax", x, mask, sinks, provider=provider, scale=scale, max_bias=max_bias
        )
        assert_close(got, masked_softmax(x, mask, sinks, scale, max_bias), dtype)


@pytest.mark.parametrize("mask", [(3, 3, 5), (0, 3, 5), (3, 4), (1, 1, 1, 3, 5)])
def test_mask_that_does_not_repeat(run, mask):
    with pytest.raises(KeywayError, match="mask"):
        run("masked_softmax", normal((2, 4, 3, 5)), normal(mask), provider="reference")


@pytest.mark.parametrize("length", [2, 100])
def test_softmax_keeps_subnormal_results(run, provider, length):
    x = np.full(length, -95, np.float32)
    x[0] = 0
    y = run("softmax", x, provider=provider)
    np.testing.assert_allclose(y[1:].astype(np.float64), np.exp(-95.0), rtol=1e-3)
