"""keyway.ops on NumPy arrays, torch tensors and blocks."""

import inspect
import pickle
import threading

import gguf
import keyway
import ml_dtypes
import numpy as np
import op_stubs
import pytest
import torch
from keyway import ops

X = np.random.default_rng(8).standard_normal((6, 8), np.float32)
DTYPES = "float64 float32 float16 bfloat16 float8_e4m3fn int8 int16 int32 int64 uint8 uint32 bool"
VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[1::2, 2::3],
    "scalar": lambda x: x[2:3, 3].reshape(()),
}


@pytest.fixture
def probe(configure, probe_pack):
    configure(plugin_dirs=probe_pack)
    with keyway.policy(allow_unverified=True):
        yield ops.probe


@pytest.mark.parametrize("name", DTYPES.split())
def test_results_are_of_the_operands_kind_and_dtype(name):
    values = np.arange(6).reshape(2, 3) % 5
    array = values.astype(getattr(ml_dtypes, name, name))
    tensor = torch.tensor(values).to(getattr(torch, name))
    with keyway.policy(require="reference"):
        from_array, from_tensor = ops.contiguize(array.T), ops.contiguize(tensor.T)
    np.testing.assert_array_equal(from_array, array.T, strict=True)
    assert from_tensor.dtype == tensor.dtype
    assert from_tensor.is_contiguous()
    assert from_tensor.tolist() == tensor.T.tolist()


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_operands_reach_the_kernel_with_no_copy(probe, view):
    for array in (view(X), view(X[::-1]), view(X.astype(ml_dtypes.bfloat16))):
        assert probe.address(array) == array.ctypes.data
    for tensor in (view(torch.tensor(X)), view(torch.tensor(X).bfloat16())):
        assert probe.address(tensor) == tensor.data_ptr()


@pytest.mark.parametrize("view", [*VIEWS.values(), lambda x: x[:0]], ids=[*VIEWS, "empty"])
@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_strided_operands_and_out(kind, view):
    x, whole, expected = kind(X), kind(np.zeros_like(X)), np.zeros_like(X)
    view(expected)[...] = view(X) + view(X)
    out = view(whole)
    assert ops.add(view(x), view(x), out=out) is out
    np.testing.assert_array_equal(whole, expected)
    np.testing.assert_array_equal(ops.add(view(x), view(x)), view(expected))


def test_a_tensor_among_arrays_gives_a_tensor():
    assert torch.equal(ops.add(X, torch.tensor(X)), torch.tensor(2 * X))


def test_operands_by_name_absent_and_variadic():
    bias = X[0]
    normal = X / np.sqrt(np.mean(X**2, -1, keepdims=True) + 0.5)
    for y in (ops.rms_norm(X, None, bias, eps=0.5), ops.rms_norm(bias=bias, x=X, eps=0.5)):
        np.testing.assert_allclose(y, normal + bias, atol=1e-6)
    np.testing.assert_array_equal(ops.concat(X, X[:1], X, axis=0), np.vstack([X, X[:1], X]))


def test_each_call_gets_the_outputs_that_its_own_attributes_need():
    for _ in range(2):
        for axes in ([0], (1,), 1, np.array([0, 1]), range(2), [np.int64(0)], []):
            for keepdims in (False, True, np.True_):
                y = ops.reduce_max(X, axes=axes, keepdims=keepdims)
                expected = X.max(tuple(np.ravel(axes)), keepdims=bool(keepdims))
                np.testing.assert_array_equal(y, expected, strict=True)
        for length in range(300):
            assert ops.arange(stop=length).tolist() == list(range(length))


@pytest.mark.parametrize("to", ["f16", np.float16, np.dtype("f2"), torch.float16])
def test_to_takes_any_spelling_of_a_dtype(to):
    np.testing.assert_array_equal(ops.cast(X, to=to), X.astype(np.float16), strict=True)


def test_an_integer_attribute_is_exact():
    assert ops.fill(shape=[1], value=2**62 + 1, to="i64").tolist() == [2**62 + 1]


def test_several_outputs_are_a_tuple_with_none_for_the_absent():
    assert [y is None for y in ops.rms_norm_backward(X, X)] == [False, True, True]
    dbias = np.empty(8, np.float32)
    assert ops.rms_norm_backward(X, X, X[0], out=(None, None, dbias))[2] is dbias
    np.testing.assert_allclose(dbias, X.sum(0), atol=1e-6)


def test_an_op_that_updates_an_input_works_in_place_unless_given_out():
    dest, other, ones = np.zeros(3), np.empty(3), np.ones(1)
    assert ops.write_slice(dest, ones, starts=[1]) is dest
    ops.write_slice(dest, ones, starts=[2], out=other)
    assert (dest.tolist(), other.tolist()) == ([0, 1, 0], [0, 1, 1])


