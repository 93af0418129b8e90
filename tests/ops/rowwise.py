"""What the tests of reductions, norms and losses share."""

import ml_dtypes
import numpy as np
import pytest
import torch

NARROW = [np.float32, np.float16, ml_dtypes.bfloat16]
floats = pytest.mark.parametrize("dtype", [np.float64, *NARROW], ids=lambda t: t.__name__)
narrow_floats = pytest.mark.parametrize("dtype", NARROW, ids=lambda t: t.__name__)

# Tails, whole vectors, several batches of rows, one row a batch, and rows taken in pieces.
ROW_SHAPES = [(1,), (3, 2, 7), (37, 16), (19, 67), (3, 1100), (2, 9001)]


def normal(shape, dtype=np.float64, seed=0, scale=1.0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


def wide(x):
    return np.asarray(x).astype(np.float64)


def tensor(x):
    return None if x is None else torch.tensor(wide(x), requires_grad=True)


def assert_close(got, want, dtype, scale=None, epsilons=16):
    """Allows one rounding to dtype, and `epsilons` of the type computed in, relative to `scale`."""
    want = np.asarray(want.detach() if isinstance(want, torch.Tensor) else want)
    assert got.dtype == dtype and got.shape == want.shape
    finite = np.isfinite(want)
    np.testing.assert_array_equal(wide(got)[~finite], want[~finite])
    size = np.abs(np.where(finite, want, 0))
    scale = size.max(initial=0) if scale is None else scale
    info = ml_dtypes.finfo(dtype)
    epsilon = float(np.finfo(np.float64 if dtype == np.float64 else np.float32).eps)
    bound = size * float(info.eps) / 2 + float(info.smallest_subnormal) + epsilons * epsilon * scale
    error = np.abs(np.where(finite, wide(got), 0) - np.where(finite, want, 0))
    assert np.all(error <= bound), f"the error is {np.max(error / bound):.3g} times its bound"


def assert_is_gradient(gradient, forward, x, dy):
    """Checks `gradient` against central differences of sum(forward(x) * dy), in f64."""
    h = 1e-6
    want = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        step = np.zeros_like(x)
        step[index] = h
        want[index] = np.sum((forward(x + step) - forward(x - step)) * dy) / (2 * h)
    np.testing.assert_allclose(wide(gradient), want, rtol=0, atol=1e-7)


def pull_back(y, dy):
    """y.backward(dy), without the import of SymPy that passing a gradient costs."""
    (y * torch.tensor(wide(dy))).sum().backward()
