"""argsort and top_k, against PyTorch's stable sort."""

import numpy as np
import pytest
import torch
from rowwise import narrow_floats, normal, wide

from host import KeywayError

lengths = pytest.mark.parametrize("n", [0, 1, 8, 16, 37, 128, 257, 3001])


def rows(n, dtype):
    """Distinct values, ties, special values, one value, and both sorted orders."""
    specials = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40, 1]
    x = normal(n)
    special = np.random.default_rng(0).choice(specials, n)
    return np.stack([x, np.round(x), special, np.ones(n), np.sort(x), -np.sort(x)]).astype(dtype)


def order(x, descending):
    return torch.argsort(torch.tensor(wide(x)), stable=True, descending=descending).numpy()


@narrow_floats
@lengths
@pytest.mark.parametrize("descending", [False, True])
def test_argsort(run, provider, dtype, n, descending):
    x = rows(n, dtype)
    got = run("argsort", x, provider=provider, descending=descending)
    np.testing.assert_array_equal(got, order(x, descending), strict=True)


@narrow_floats
@lengths
def test_top_k(run, provider, dtype, n):
    x = rows(n, dtype)
    for k in {min(k, n) for k in (0, 1, 8, 40, 300, n)}:
        got = run("top_k", x, provider=provider, k=k)
        np.testing.assert_array_equal(got, order(x, True)[:, :k], strict=True)


@pytest.mark.parametrize("k", [-1, 4])
def test_k_out_of_range(run, k):
    with pytest.raises(KeywayError, match="k <= N"):
        run("top_k", normal(3), provider="reference", k=k)
