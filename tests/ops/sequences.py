"""What the tests of the attention, rope and recurrent ops share."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

NARROW = [np.float32, np.float16, ml_dtypes.bfloat16]
FLOATS = [np.float64, *NARROW]


def drawer(dtype: Any, seed: int = 0) -> Callable[..., np.ndarray]:
    """Gives draw(*shape, low=-1, high=1), which makes uniform arrays of this dtype."""
    rng = np.random.default_rng(seed)
    return lambda *shape, low=-1.0, high=1.0: rng.uniform(low, high, shape).astype(dtype)


def wide(*arrays: np.ndarray) -> list[np.ndarray]:
    return [array.astype(np.float64) for array in arrays]


def check(got: np.ndarray, want: np.ndarray, dtype: Any, epsilons: float = 16) -> None:
    """Allows the rounding to dtype, and `epsilons` of the arithmetic on the largest result or 1."""
    assert (got.dtype, got.shape) == (dtype, want.shape)
    arithmetic = np.finfo(np.float64 if dtype == np.float64 else np.float32).eps
    scale = np.max(np.abs(want), where=np.isfinite(want), initial=1)
    np.testing.assert_allclose(
        got.astype(np.float64),
        want,
        rtol=float(ml_dtypes.finfo(dtype).eps) / 2,
        atol=epsilons * arithmetic * scale,
    )


def check_snapshots(
    run: Callable[..., Any],
    op: str,
    inputs: list[np.ndarray],
    y: np.ndarray,
    states: list[np.ndarray],
    provider: str,
) -> None:
    """Expects the last three of the states after the initial one, and spare slots left alone."""
    dtype, marker = inputs[0].dtype, np.full(states[0].shape, 7.0)
    out = np.empty(y.shape, dtype), np.stack([marker] * 3).astype(dtype)
    run(op, *inputs, provider=provider, out=out, snapshots=3)
    check(out[0], y, dtype)
    check(out[1], np.stack((states[:0:-1] + [marker] * 3)[:3]), dtype)


def softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, x)
