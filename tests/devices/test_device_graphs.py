"""Where a graph's nodes run. The simulated device has relu, neg, add and linear, but no mul."""

import numpy as np
import pytest
from graphs import BOUND, CONSTANT, PARAMETER, Graph

from host import Host, KeywayError

EXT, ROCM = 12, 10
VALUES = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)


@pytest.fixture
def host(packs):
    return Host()


@pytest.fixture
def g(host):
    return Graph(host)


def route(program):
    """Where each step runs: "upload sim cpu"."""
    places = [step["kernel"].split(":")[0] for step in program.plan()["steps"]]
    return " ".join(places).replace("reference", "cpu")


def test_host_tensors_cross_only_at_the_edges(g):
    x = VALUES.copy()
    weights = g.neg(g.leaf(VALUES, flags=CONSTANT))
    y = g.linear(g.relu(g.leaf(x)), weights)
    program = g.compile(y, device=EXT)
    assert route(program) == "upload sim sim download"
    for _ in range(2):
        x *= -1
        program.run()
        np.testing.assert_array_equal(g.read(y), np.maximum(x, 0) @ -VALUES.T)


def test_only_what_the_device_lacks_runs_on_the_host(g):
    x = g.relu(g.leaf(VALUES))
    y = g.add(g.mul(g.mul(x, x), x), x)
    program = g.compile(y, device=EXT)
    assert route(program) == "upload sim download cpu cpu upload sim download"
    program.run()
    np.testing.assert_array_equal(g.read(y), [[2, 0, 30], [0, 130, 0]])


def test_light_work_between_nodes_on_the_host_stays_there(g):
    x = g.leaf(VALUES)
    y = g.mul(g.relu(g.neg(g.mul(x, x))), x)
    assert route(g.compile(y, device=EXT)) == "cpu cpu cpu cpu"


def test_a_cache_on_the_device_stays_there(g):
    entry, offset = np.zeros(1, np.float32), np.zeros((), np.int64)
    cache = g.leaf(np.empty(3, np.float32), borrow=False, device=EXT)
    g.write_slice_offset(cache, g.leaf(entry), g.leaf(offset), starts=[0], axis=0)
    g.allocate()
    program = g.compile()
    assert route(program) == "upload upload sim"
    for entry[0], offset[()] in (7, 0), (9, 2), (5, 3):
        program.run()
    with pytest.raises(KeywayError, match="out of range"):
        g.read(cache)
    np.testing.assert_array_equal(g.read(cache), [7, 0, 9])


def test_bound_tensors_cross_too(g):
    x = g.leaf(VALUES, flags=BOUND, borrow=False)
    y = g.mark(g.neg(x), flags=BOUND)
    program, result = g.compile(y, device=EXT), np.zeros_like(VALUES)
    program.bind(x, VALUES)
    program.bind(y, result)
    program.run()
    np.testing.assert_array_equal(result, -VALUES)


def test_leaves_that_overlap_see_each_others_writes(g):
    memory = np.arange(4, dtype=np.float32)
    head, tail = g.leaf(memory[:3]), g.leaf(memory[1:])
    g.neg(head, into=head)
    np.testing.assert_array_equal(g.evaluate(g.neg(tail), device=EXT), [1, 2, -3])


def test_a_device_that_is_not_here_is_an_error(g):
    with pytest.raises(KeywayError, match="no rocm device"):
        g.compile(g.neg(g.leaf(VALUES)), device=ROCM)


def test_a_device_is_compared_with_the_reference_node_by_node(g):
    x = g.leaf(VALUES, borrow=False, device=EXT)
    g.allocate()
    g.write(x, VALUES)
    y = g.add(g.relu(x), g.neg(x))
    assert g.compare(y, first="sim", second="reference") is None


def test_a_parameter_on_the_host_gets_its_gradient_through_a_device(g):
    w = g.leaf(VALUES.copy(), flags=PARAMETER)
    x = g.leaf(VALUES, borrow=False, device=EXT)
    g.allocate()
    g.write(x, 2 * VALUES)
    g.backward(g.reduce_sum(g.relu(g.mul(w, x)), axes=[0, 1]))
    np.testing.assert_array_equal(g.evaluate(g.gradient(w)), 2 * VALUES)


def test_timings_move_a_group_that_no_one_of_its_nodes_would_leave_for(tune, monkeypatch):
    """A node takes 3 ms on the CPU, and a round trip 6 ms."""
    x = np.linspace(-1, 1, 15000, dtype=np.float32)

    def chain(length):
        g = Graph(Host())
        y = g.leaf(x)
        for _ in range(length):
            y = g.neg(y)
        program = g.compile(y)
        program.run()
        np.testing.assert_array_equal(g.read(y), x * (-1) ** length)
        return route(program).split()

    assert chain(15) == ["cpu"] * 15
    tune("neg f32[15000]")
    assert chain(1) == ["cpu"]
    assert chain(15) == ["upload", *["sim"] * 15, "download"]
    monkeypatch.setenv("SIM_FREE_BYTES", "1000")
    assert chain(15) == ["cpu"] * 15


