"""keyway.Graph and its programs."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import keyway
import numpy as np
import pytest
import torch

X, W = np.random.default_rng(8).standard_normal((2, 4, 4), np.float32)


def layer(weights):
    g = keyway.Graph()
    x = g.input("f32", (4, 4), name="x")
    return g.compile([x], [g.apply("relu", g.apply("matmul", x, g.constant(weights)))])


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_a_program_outlives_its_graph_its_constants_and_its_host(kind, configure):
    program = layer(kind(W))
    configure()
    gc.collect()
    (y,) = program.run([kind(X)])
    out = kind(X)
    assert type(y) is type(out)
    assert program.run([kind(-X)], [out])[0] is out
    np.testing.assert_allclose(y - out, X @ W, atol=1e-6)
    assert "matmul" in json.dumps(json.loads(program.describe("json")))


def test_threads_take_turns():
    program = layer(W)

    def work(scale):
        results = [program.run([scale * X])[0] for _ in range(200)]
        return np.allclose(results, np.maximum(scale * X @ W, 0), atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [1, -2, 3, -4]))


def test_any_value_may_be_an_output():
    g = keyway.Graph()
    x = g.input_like(X.T)
    y = g.apply("neg", x)
    turned, backwards = g.apply("transpose", y), g.apply("slice", y, axis=0, step=-1)
    assert (turned.op, turned.strides, turned.contiguous) == ("permute", (1, 4), False)
    results = g.compile([x], [x, backwards, turned, y, y]).run([torch.tensor(X).T])
    np.testing.assert_array_equal(results, [X.T, -X.T[::-1], -X, -X.T, -X.T])


def test_a_leaf_is_state_between_runs():
    g, total = keyway.Graph(), np.zeros_like(X)
    x, state = g.input_like(X), g.leaf(total)
    g.apply("add", state, x, out=state)
    program = g.compile([x], [])
    for _ in range(2):
        program.run([X])
    np.testing.assert_array_equal(total, 2 * X)


def test_read_only_arrays_are_never_written():
    frozen = np.broadcast_to(X, X.shape)
    g = keyway.Graph()
    x = g.input_like(X)
    g.apply("neg", x, out=x)
    with pytest.raises(ValueError, match="read-only"):
        g.compile([x], []).run([frozen])
    g.apply("neg", x, out=g.leaf(frozen))
    with pytest.raises(ValueError, match="read-only"):
        g.compile([x], [])


def test_backward():
    g = keyway.Graph()
    x, w, unused, seed = (g.input_like(X) for _ in range(4))
    gradients = g.backward([g.apply("matmul", x, w)], [seed], wrt=[w, unused])
    dw, zeros = g.compile([x, w, seed], gradients).run([X, W, W])
    np.testing.assert_allclose(dw, X.T @ W, atol=1e-6)
    assert not zeros.any()


def test_supports_follows_the_policy():
    g = keyway.Graph()
    y = g.apply("relu", g.input_like(X))
    assert g.supports(y)
    with keyway.policy(require="absent"):
        assert not g.supports(y)
    with pytest.raises(keyway.Error):
        keyway.Graph().supports(y)


@pytest.mark.parametrize(
    ("inputs", "outputs", "kind", "message"),
    [
        ([], None, TypeError, "has 1 inputs, not 0"),
        ([None], None, ValueError, "input x is None"),
        ([X.T], None, ValueError, r"strides \(1, 4\) .* compiled for f32\[4, 4\] with strides"),
        ([X[:2]], None, ValueError, r"is f32\[2, 4\]"),
        ([X.astype("f8")], None, ValueError, "is f64"),
        ([X], [X], ValueError, "output 0 overlaps"),
    ],
)
def test_a_run_checks_its_arrays(inputs, outputs, kind, message):
    with pytest.raises(kind, match=message):
        layer(W).run(inputs, outputs)


def test_a_leaf_whose_storage_has_moved_is_refused():
    tensor, g = torch.ones(1000), keyway.Graph()
    program = g.compile([], [g.apply("relu", g.leaf(tensor))])
    tensor.share_memory_()
    with pytest.raises(ValueError, match="has moved"):
        program.run()
