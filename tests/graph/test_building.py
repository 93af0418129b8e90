"""What a graph shows of itself, and what it refuses."""

import numpy as np
import pytest
from graphs import CONSTANT, PARAMETER, Graph

from host import Blocks, KeywayError


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_a_tensor_shows_where_it_came_from(g):
    x, bias = g.leaf(floats(4, 6), "x"), g.leaf(floats(3))
    window = g.slice(g.slice(x, axis=0, start=1), axis=1, step=2)
    y = g.mark(g.rms_norm(window, None, bias, eps=0.25), "y")

    view = g.inspect(window)
    assert (view.op, view.base, view.offset) == (b"slice", x, 24)
    assert view.tensor[0].strides[:2] == [24, 8]
    info = g.inspect(y)
    assert (info.op, info.name, info.base) == (b"rms_norm", b"y", y)
    assert info.sources[: info.source_count] == [window, 0, bias]
    assert (info.attr_count, info.attrs[0][0].name, info.attrs[0][0].real) == (1, b"eps", 0.25)
    assert g.shape(y) == (3, 3) and info.tensor[0].data is None
    assert g.inspect(x).op is None
    assert (g.find("x"), g.find("y")) == (x, y)


def test_nodes_are_listed_depth_first_by_slot(g):
    x, w = g.leaf(floats(2)), g.leaf(floats(2), flags=PARAMETER)
    right, unused, left = g.neg(w), g.exp(x), g.relu(x)
    y = g.add(g.mul(left, left), right)
    product = g.inspect(y).sources[0]
    assert g.listed("nodes", y) == [left, product, w, right, y]
    assert g.listed("leaves", y) == [x]
    assert g.listed("tensors") == [x, w, right, unused, left, product, y]


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("sofmax", {}, 'did you mean "softmax"'),
        ("softmax", {"axis": 0}, 'no attribute "axis"'),
        ("add", {}, "the input b is missing"),
        ("reshape", {"shape": [5, -1]}, "cannot hold the 24 elements"),
        ("reshape", {"shape": [-1, -1]}, "negative dim"),
        ("reshape", {"shape": [1 << 62, 1 << 62]}, "overflows"),
        ("permute", {"axes": [0, 0]}, "each axis"),
        ("slice", {"axis": 2}, "must name an axis"),
        ("slice", {"axis": 0, "step": 0}, "must not be 0"),
        ("slice", {"axis": 0, "end": 1}, 'no attribute "end"'),
        ("broadcast", {"shape": [4, 12]}, "does not broadcast"),
        ("broadcast", {"shape": [1 << 30, 4, 6]}, "limit of 1073741824"),
        ("view", {"shape": [25], "strides": [4]}, "outside the 96 bytes"),
        ("view", {"shape": [2], "strides": [92], "offset": 4}, "outside"),
        ("view", {"shape": [2], "strides": [-4]}, "outside"),
        ("view", {"shape": [1], "strides": [4], "offset": (1 << 63) - 4}, "outside"),
        ("view", {"shape": [1], "strides": [4], "offset": -(1 << 63)}, "outside"),
        ("view", {"shape": [3], "strides": [1 << 62]}, "overflow"),
        ("view", {"shape": [2], "strides": [2]}, "multiples of 4"),
    ],
)
def test_a_bad_node_is_refused_and_leaves_no_trace(g, op, attrs, message):
    x = g.leaf(floats(4, 6))
    with pytest.raises(KeywayError, match=message):
        g.apply(op, x, **attrs)
    assert g.listed("tensors") == [x]


def test_a_value_belongs_to_its_graph_and_its_copies(g, host):
    x, other = g.leaf(floats(2)), Graph(host)
    other.leaf(floats(2))
    with pytest.raises(KeywayError, match="not a tensor of this graph"):
        other.relu(x)
    with pytest.raises(KeywayError, match="not a tensor of this graph"):
        g.relu(x + 1)
    copy = g.copy()
    later, _ = g.neg(x), copy.sqr(x)
    assert copy.shape(x) == (2,)
    with pytest.raises(KeywayError, match="not a tensor of this graph"):
        copy.shape(later)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"tensors": 3}, "limit of 3 tensors"),
        ({"nodes": 2}, "limit of 2 nodes"),
        ({"elements": 20}, "32 elements, which is over the limit of 20"),
        ({"bytes": 100}, "128 bytes, which is over the limit of 100"),
    ],
)
def test_limits(host, limits, message):
    g = Graph(host, **limits)
    x = g.leaf(floats(4))
    for _ in range(2):
        x = g.concat(x, x, axis=0)
    with pytest.raises(KeywayError, match=message):
        g.concat(x, x, axis=0)


