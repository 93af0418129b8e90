"""The hyper-connection ops, against NumPy."""

import numpy as np
import pytest
from sequences import NARROW, check, drawer, wide


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(("eps", "iters"), [(0.05, 1), (1e-6, 20)])
def test_hc_comb(run, provider, dtype, eps, iters):
    draw = drawer(dtype)
    inputs = draw(21, 24, low=-3, high=3), draw(3, low=0.5, high=2), draw(24)
    mixes, scale, base = wide(*inputs)
    c = np.exp((mixes * scale[2] + base)[:, 8:].reshape(-1, 4, 4))
    c = c / c.sum(2, keepdims=True) + eps
    for axis in [1] + [2, 1] * (iters - 1):
        c /= c.sum(axis, keepdims=True) + eps
    check(run("hc_comb", *inputs, provider=provider, eps=eps, iters=iters), c, dtype, epsilons=8)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(("streams", "size"), [(4, 530), (3, 5), (0, 7)])
def test_hc_pre_and_hc_post(run, provider, dtype, streams, size):
    draw = drawer(dtype)
    inputs = draw(3, size), draw(3, streams, size), draw(3, streams), draw(3, streams, streams)
    x, res, w, c = wide(*inputs)
    check(run("hc_pre", *inputs[1:3], provider=provider), np.einsum("tnd,tn->td", res, w), dtype, 4)
    want = np.einsum("tn,td->tnd", w, x) + np.einsum("tsn,tsd->tnd", c, res)
    check(run("hc_post", *inputs, provider=provider), want, dtype, 4)
