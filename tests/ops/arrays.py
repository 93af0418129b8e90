"""Inputs and comparisons for the tests of ops that move data."""

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
FLOATS = [np.float32, np.float64, np.float16, BF16]
INDICES = [np.int64, np.int32, np.uint32]
# One dtype of each element size.
SIZES = [np.uint8, BF16, np.float32, np.int64]
SCALARS = [*FLOATS, *INDICES, ml_dtypes.float8_e4m3fn, np.int8, np.int16, np.uint8, np.bool_]


def noise(shape, dtype=np.float32, seed=0):
    """Random bits, so that floats include NaNs with payloads."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    bits = np.random.default_rng(seed).integers(0, 2 if dtype is np.bool_ else 256, size, np.uint8)
    return bits.view(dtype).reshape(shape)


def normal(shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def layouts(x):
    """x's values as they are, transposed in memory, running backwards, and with gaps."""
    yield x
    if x.ndim > 0:
        yield x.copy(order="F")
        yield np.flip(np.flip(x).copy())
        yield np.repeat(x, 2, axis=-1)[..., ::2]


def assert_same_bits(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    bits = f"u{want.dtype.itemsize}"
    np.testing.assert_array_equal(got.view(bits), want.view(bits))


def assert_rounded(got, want, dtype, epsilons=16):
    """`got` is the f64 result `want`, rounded to `dtype` after arithmetic in f32 or wider."""
    assert (got.shape, got.dtype) == (want.shape, dtype)
    epsilon = np.finfo(np.float64 if dtype is np.float64 else np.float32).eps
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    rounding = float(ml_dtypes.finfo(dtype).eps) / 2
    np.testing.assert_allclose(
        got.astype(np.float64), want, rtol=rounding, atol=epsilons * epsilon * scale
    )


def finite_difference(forward, x, dy, step=1e-6):
    """The gradient of sum(forward(x) * dy), by central differences."""
    gradient = np.zeros_like(x)
    for i in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[i] = step
        gradient[i] = np.sum((forward(x + nudge) - forward(x - nudge)) * dy) / (2 * step)
    return gradient
