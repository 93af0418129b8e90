"""torch.ops.keyway, under PyTorch's own checks."""

import gradient_cases
import keyway
import keyway.torch
import numpy as np
import pytest
import torch
from gradient_cases import index, positive, q8_0, real

from host import Blocks

ops = torch.ops.keyway
SEQUENCE, STATE = (1, 3, 2, 4), (1, 2, 4, 4)
QKV_DY = [real(1, 2, 3, 4)] * 4

# Of each op's calls, the one with the most elements.
BY_SIZE = sorted(gradient_cases.CASES, key=lambda case: sum(map(np.size, case[1])))
DIFFERENTIABLE = {op: rest for op, *rest in BY_SIZE}
OTHERS = {
    op: (operands, range(len(operands)), attrs)
    for names, operands, attrs in [
        ("eq ne lt le gt ge", [real(3, 1), real(4)], {}),
        ("count_equal", [index(3, 5, dtype=np.int32)] * 2, {}),
        ("argmax argmin", [real(3, 4)], {"axis": 1}),
        ("argsort", [real(3, 4)], {}),
        ("top_k", [real(3, 4)], {"k": 3}),
        ("arange", [], {"stop": 5}),
        ("fill", [], {"shape": [2, 3], "value": 7, "to": "i64"}),
        ("interpolate", [real(1, 2, 3, 4)], {"shape": [1, 2, 5, 6]}),
        ("conv2d_nhwc conv2d_nhwc_winograd", [real(2, 5, 6, 4), real(3, 3, 4, 7), real(7)], {}),
        ("pool2d_nhwc", [real(2, 5, 6, 4)], {"kind": "max", "kernel": [2, 2]}),
        ("quantize", [real(3, 32).astype("f4")], {"to": "q8_0"}),
        ("dequantize", [q8_0(3)], {}),
        ("rms_norm_backward", [real(3, 4), real(3, 4)], {}),
        ("layer_norm_backward", [real(3, 4), real(3, 4), real(4)], {}),
        ("softmax_cross_entropy_backward", [real(3, 4), index(4, 3), real()], {}),
        ("soft_cross_entropy_backward", [real(3, 4), positive(3, 4), real()], {}),
        ("flash_attn_backward_q flash_attn_backward_k flash_attn_backward_v", QKV_DY, {}),
        ("paged_attn", [*QKV_DY[:1], *[real(3, 5, 2, 4)] * 2, index(3, 1, 2), np.array([7])], {}),
        (
            "hc_comb_backward",
            [real(2, 24), real(3), real(24), real(2, 16)],
            {"eps": 0.05, "iters": 2},
        ),
        ("set_rows", [real(4, 3), real(2, 3), np.array([3, 1])], {}),
        ("write_slice", [real(5), real(2)], {"starts": [1]}),
        ("write_slice_offset", [real(5), real(2), np.array(1)], {"starts": [1], "axis": 0}),
        (
            "write_slice_rotating",
            [real(5), real(1), np.array(7)],
            {"starts": [0], "axis": 0, "modulus": 5},
        ),
        ("sgd_step", [real(5), real(5), positive(2) / 4], {}),
        ("adamw_step", [real(5), real(5), real(5), positive(5), positive(7) / 4], {}),
        ("gated_linear_attn", [*real(4, *SEQUENCE), real(*STATE)], {}),
        ("rwkv_wkv6", [*real(4, *SEQUENCE), real(2, 4), real(*STATE)], {}),
        ("rwkv_wkv7", [*real(6, *SEQUENCE), real(*STATE)], {}),
        ("gated_delta_net", [*real(4, *SEQUENCE), real(1, 3, 2), real(*STATE)], {"snapshots": 5}),
        (
            "gated_delta_net_replay",
            [*real(3, *SEQUENCE), real(1, 3, 2, 1), real(1, 3, 2), real(*STATE)]
            + [real(1, 2, 4, 18), np.array([[0, 1]])],
            {"snapshots": 5},
        ),
        ("selective_scan", [*real(2, 1, 3, 4), real(4, 5), *real(2, 1, 3, 5)], {}),
        ("ssd_chunk_scan", [real(*SEQUENCE), real(1, 3, 2), real(2), *real(2, 1, 3, 2, 5)], {}),
        (
            "ssm_scan",
            [real(2, 2, 4, 5), real(*SEQUENCE), real(1, 3, 2), real(2, 1)]
            + [*real(2, 1, 3, 1, 5), np.array([1])],
            {},
        ),
    ]
    for op in names.split()
}
CASES = OTHERS | DIFFERENTIABLE


