"""Allocation, placement, access and copies."""

import numpy as np
import pytest
from graphs import Graph

from host import DTYPES, Blocks, KeywayError


def unallocated(g, dtype, *shape):
    return g.leaf(np.empty(shape, dtype), borrow=False)


def test_allocation_zeroes_new_storage_and_keeps_the_old(g):
    first = unallocated(g, np.float32, 3)
    for attempt in (lambda: g.read(first), lambda: g.get(first, 0, 4), lambda: g.compile(first)):
        with pytest.raises(KeywayError, match="%0 has no storage"):
            attempt()
    g.allocate()
    g.write(first, np.float32([1, 2, 3]))
    second = unallocated(g, np.int16, 5)
    g.allocate()
    assert (g.read(first).tolist(), g.read(second).tolist()) == ([1, 2, 3], [0] * 5)


def test_failing_to_allocate_is_an_error(host):
    g = Graph(host, elements=1 << 60, bytes=1 << 60)
    huge = g.fill(shape=[1 << 50], value=1.0)
    with pytest.raises(KeywayError, match="cannot allocate"):
        g.compile(g.reduce_sum(huge, axes=[0]))


def test_bytes_are_counted_in_logical_order_and_checked(g):
    data = np.arange(6, dtype=np.uint8).reshape(2, 3)
    turned = g.transpose(g.leaf(data))
    assert g.get(turned, 1, 4) == bytes([3, 1, 4, 2])
    g.set(turned, 4, bytes([9, 8]))
    assert data.tolist() == [[0, 1, 9], [3, 4, 8]]
    for offset, size in [(0, 7), (6, 1), (7, 0), ((1 << 64) - 1, 2)]:
        with pytest.raises(KeywayError, match="outside the 6 bytes"):
            g.get(turned, offset, size)
        with pytest.raises(KeywayError, match="outside the 6 bytes"):
            g.set(turned, offset, bytes(size))


@pytest.mark.parametrize("name", DTYPES)
def test_every_scalar_type_is_written_from_and_read_as_f32(g, name):
    values = np.float32([[0, 1, 1], [1, 0, 1]]) * (1 if name == "bool" else 12)
    data = np.zeros((3, 2), DTYPES[name])
    x = g.transpose(g.leaf(data))
    g.write(x, values)
    np.testing.assert_array_equal(data.T.astype(np.float32), values)
    np.testing.assert_array_equal(g.read(x, np.float32), values)


def test_integers_and_same_type_copies_are_exact(g):
    big = np.int64([(1 << 62) + 1, -(1 << 53) - 1])
    assert g.read(g.leaf(big), np.int64).tolist() == big.tolist()
    assert g.read(g.leaf(np.uint32([4294967295])), np.int64) == 4294967295
    odd = np.uint32([0x7FA00001, 0x80000000, 1])
    assert g.evaluate(g.contiguize(g.leaf(odd.view(np.float32)))).tobytes() == odd.tobytes()


def test_a_block_type_is_encoded_and_a_failure_loses_nothing(g):
    data = np.zeros((1, 34), np.uint8)
    q, values = g.leaf(Blocks("q8_0", data)), np.float32([[127, *range(-15, 16)]])
    g.write(q, values)
    assert data.tobytes() == np.float16(1).tobytes() + values.astype(np.int8).tobytes()
    with pytest.raises(KeywayError):
        g.write(q, values * np.nan)
    np.testing.assert_array_equal(g.read(q), values)


@pytest.mark.parametrize("shift", [0, 4, -4, 128])
@pytest.mark.parametrize("op", ["neg", "flip", "softmax"])
def test_an_op_reads_before_it_writes_however_tensors_are_placed(g, host, op, shift):
    attrs = {"axes": [0]} if op == "flip" else {}
    values = np.linspace(0, 1, 100, dtype=np.float32)
    x = unallocated(g, np.float32, 100)
    y = g.apply(op, x, **attrs)
    g.place({x: 64, y: 64 + shift})
    g.write(x, values)
    expected = {
        "neg": -values,
        "flip": values[::-1],
        "softmax": np.exp(values) / np.exp(values).sum(),
    }
    np.testing.assert_allclose(g.evaluate(y), expected[op], rtol=1e-6)


def test_placing_discards_contents_and_refuses_views(g):
    x = g.leaf(np.ones(4, np.float32))
    with pytest.raises(KeywayError, match="place that instead"):
        g.place({g.slice(x, axis=0): 0})
    for offset in (-4, 2, 1 << 62):
        with pytest.raises(KeywayError, match="offset"):
            g.place({x: offset})
    assert g.read(x).tolist() == [1] * 4
    g.place({x: 8})
    assert g.read(x).tolist() == [0] * 4


def test_a_copy_is_independent_and_keeps_its_aliases(g):
    data = np.arange(6, dtype=np.float32)
    head, tail = g.leaf(data[:4]), g.leaf(data[2:])
    g.neg(head, into=head)
    copy = g.copy()
    assert copy.evaluate(copy.contiguize(tail)).tolist() == [-2, -3, 4, 5]
    assert data.tolist() == [0, 1, 2, 3, 4, 5]
