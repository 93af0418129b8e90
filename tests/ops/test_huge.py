"""Tensors of more than 2^31 elements. These need 9 GB, and run only with KEYWAY_TEST_HUGE=1."""

import os

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(
    os.environ.get("KEYWAY_TEST_HUGE") != "1", reason="set KEYWAY_TEST_HUGE=1 to run"
)

# The width is prime, so an offset that wraps at a power of two lands on another value.
ROWS, WIDTH = 32832, 65521
assert ROWS * WIDTH > 2**31


def value_at(position):
    """Small integers, whose sums are exact in f32. Rows past 2^31 elements are like no others."""
    row, column = np.divmod(position, WIDTH)
    return (column * column % 5 - 2 + (column == row) * (row // 32)).astype(np.float16)


@pytest.fixture(scope="module")
def x():
    x = np.empty((ROWS, WIDTH), np.float16)
    x.view(np.uint16)[:] = value_at(np.arange(WIDTH)).view(np.uint16)
    diagonal = np.arange(ROWS) * (WIDTH + 1)
    x.ravel()[diagonal] = value_at(diagonal)
    return x


def test_elementwise(run, x):
    y = run("neg", x, provider="cpu")
    for row in range(0, ROWS, 100):
        rows = slice(row, row + 100)
        assert np.array_equal(y[rows].view(np.uint16), x[rows].view(np.uint16) ^ 0x8000), row


def test_reduction(run, x):
    plain = value_at(np.arange(WIDTH)).astype(np.float64).sum()
    want = (plain + np.arange(ROWS) // 32).astype(np.float16)
    np.testing.assert_array_equal(run("reduce_sum", x, provider="cpu", axes=[1]), want)


def test_reduction_of_one_axis_that_long(run, x):
    diagonal = np.arange(ROWS) * (WIDTH + 1)
    want = diagonal[value_at(diagonal).argmax()]
    assert want > 2**31
    assert run("argmax", x.ravel(), provider="cpu", axis=0) == want


def test_gather(run, x):
    index = np.concatenate(
        [
            np.arange(ROWS) * (WIDTH + 1),
            np.arange(2**31 - 500, 2**31 + 500),
            np.random.default_rng(0).integers(0, x.size, 100000),
            [x.size - 1],
        ]
    )
    for dtype in (np.int64, np.uint32):
        got = run("gather", x.ravel(), index.astype(dtype), provider="cpu", axis=0)
        np.testing.assert_array_equal(got, value_at(index))
