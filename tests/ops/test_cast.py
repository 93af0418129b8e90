"""All 144 casts, against Python's exact integers and fractions."""

import math
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np
import pytest

from host import DTYPES

FLOATS = ("f64", "f32", "f16", "bf16", "f8e4m3")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def rounded(value, name):
    """NumPy and ml_dtypes round some casts twice, so this works from the format's definition."""
    info = ml_dtypes.finfo(DTYPES[name])
    overflow = math.copysign(float(info.max) if name == "f8e4m3" else math.inf, value)
    if value == 0 or math.isnan(value):
        return float(value)
    if math.isinf(value):
        return overflow
    unit = Fraction(2) ** (max(math.frexp(value)[1] - 1, info.minexp) - info.nmant)
    nearest = round(Fraction(value) / unit) * unit
    return overflow if abs(nearest) > float(info.max) else math.copysign(nearest, value)


def converted(value, name):
    if name == "bool":
        return value != 0
    if name in FLOATS:
        return rounded(value, name)
    info = np.iinfo(DTYPES[name])
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(min(max(value, info.min), info.max))
    return (value - info.min) % 2**info.bits + info.min


@cache
def source(name):
    """Limits, random bits, and values on and beside the ties of every narrower float."""
    dtype = DTYPES[name]
    if dtype.itemsize == 1:
        return np.arange(256, dtype=np.uint8).view(dtype)
    ties = [1 + Fraction(odd, 2**digits) for digits in (4, 8, 11, 24, 53) for odd in (1, 3)]
    if name in FLOATS:
        points = [float(tie) * scale for tie in ties for scale in (1, 2**-9)]
        points += [odd * 2.0**power for power in (-10, -25, -134, -150) for odd in (1, 3)]
        points += [2.0**power for power in (7, 8, 15, 31, 32, 63)] + [464, 65520, 0, math.inf]
        middle = np.array(points).astype(dtype).view(f"u{dtype.itemsize}")
        near = np.concatenate([middle - 1, middle, middle + 1]).view(dtype)
    else:
        points = [int(tie * 2**power) for tie in ties for power in (11, 25, 30, 54, 62)]
        points += [0, 2**7, 2**15, 2**31, 2**32, 2**63]
        middle = np.array(points, np.uint64)
        near = np.concatenate([middle - 1, middle, middle + 1]).astype(dtype)
    anything = np.frombuffer(np.random.default_rng(0).bytes(101 * dtype.itemsize), dtype)
    return np.concatenate([near, -near, anything])


def numbers(array, name):
    return (array.astype(np.float64) if name in FLOATS else array).tolist()


@cache
def expected(start, end):
    return [converted(value, end) for value in numbers(source(start), start)]


@pytest.mark.parametrize("start", DTYPES)
def test_cast(run, provider, start):
    x = source(start)
    for end, dtype in DTYPES.items():
        y = run("cast", x, provider=provider, to=end)
        assert y.dtype == dtype
        if end == start:
            assert y.tobytes() == x.tobytes()
            continue
        if end == "bool":
            assert y.view(np.uint8).max() == 1
        # As text, NaN equals NaN and the zeros differ.
        for value, got, want in zip(x, numbers(y, end), expected(start, end), strict=True):
            assert repr(got) == repr(want), f"{start} {value!r} to {end}"


def test_cast_of_a_transposed_view(run, provider):
    x = np.arange(70 * 90, dtype=np.int16).reshape(70, 90).T[::-1]
    np.testing.assert_array_equal(run("cast", x, provider=provider, to="f64"), x)
