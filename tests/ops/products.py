"""What the tests of products and convolutions share."""

import ml_dtypes
import numpy as np

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def draw(shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_product(got, oracle, *inputs):
    """Allows the final rounding, and a few epsilons of the sum of the terms' magnitudes."""
    wide = [None if x is None else x.astype(np.float64) for x in inputs]
    want = np.asarray(oracle(*wide))
    scale = np.asarray(oracle(*(None if x is None else np.abs(x) for x in wide)))
    assert (got.shape, got.dtype) == (want.shape, inputs[0].dtype)
    info = ml_dtypes.finfo(got.dtype)
    rounding = float(info.eps) / 2 * np.abs(want) + float(info.smallest_subnormal)
    summing = 8 * np.finfo(np.float64 if got.dtype == np.float64 else np.float32).eps * scale
    np.testing.assert_array_less(np.abs(got.astype(np.float64) - want), rounding + summing)
