"""What compiling does with memory, constants and bindings, and how a plan is shown."""

import numpy as np
import pytest
from graphs import BOUND, CONSTANT, DONATED

from host import KeywayError

rng = np.random.default_rng(1)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def test_a_chain_runs_in_one_buffer(g):
    data = normal(1024)
    y = g.leaf(data)
    for _ in range(10):
        y = g.tanh(y)
        data = np.tanh(data)
    program = g.compile(y)
    program.run()
    np.testing.assert_allclose(g.read(y), data, atol=1e-6)
    assert program.plan()["arena_bytes"] == 4096
    assert g.compile(y, literal=True).plan()["arena_bytes"] == 9 * 4096


def test_only_a_donated_leaf_is_overwritten(g):
    kept, given = normal(64), normal(64)
    original, expected = kept.copy(), np.exp(-kept) + np.exp(-given)
    y = g.add(g.exp(g.neg(g.leaf(kept))), g.exp(g.neg(g.leaf(given, flags=DONATED))))
    np.testing.assert_allclose(g.evaluate(y), expected, rtol=1e-6)
    np.testing.assert_array_equal(kept, original)
    assert g.inspect(y).tensor[0].data == given.ctypes.data


def test_constants_are_folded_and_packed_once(g):
    x, w, scale = normal(8, 64), normal(48, 64), normal(48, 1)
    scaled = g.mul(g.leaf(w, flags=CONSTANT), g.leaf(scale, flags=CONSTANT))
    program = g.compile(y := g.linear(g.leaf(x), scaled), provider="cpu")
    (step,) = program.plan()["steps"]
    assert [operand and operand["memory"] for operand in step["inputs"]] == [
        "storage",
        "packed",
        None,
    ]
    program.run()
    np.testing.assert_allclose(g.read(y), x @ (w * scale).T, atol=1e-4)


def test_what_is_written_into_is_not_folded(g):
    total = g.fill(shape=[2], value=0.0)
    g.add(total, g.leaf(np.float32([1, 2])), into=total)
    program = g.compile(y := g.neg(total))
    program.run()
    program.run()
    assert g.read(y).tolist() == [-1, -2]


def test_inputs_and_outputs_are_bound_for_each_run(g):
    x = g.leaf(normal(2, 3), "x", BOUND, borrow=False)
    y = g.mark(g.transpose(g.neg(g.slice(x, axis=1, start=1))), flags=BOUND)
    program = g.compile(y)
    program.bind(y, np.empty((2, 2), np.float32))
    with pytest.raises(KeywayError, match='%0 "x" has no memory'):
        program.run()
    for _ in range(2):
        data, out = normal(2, 3), np.empty((2, 2), np.float32)
        program.bind(x, data)
        program.bind(y, out)
        program.run()
        np.testing.assert_array_equal(out, -data[:, 1:])
    with pytest.raises(KeywayError, match="cannot be bound"):
        g.compile(g.mark(g.slice(g.neg(x), axis=0, stop=1), flags=BOUND))


def test_a_cache_grows_with_no_recompile(g):
    tokens, width = 9, 16
    q, k, v = (normal(tokens, 1, 1, 1, width) for _ in range(3))
    now = [np.empty((1, 1, 1, width), np.float32) for _ in range(3)]
    position, length = np.array(0), np.int64([0])
    query, *rows = (g.leaf(array) for array in now)
    caches = [g.leaf(np.full((1, 1, 32, width), np.nan, np.float32)) for _ in rows]
    for cache, row in zip(caches, rows, strict=True):
        g.write_slice_offset(cache, row, g.leaf(position), starts=[0] * 4, axis=2)
    program = g.compile(y := g.flash_attn(query, *caches, g.leaf(length)))
    for t in range(tokens):
        now[0][:], now[1][:], now[2][:], position[...], length[:] = q[t], k[t], v[t], t, t + 1
        program.run()
        weights = np.exp(k[: t + 1].reshape(-1, width) @ q[t].ravel() / 4)
        expected = weights / weights.sum() @ v[: t + 1].reshape(-1, width)
        np.testing.assert_allclose(g.read(y).ravel(), expected, atol=1e-5)


def test_views_and_empty_nodes_cost_nothing(g):
    x = g.leaf(normal(3, 4))
    assert g.compile(g.exp(g.slice(g.transpose(x), axis=0, stop=0))).ops() == []


def test_a_failing_kernel_names_its_node(g):
    y = g.mark(g.index_select(g.leaf(normal(3)), g.leaf(np.int64([3])), axis=0), "picked")
    with pytest.raises(KeywayError, match='%2 "picked": cpu:index_select'):
        g.evaluate(y)


def test_a_plan_is_shown_as_text_and_for_graphviz(g):
    x = g.leaf(normal(2, 3), 'a"]; b\\')
    program = g.compile(g.neg(g.roll(x, shift=1, axis=0)))
    assert program.describe().splitlines()[1:] == [
        '%1 f32[2,3] @arena+0 = roll(%0 "a\\"]; b\\\\" f32[2,3] @storage, shift=1, axis=0)'
        "  by cpu:roll",
        "%2 f32[2,3] @storage = neg(%1 f32[2,3] @arena+0)  by cpu:neg",
    ]
    dot = program.describe("dot")
    assert "t0 -> s0" in dot and "s0 -> s1" in dot
    assert r'label="%0 \"a\\\"]; b\\\\\" f32[2,3] @storage"' in dot
    with pytest.raises(KeywayError, match="text, dot and json"):
        program.describe("svg")


def softmax_by_hand(g, x):
    powers = g.exp(g.sub(x, g.reduce_max(x, axes=[-1], keepdims=True)))
    return powers, g.div(powers, g.reduce_sum(powers, axes=[-1], keepdims=True))


def test_a_later_compile_never_moves_an_earlier_programs_output(g):
    x = g.leaf(np.float32([1, 2, 3]), flags=DONATED)
    y = g.sqr(x)
    program = g.compile(y)
    with pytest.raises(KeywayError, match="an earlier program leaves %1 in a donated leaf"):
        g.compile(y, g.add(y, x))
    program.run()
    assert g.read(y).tolist() == [1, 4, 9]
    g.allocate(y)
    g.compile(g.neg(y)).run()
    assert g.read(y).tolist() == [1, 16, 81]


def test_fusion_keeps_a_stored_copy_but_not_a_former_output(g):
    data = normal(2, 5)
    copy = g.contiguize(g.leaf(data))
    g.allocate(copy)
    powers, y = softmax_by_hand(g, copy)
    g.compile(powers)
    program = g.compile(y)
    program.run()
    assert program.ops() == ["contiguize", "softmax"]
    np.testing.assert_array_equal(g.read(copy), data)


def test_a_bound_view_does_not_take_memory_that_can_be_read(g):
    y = g.sqr(g.leaf(normal(4)))
    view = g.mark(g.reshape(y, shape=[2, 2]), flags=BOUND)
    with pytest.raises(KeywayError, match="cannot be bound"):
        g.compile(y, view)
    g.allocate(y)
    with pytest.raises(KeywayError, match="cannot be bound"):
        g.compile(view)