def prepare(op):
    """The operator, its arguments and its keywords."""
    operands, fixed, attrs = CASES[op]
    tensors = []
    for position, operand in enumerate(operands):
        if isinstance(operand, Blocks):
            operand, attrs = operand.data, attrs | {"block_type": operand.dtype}
        tensor = None if operand is None else torch.tensor(operand)
        if tensor is not None and tensor.dtype == torch.float64 and position not in fixed:
            tensor.requires_grad_(tensor.numel() > 0)  # gradcheck refuses an empty one's strides.
        tensors.append(tensor)
    return getattr(ops, op).default, [tensors] if op == "concat" else tensors, attrs


def test_every_op_has_a_case():
    assert {contract["name"] for contract in keyway.contracts()} == set(CASES)


@pytest.mark.parametrize("op", CASES)
def test_opcheck(op):
    torch.library.opcheck(*prepare(op))


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_gradcheck(op):
    operator, arguments, attrs = prepare(op)
    if op == "concat":
        torch.autograd.gradcheck(lambda *x: operator(x, **attrs), arguments[0], fast_mode=True)
    else:
        torch.autograd.gradcheck(lambda *x: operator(*x, **attrs), arguments, fast_mode=True)


def test_values_and_gradients_are_pytorchs():
    x, w = (torch.randn(shape, requires_grad=True) for shape in [(3, 8), (5, 8)])
    ours = ops.softmax(ops.linear(ops.rms_norm(x, eps=0.1), w))
    theirs = (torch.rms_norm(x, [8], eps=0.1) @ w.T).softmax(-1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y[:, 0].sum(), [x, w]) for y in (ours, theirs))
    )


def test_one_compilation_serves_every_size_that_an_op_passes_through():
    compilations = []

    def count(module, inputs):
        compilations.append(module)
        return module

    def model(x, w):
        return ops.reduce_sum(ops.linear(x, w), axes=[1])

    compiled, w = (
        torch.compile(model, backend=count, dynamic=True, fullgraph=True),
        torch.ones(7, 8),
    )
    for batch, rows in [(3, 4), (5, 6), (9, 2)]:
        y = compiled(torch.ones(batch, rows, 8), w)
        assert torch.equal(y, torch.full((batch, 7), 8.0 * rows))
    assert len(compilations) == 1


def test_a_size_that_an_op_computes_with_is_guarded():
    def model(x):
        return x.new_ones(ops.pad(x, pads=[1, 2]).shape)

    compiled = torch.compile(model, backend="eager", dynamic=True, fullgraph=True)
    assert [len(compiled(torch.ones(length))) for length in (4, 6)] == [7, 9]


def test_what_autograd_cannot_follow_is_an_error():
    x = torch.ones(1, 1, 2, 2, requires_grad=True)
    with pytest.raises(keyway.Error, match="interpolate has no gradient"):
        ops.interpolate(x, shape=[1, 1, 3, 3]).sum().backward()
    with pytest.raises(RuntimeError, match="works in place"):
        ops.write_slice(torch.ones(1, 1, 2, 2), x, starts=[0] * 4)
    (first,) = torch.autograd.grad(ops.sin(x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="gradients of gradients"):
        first.sum().backward()


def test_an_update_is_a_mutation_that_autograd_notices():
    w, dest = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (w * dest).sum()
    assert ops.write_slice(dest, torch.zeros(1), starts=[1]) is None
    assert dest.tolist() == [1, 0]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_packs_ops_are_registered_too(configure, probe_pack):
    configure(plugin_dirs=probe_pack)
    keyway.torch.register_ops()
    x = torch.ones(3)
    with keyway.policy(allow_unverified=True):
        assert ops.probe__address(x) == x.data_ptr()