def build_at_random(g, rng):
    """Gives the outputs, and a function that does on arrays what a run does."""
    arrays = [rng.integers(-2, 3, (4, 4)).astype(np.float32) for _ in range(4)]
    leaves = [g.leaf(arrays[0].copy(), flags=CONSTANT), g.leaf(arrays[1].copy())]
    leaves += [g.leaf(array, borrow=False, device=rng.choice([0, EXT])) for array in arrays[2:]]
    g.allocate()
    for leaf, array in zip(leaves[2:], arrays[2:], strict=True):
        g.write(leaf, array)

    ops = {"neg": np.negative, "relu": lambda a: np.maximum(a, 0), "add": np.add}
    ops |= {"minimum": np.minimum, "transpose": np.transpose}
    values, writable, steps = list(leaves), [1, 2, 3], []
    for _ in range(12):
        op = str(rng.choice(list(ops)))
        picks = rng.integers(len(values), size=2 if op in ("add", "minimum") else 1).tolist()
        target = int(rng.choice(writable)) if op != "transpose" and rng.random() < 0.3 else None
        if op != "transpose" or picks[0] in writable:
            writable.append(len(values))
        into = () if target is None else values[target]
        values.append(g.apply(op, *(values[i] for i in picks), into=into))
        steps.append((ops[op], picks, target))
    shown = [1, 2, 3, *rng.integers(4, len(values), size=2).tolist()]

    def run():
        held = list(arrays)
        for function, picks, target in steps:
            result = function(*(held[i] for i in picks))
            if target is not None:
                held[target][...] = result
            held.append(result if target is None else held[target])
        return [held[i] for i in shown]

    return [values[i] for i in shown], run


def test_random_graphs_with_views_and_writes_agree_with_numpy(host):
    for seed in range(300):
        rng, g = np.random.default_rng(seed), Graph(host)
        outputs, run = build_at_random(g, rng)
        program = g.compile(*outputs, device=[0, EXT][seed % 2], literal=seed % 5 == 0)
        for _ in range(2):
            program.run()
            for output, expected in zip(outputs, run(), strict=True):
                np.testing.assert_array_equal(g.read(output), expected, f"seed {seed}")


def test_gaps_in_a_written_leaf_stay_as_they_are(g):
    memory = np.ones((2, 6), np.float32)
    left, x = g.leaf(memory[:, :3]), g.leaf(np.float32([2, 3, 4]))
    g.neg(left, into=left)
    squares = g.mark(g.mul(x, x), flags=BOUND)
    program = g.compile(squares, device=EXT)
    program.bind(squares, memory[0, 3:])
    program.run()
    assert memory.tolist() == [[-1, -1, -1, 4, 9, 16], [-1, -1, -1, 1, 1, 1]]


def test_a_node_between_aliases_on_both_sides_is_refused(g):
    memory = np.ones(4, np.float32)
    head, tail = g.leaf(memory[:3]), g.leaf(memory[1:])
    a, b = (g.leaf(memory[:3], borrow=False, device=EXT) for _ in range(2))
    g.place({a: 0, b: 0})
    g.add(head, a, into=a)
    g.neg(tail, into=tail)
    with pytest.raises(KeywayError, match="cannot be copied across"):
        g.compile(g.add(head, b))


def test_folding_leaves_another_programs_bad_index_alone(g, host):
    cache = g.leaf(np.empty(3, np.float32), borrow=False, device=EXT)
    g.write_slice_offset(cache, g.leaf(np.float32([1])), g.leaf(np.array(5)), starts=[0], axis=0)
    g.allocate()
    (faulty := g.compile()).run()
    other = Graph(host)
    other.compile(other.relu(other.neg(other.leaf(VALUES, flags=CONSTANT))), device=EXT)
    with pytest.raises(KeywayError, match="out of range"):
        g.read(cache)
    del faulty


def test_an_offloaded_plan_sends_a_constant_that_it_updates_afresh(host):
    offset, element = np.array(0), np.float32([7])
    operands = np.zeros(3, np.float32), element, offset
    run = host.prepare(
        "write_slice_offset", *operands, starts=[0], axis=0, provider="sim", constants=1
    )
    assert run().tolist() == [7, 0, 0]
    offset[...], element[0] = 2, 9
    assert run().tolist() == [0, 0, 9]
