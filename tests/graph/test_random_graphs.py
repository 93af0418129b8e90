"""Seeded graphs of views, aliases and writes: compiled, node by node on reference, and in NumPy."""

import numpy as np
import pytest
from graphs import CONSTANT, DONATED, Graph
from numpy.lib.stride_tricks import as_strided

from host import KeywayError

UNARY = {"neg": np.negative, "tanh": np.tanh, "sin": np.sin, "contiguize": np.copy}
BINARY = {"add": np.add, "sub": np.subtract, "maximum": np.maximum}


class Builder:
    """Builds a graph, and keeps for each value a NumPy array that aliases as the value does."""

    def __init__(self, host, seed):
        self.g, self.rng, self.arrays, self.state = Graph(host), np.random.default_rng(seed), {}, []
        for flags in (0, 0, CONSTANT, DONATED):
            data = self.rng.uniform(-1, 1, self.pick([(4, 4), (4, 4), (2, 4, 4), (4, 6)]))
            leaf = self.add(self.g.leaf(data.astype(np.float32), flags=flags), data)
            data.flags.writeable = flags != CONSTANT
            self.state += [leaf] if flags == 0 else []
        self.donated = leaf

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def add(self, value, array):
        self.arrays[value] = array
        return value

    def some(self, fits=lambda array: True):
        values = [value for value, array in self.arrays.items() if fits(array)]
        return self.pick(values[-4:] if self.rng.random() < 0.6 else values) if values else None

    def result(self, op, inputs, array, **attrs):
        target = self.some(lambda a: a.shape == array.shape and a.flags.writeable)
        if target is None or self.rng.random() > 0.3:
            return self.add(self.g.apply(op, *inputs, **attrs), np.array(array, order="C"))
        self.arrays[target][...] = np.array(array)
        return self.add(self.g.apply(op, *inputs, into=target, **attrs), self.arrays[target])

    def view(self):
        g, x = self.g, self.some()
        array = self.arrays[x]
        axis, kind = int(self.rng.integers(array.ndim)), self.rng.integers(5)
        if kind == 0:
            axes = self.rng.permutation(array.ndim).tolist()
            self.add(g.permute(x, axes=axes), array.transpose(axes))
        elif kind == 1:
            start, stop, step = self.pick(
                [(None, None, -1), (0, 2, 1), (-2, None, 1), (0, 9, 2), (-1, -9, -2), (0, 4, 1)]
            )
            index = (slice(None),) * axis + (slice(start, stop, step),)
            self.add(g.slice(x, axis=axis, start=start, stop=stop, step=step), array[index])
        elif kind == 2 and array.flags.c_contiguous and array.size % 4 == 0:
            shape = self.pick([[-1, 4], [2, -1], [2, 2, -1]])
            self.add(g.reshape(x, shape=shape), array.reshape(shape))
        elif kind == 3 and array.ndim < 3:
            shape = [2, *array.shape]
            self.add(g.broadcast(x, shape=shape), np.broadcast_to(array, shape))
        elif array.flags.c_contiguous and array.size >= 7:
            sliding = as_strided(array, (4, 4), (8, 8), writeable=False)
            self.add(g.view(x, shape=[4, 4], strides=[4, 4]), sliding)

    def unary(self):
        op, x = self.pick(list(UNARY)), self.some()
        self.result(op, [x], UNARY[op](self.arrays[x]))

    def binary(self):
        op, a = self.pick(list(BINARY)), self.some()
        shape = self.arrays[a].shape
        b = self.some(lambda array: array.shape == shape[-array.ndim :])
        self.result(op, [a, b], BINARY[op](self.arrays[a], self.arrays[b]))

    def product(self):
        a = self.some()
        b = self.some(lambda array: array.ndim == 2 and array.shape[1] == self.arrays[a].shape[-1])
        if b is not None:
            turned = self.add(self.g.transpose(b), self.arrays[b].T)
            y = self.result("matmul", [a, turned], self.arrays[a] @ self.arrays[turned])
            self.result("affine", [y], self.arrays[y] / 4, mul=0.25)

    def movement(self):
        x = self.some()
        self.result("flip", [x], self.arrays[x][..., ::-1], axes=[-1])

    def write_slice(self):
        dest = self.some(lambda array: array.flags.writeable)
        into = self.arrays[dest]
        src = self.some(
            lambda a: a.ndim == into.ndim and np.all(np.less_equal(a.shape, into.shape))
        )
        starts = np.subtract(into.shape, self.arrays[src].shape).tolist()
        into[tuple(slice(start, None) for start in starts)] = np.array(self.arrays[src])
        self.add(self.g.write_slice(dest, src, starts=starts), into)

    def softmax_by_hand(self):
        """Its steps may be written into other tensors or used later, which forbids a fusion."""
        x, rows = self.some(), {"axes": [-1], "keepdims": True}
        at = self.arrays
        top = self.result("reduce_max", [x], at[x].max(-1, keepdims=True), **rows)
        shifted = self.add(self.g.sub(x, top), np.array(at[x] - at[top], order="C"))
        if self.rng.random() < 0.3:
            self.unary()
        powers = self.add(self.g.exp(shifted), np.exp(at[shifted]))
        total = self.add(self.g.reduce_sum(powers, **rows), at[powers].sum(-1, keepdims=True))
        self.result("div", [powers, total], at[powers] / at[total])
        for value in (top, shifted, powers, total):
            if self.rng.random() < 0.9:
                del at[value]

    def build(self):
        steps = [self.view] * 3 + [self.unary, self.binary] * 2
        steps += [self.product, self.movement, self.write_slice, self.softmax_by_hand]
        for _ in range(30):
            self.pick(steps)()
        values = [v for v in self.arrays if self.g.inspect(v).base != self.donated]
        return list({*values[-2:], *(self.pick(values) for _ in range(3))})