def test_what_an_op_leaves_unwritten_is_zero():
    q, g, beta = np.ones((1, 1, 1, 4)), np.zeros((1, 1, 1, 1)), np.ones((1, 1, 1))
    state = np.ones((1, 1, 4, 4))
    np.full(3 * 16, 7.0)  # NumPy gives this memory to the next array of its size.
    _, states = ops.gated_delta_net(q, q, q, g, beta, state, snapshots=3)
    assert states[0].all()
    assert not states[1:].any()


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_blocks(kind):
    weights = np.tile(X, 8)
    blocks = ops.quantize(kind(weights), to="q8_0")
    assert (blocks.dtype, blocks.data.shape) == ("q8_0", (6, 68))
    expected = gguf.dequantize(np.asarray(blocks.data), gguf.GGMLQuantizationType.Q8_0)
    np.testing.assert_allclose(expected, weights, atol=0.02)
    np.testing.assert_array_equal(ops.dequantize(blocks), expected)


def test_the_gil_is_released_during_a_kernel(probe):
    flags, finished = np.zeros(2, np.int64), threading.Event()

    def answer():
        while not flags[0] and not finished.wait(0.001):
            pass
        flags[1] = 1

    thread = threading.Thread(target=answer)
    thread.start()
    try:
        assert probe.handshake(flags) == 1
    finally:
        finished.set()
        thread.join()


def test_a_write_to_a_tensor_that_autograd_saved_is_noticed():
    w, x = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (w * x).sum()
    ops.add(x, x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: ops.matmul(X, X), ValueError, r"matmul: .*8"),
        (lambda: ops.relu(X, alpha=1), keyway.Error, 'no attribute "alpha"'),
        (lambda: ops.add(X), ValueError, "the input b is missing"),
        (lambda: ops.add(X, X, a=X), TypeError, "a is given twice"),
        (lambda: ops.add(X, 1.0), TypeError, "add: b is a float, .* numpy.asarray"),
        (lambda: ops.index_select(X, np.array([6]), axis=0), IndexError, "6"),
        (lambda: ops.relu(X, out=X[0].copy()), ValueError, r"must be .*\[6,8\]"),
        (lambda: ops.relu(X, out=(X, X)), TypeError, "one for each output"),
        (lambda: ops.relu(X, out=np.broadcast_to(X, X.shape)), ValueError, "out is read-only"),
        (lambda: ops.relu(X.astype(">f4")), TypeError, "other byte order"),
        (lambda: ops.relu(X.astype(complex)), TypeError, "x is complex128"),
        (lambda: ops.relu(torch.tensor([1j])), TypeError, "x is torch.complex64"),
        (lambda: ops.relu(np.ones([1] * 9)), ValueError, "rank 9"),
        (lambda: ops.relu(torch.eye(2).to_sparse()), TypeError, "not a dense tensor"),
        (lambda: ops.relu(torch.ones(2, device="meta")), TypeError, "not a dense tensor"),
        (lambda: ops.relu(torch.tensor([1j]).conj().imag), TypeError, "resolve_neg"),
        (lambda: ops.relu(torch.ones(2, requires_grad=True)), TypeError, "torch.ops.keyway"),
        (lambda: ops.flip(X, axes=[0.5]), TypeError, r"axes is \[0.5\]"),
        (lambda: ops.roll(X, axis=0, shift=2**63), TypeError, "64 bits"),
        (lambda: ops.roll(X, axis=0, shift={}), TypeError, "shift is a dict"),
        (lambda: ops.dequantize(keyway.Blocks(X.view("u1"), "q8_0")), ValueError, "34 bytes"),
        (lambda: ops.sofmax, AttributeError, "softmax"),
    ],
)
def test_errors(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_signatures_and_docstrings_come_from_the_contracts(probe):
    assert list(inspect.signature(ops.rms_norm).parameters) == "x weight bias eps to out".split()
    assert "eps: float, 1e-5 by default" in ops.rms_norm.__doc__
    assert probe.threads.__doc__.startswith("For each task")
    assert getattr(ops, "probe.threads") is probe.threads
    assert {"add", "probe"} <= set(dir(ops))


def test_the_stubs_are_current():
    assert op_stubs.STUBS.read_text("utf-8") == op_stubs.render(), "run scripts/op_stubs.py"


def test_ops_can_be_pickled_and_so_copied(probe):
    for op in (ops.silu, probe.address):
        assert pickle.loads(pickle.dumps(op)) is op


def test_a_pack_may_be_called_as_an_op_is(build_pack, configure, tmp_path):
    source = tmp_path / "relu"
    source.mkdir()
    (source / "relu.c").write_text("#include <keyway/provider.h>\nKW_PROVIDER()")
    (source / "contracts.textproto").write_text("""provider { name: "relu"  version: "1" }
        op { name: "relu.negated"  variant_of: "neg"  recipe { step: "y = neg(x)" } }""")
    configure(plugin_dirs=build_pack(source))
    np.testing.assert_array_equal(ops.relu.negated(ops.relu(X)), -np.maximum(X, 0))