def test_no_walk_recurses(host):
    depth = 40_000
    g = Graph(host, tensors=depth + 1, nodes=depth)
    y = g.leaf(np.zeros(1, np.float32))
    for _ in range(depth // 2):
        y = g.slice(g.affine(y, add=1.0), axis=0)
    assert g.evaluate(y) == depth // 2


def test_a_source_can_be_replaced_but_not_into_a_cycle(g):
    x, other = g.leaf(floats(3)), g.leaf(floats(3)[::-1])
    first = g.neg(x)
    second = g.mark(g.sqr(first), "second")
    g.set_source(first, 0, second)
    with pytest.raises(KeywayError, match='sqr at %3 "second" depends on itself'):
        g.compile(second)
    with pytest.raises(KeywayError, match=r"it takes f32\[3\]"):
        g.set_source(first, 0, g.leaf(floats(4)))
    g.set_source(first, 0, other)
    assert g.evaluate(second).tolist() == [4, 1, 0]


def test_an_edited_view_is_checked_with_its_own_views(g):
    x = g.leaf(floats(8))
    window = g.slice(x, axis=0, stop=2)
    beyond = g.view(window, shape=[1], strides=[4], offset=12)
    program = g.compile(y := g.neg(beyond))
    g.set_view(window, [8], 16)
    assert (g.read(window).tolist(), g.read(beyond).tolist()) == ([4, 6], [7])
    with pytest.raises(KeywayError, match="%2: view: .* outside the 32 bytes"):
        g.set_view(window, [4], 20)
    assert g.read(window).tolist() == [4, 6]
    program.run()
    assert g.read(y) == -3, "a program does not follow later edits"
    assert g.evaluate(y) == -7


def test_what_cannot_be_written_into(g):
    x, fixed = g.leaf(floats(2, 3)), g.leaf(floats(2, 3), flags=CONSTANT)
    with pytest.raises(KeywayError, match="which is a constant"):
        g.neg(x, into=g.slice(fixed, axis=0))
    with pytest.raises(KeywayError, match="may share memory"):
        g.write_slice(g.broadcast(x, shape=[2, 2, 3]), g.leaf(floats(1, 1, 1)), starts=[0, 0, 0])
    g.neg(fixed, into=x)
    with pytest.raises(KeywayError, match="a node writes into it"):
        g.mark(x, flags=CONSTANT)


def test_views_of_a_block_type_keep_blocks_whole(g):
    weights = np.random.default_rng(0).standard_normal((3, 96), np.float32)
    q = g.quantize(g.leaf(weights), to="q8_0")
    whole, part = g.evaluate(q, g.slice(g.reshape(q, shape=[1, 288]), axis=1, start=32, stop=128))
    np.testing.assert_array_equal(part[0], whole.ravel()[32:128])
    for op, attrs in [
        ("transpose", {}),
        ("slice", {"axis": 1, "start": 16, "stop": 48}),
        ("slice", {"axis": 1, "stop": 48}),
        ("reshape", {"shape": [6, 48]}),
    ]:
        with pytest.raises(KeywayError, match="block"):
            g.apply(op, q, **attrs)


def test_supports_tells_the_truth(g):
    x = g.leaf(floats(2, 2))
    product, rectified = g.matmul(x, x), g.relu(x)
    g.supports(product, "blas")
    g.compile(product, provider="blas").run()
    for attempt in (
        lambda: g.supports(rectified, "blas"),
        lambda: g.compile(rectified, provider="blas"),
    ):
        with pytest.raises(KeywayError, match="blas is required"):
            attempt()


def test_a_decode_only_type_can_be_copied_but_not_converted_into(g, host):
    size = host.block_types["iq2_xxs"]["block_bytes"]
    data = np.arange(size, dtype=np.uint8)[None]
    q = g.leaf(Blocks("iq2_xxs", data))
    g.compile(copy := g.contiguize(q)).run()
    assert g.get(copy, 0, size) == data.tobytes()
    with pytest.raises(KeywayError, match="iq2_xxs"):
        g.write(q, floats(1, 256))
    assert g.get(q, 0, size) == bytes(range(size))