def test_compiled_graphs_agree_with_reference_and_numpy(host):
    ran = set()
    for seed in range(300):
        builder = Builder(host, seed)
        outputs = builder.build()
        for graph, options in [
            (builder.g.copy(), {"literal": True, "provider": "reference"}),
            (builder.g, {}),
        ]:
            program = graph.compile(*outputs, **options)
            program.run()
            for value in outputs + builder.state:
                np.testing.assert_allclose(
                    graph.read(value),
                    builder.arrays[value],
                    rtol=1e-4,
                    atol=1e-4,
                    err_msg=f"seed {seed}:\n{program.describe()}",
                )
        ran.update(program.ops())
    assert {"softmax", "linear", "write_slice"} <= ran, "the graphs must reach fusion and writes"


@pytest.mark.parametrize("seed", range(3))
def test_reshapes_are_views_exactly_where_numpy_makes_one(g, seed):
    rng = np.random.default_rng(seed)
    shapes = [[24], [2, 12], [4, 6], [6, 4], [2, 3, 4], [1, 8, 1, 3], [2, 2, 2, 3], [12, 2]]
    for _ in range(100):
        shape = shapes[rng.integers(len(shapes))]
        steps = rng.choice([1, 1, 1, 2, -1], len(shape))
        array = rng.random(np.multiply(shape, abs(steps)), np.float32)
        array = array[tuple(slice(None, None, step) for step in steps)]
        array = array.transpose(rng.permutation(array.ndim)) if rng.random() < 0.4 else array
        wanted = shapes[rng.integers(len(shapes))]
        if np.shares_memory(array.reshape(wanted), array):
            reshaped = g.reshape(g.leaf(array), shape=wanted)
            np.testing.assert_array_equal(g.read(reshaped), array.reshape(wanted))
        else:
            with pytest.raises(KeywayError, match="contiguize it first"):
                g.reshape(g.leaf(array), shape=wanted)
