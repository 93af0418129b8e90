"""Cross-entropy and its gradients, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as nn
from rowwise import (
    ROW_SHAPES,
    assert_close,
    assert_is_gradient,
    floats,
    narrow_floats,
    normal,
    pull_back,
    tensor,
)

from host import KeywayError

FORWARD, BACKWARD = "softmax_cross_entropy", "softmax_cross_entropy_backward"
reductions = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])


def check(run, provider, logits, targets, **attrs):
    t = tensor(logits)
    flat = torch.tensor(targets.astype(np.int64)).reshape(-1)
    want = nn.cross_entropy(t.reshape(-1, t.shape[-1]), flat, **attrs)
    want = want.reshape(targets.shape if attrs["reduction"] == "none" else ())
    loss_dtype = np.float64 if logits.dtype == np.float64 else np.float32
    assert_close(run(FORWARD, logits, targets, provider=provider, **attrs), want, loss_dtype)
    dloss = normal(tuple(want.shape), loss_dtype, seed=2)
    pull_back(want, dloss)
    got = run(BACKWARD, logits, targets, dloss, provider=provider, **attrs)
    assert_close(got, t.grad, logits.dtype)


@floats
@reductions
def test_cross_entropy(run, provider, dtype, reduction):
    for shape in ROW_SHAPES:
        targets = np.random.default_rng(1).integers(0, shape[-1], shape[:-1])
        targets.reshape(-1)[1::3] = -100
        check(run, provider, normal(shape, dtype, scale=3), targets, reduction=reduction)


@reductions
@pytest.mark.parametrize("index", [np.int64, np.int32, np.uint32])
@pytest.mark.parametrize("targets", [[0, 2, 4, 2], [2, 2, 2, 2]])
def test_ignoring_a_real_class(run, provider, reduction, index, targets):
    logits = normal((4, 5), np.float32)
    check(run, provider, logits, np.array(targets, index), reduction=reduction, ignore_index=2)


def test_masked_and_offset_logits(run, provider):
    logits = normal((3, 9001), np.float32)
    logits[0, :8500] = -np.inf
    logits[1] += 1e6
    logits[2, 7] = -np.inf
    check(run, provider, logits, np.array([9000, 3, 7]), reduction="none")


def test_ignored_row_may_hold_anything(run, provider):
    logits, targets = np.array([[np.nan, np.inf], [0, 0]]), np.array([-100, 1])
    assert run(FORWARD, logits, targets, provider=provider) == pytest.approx(np.log(2))
    got = run(BACKWARD, logits, targets, np.array(1.0), provider=provider)
    assert got.tolist() == [[0, 0], [0.5, -0.5]]


def test_no_rows(run, provider):
    logits, targets = np.zeros((0, 5), np.float32), np.zeros(0, np.int64)
    assert np.isnan(run(FORWARD, logits, targets, provider=provider))
    assert run(FORWARD, logits, targets, provider=provider, reduction="sum") == 0


@pytest.mark.parametrize("target", [-1, 5, 2**40])
def test_target_out_of_range(run, provider, target):
    logits, targets = normal((2, 5)), np.array([0, target])
    with pytest.raises(KeywayError, match=f"target {target} of row 1"):
        run(FORWARD, logits, targets, provider=provider)
    with pytest.raises(KeywayError, match=f"target {target} of row 1"):
        run(BACKWARD, logits, targets, np.array(1.0), provider=provider)


@reductions
def test_backward_is_the_gradient(run, provider, reduction):
    options = {"provider": provider, "reduction": reduction}
    logits, targets = normal((3, 4)), np.array([3, -100, 0])
    dloss = normal(3 if reduction == "none" else (), seed=1)
    gradient = run(BACKWARD, logits, targets, dloss, **options)
    assert_is_gradient(gradient, lambda x: run(FORWARD, x, targets, **options), logits, dloss)


@narrow_floats
def test_soft_cross_entropy(run, provider, dtype):
    for shape in ROW_SHAPES:
        logits, dloss = normal(shape, dtype, scale=3), np.array(1.5, np.float32)
        p = np.random.default_rng(1).dirichlet(np.ones(shape[-1]), shape[:-1]).astype(dtype)
        x, q = tensor(logits).reshape(-1, shape[-1]), tensor(p).reshape(-1, shape[-1])
        got = run("soft_cross_entropy", logits, p, provider=provider)
        assert_close(got, nn.cross_entropy(x, q), np.float32)
        got = run("soft_cross_entropy_backward", logits, p, dloss, provider=provider)
        assert_close(got, ((x.softmax(-1) - q) * 1.5 / len(x)).reshape(shape), dtype)


def test_soft_backward_is_the_gradient(run):
    logits, p = normal((3, 4)), np.random.default_rng(1).dirichlet(np.ones(4), 3)
    dloss = np.array(1.5)
    gradient = run("soft_cross_entropy_backward", logits, p, dloss, provider="reference")
    assert_is_gradient(
        gradient, lambda x: run("soft_cross_entropy", x, p, provider="reference"), logits, dloss
    )
