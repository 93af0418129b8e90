"""The gradient rules in contracts/ops, against finite differences of their ops."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from gradient_cases import CASES, RANDOM, q8_0, real
from graphs import PARAMETER, Graph

from host import DTYPES, Blocks, KeywayError

each_case = pytest.mark.parametrize(
    ("op", "operands", "fixed", "attrs"), CASES, ids=[case[0] for case in CASES]
)


def noise(shape, seed=0):
    """The same, whichever tests ran before."""
    return np.asarray(np.random.default_rng(seed).uniform(-2, 2, shape))


def is_f64(operand):
    return isinstance(operand, np.ndarray) and operand.dtype == np.float64


def gradients(host, op, operands, wanted, weights, attrs):
    """Those of sum(op(operands) * weights), for the `wanted` positions."""
    g = Graph(host)
    leaves = [
        None if operand is None else g.leaf(operand, flags=PARAMETER * (i in wanted))
        for i, operand in enumerate(operands)
    ]
    y = g.apply(op, *leaves, **attrs)
    seed = np.asarray(weights, host.dtypes[g.inspect(y).tensor[0].dtype])
    g.backward(y, seeds=[g.leaf(seed)])
    outputs = [g.gradient(leaves[i]) for i in wanted]
    g.compile(*outputs).run()
    return [g.read(output) for output in outputs]


@each_case
def test_rule_matches_finite_differences(host, op, operands, fixed, attrs):
    def forward(position, change):
        moved = [x + change if i == position else x for i, x in enumerate(operands)]
        return host.run(op, *moved, provider="reference", **attrs)

    wanted = [i for i, x in enumerate(operands) if is_f64(x) and i not in fixed]
    weights = noise(forward(None, 0).shape)
    for i, gradient in zip(
        wanted, gradients(host, op, operands, wanted, weights, attrs), strict=True
    ):
        assert gradient.shape == operands[i].shape
        # A wrong element shows in the slope along any random direction.
        for direction in noise((2, *gradient.shape), seed=1):
            rise = forward(i, 1e-6 * direction) - forward(i, -1e-6 * direction)
            slope = np.sum(rise * weights) / 2e-6
            assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6, abs=1e-7), i


@each_case
def test_rule_holds_in_f32_and_bf16(host, op, operands, fixed, attrs):
    def converted(convert):
        return [convert(i, x) if is_f64(x) else x for i, x in enumerate(operands)]

    def rounded(x):
        return x.astype(DTYPES["bf16"]).astype(np.float64)

    if op == "qmatmul" and is_f64(operands[1]):
        pytest.skip("only f64 has a key for plain weights")
    wanted = [i for i, x in enumerate(operands) if is_f64(x) and i not in fixed]
    wide = converted(lambda _, x: rounded(x))
    weights = rounded(noise(host.run(op, *wide, **attrs).shape))
    expected = gradients(host, op, wide, wanted, weights, attrs)
    # Some ops have no key in bf16, for some or all of their operands.
    blocks = op != "qmatmul" and any(isinstance(x, Blocks) for x in operands)
    in_f32 = range(4) if blocks or op == "solve_tri" else [2] * (op == "nf4_matmul")
    for narrow, tolerance in [
        (converted(lambda _, x: rounded(x).astype(np.float32)), 1e-5),
        (converted(lambda i, x: rounded(x).astype(DTYPES["f32" if i in in_f32 else "bf16"])), 0.06),
    ]:
        results = gradients(host, op, narrow, wanted, weights, attrs)
        for i, got, want in zip(wanted, results, expected, strict=True):
            assert got.dtype == narrow[i].dtype
            scale = np.max(np.abs(want), initial=1)
            assert np.max(np.abs(got.astype(float) - want), initial=0) <= tolerance * scale, i


@pytest.mark.parametrize(
    ("op", "shapes", "rest"),
    [
        ("linear", [(3, 4), (5, 4)], []),
        ("matmul_id", [(3, 1, 4), (2, 5, 4)], [RANDOM.integers(0, 2, (3, 2))]),
        ("flash_attn", [(1, 2, 3, 4), (1, 1, 5, 4), (1, 1, 5, 4)], [None, real(5).astype("f4")]),
    ],
)
def test_narrow_weights_beside_f32_get_narrow_gradients(host, op, shapes, rest):
    mixed = [real(*shape).astype("f2" if i else "f4") for i, shape in enumerate(shapes)] + rest
    wanted = [i for i, x in enumerate(mixed) if x is not None and x.dtype.kind == "f"]
    wide = [x.astype(np.float64) if i in wanted else x for i, x in enumerate(mixed)]
    weights = real(*host.run(op, *wide).shape)
    expected = gradients(host, op, wide, wanted, weights, {})
    for i, got, want in zip(
        wanted, gradients(host, op, mixed, wanted, weights, {}), expected, strict=True
    ):
        assert got.dtype == mixed[i].dtype
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-5)


KINKS = np.array([-3.0, -1, 0, 0, 1, 1, 3])


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "oracle"),
    [
        ("relu", [KINKS], {}, torch.relu),
        ("abs", [KINKS], {}, torch.abs),
        ("leaky_relu", [KINKS], {}, torch.nn.functional.leaky_relu),
        ("clamp", [KINKS], {"min": -1, "max": 1}, lambda x: x.clamp(-1, 1)),
        ("maximum", [KINKS, -KINKS[::-1]], {}, torch.maximum),
        ("minimum", [KINKS, -KINKS[::-1]], {}, torch.minimum),
        ("reduce_max", [abs(KINKS)], {"axes": [0]}, torch.amax),
        ("reduce_min", [abs(KINKS)], {"axes": [0]}, torch.amin),
        ("pow", [np.array([0.0, 0, 0, 2]), np.array([0.0, 1, 2, 0])], {}, torch.pow),
        ("l2_norm", [np.zeros(3)], {"eps": 0.5}, lambda x: x / 0.5),
    ],
)
def test_kinks_and_ties_go_as_in_pytorch(host, op, operands, attrs, oracle):
    tensors = [torch.tensor(x, requires_grad=True) for x in operands]
    y = oracle(*tensors)
    weights = real(*y.shape)
    expected = torch.autograd.grad((y * torch.tensor(weights)).sum(), tensors)
    got = gradients(host, op, operands, range(len(operands)), weights, attrs)
    np.testing.assert_allclose(got, expected, rtol=1e-14)


def test_an_infinite_gradient_does_not_pass_a_closed_relu(g):
    x = g.leaf(np.array([-1.0, 4]), flags=PARAMETER)
    g.backward(g.reduce_sum(g.sqrt(g.relu(x)), axes=[0]))
    assert g.evaluate(g.gradient(x)).tolist() == [0, 0.25]


def test_every_op_on_floats_has_a_case_or_is_documented_to_have_no_gradient(host):
    page = (Path(__file__).parents[2] / "docs" / "gradients.md").read_text("utf-8")
    section = page.split("## Ops without a gradient")[1].split("\n## ")[0]
    listed = set(re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| (.*?) \|", section))))
    on_floats = set()
    for kernel in host.query("kernels"):
        if {"f32", "f64"} & {kernel["dtypes"][0], kernel["dtypes"][-1]}:
            on_floats.add(kernel["op"])
    assert listed == on_floats - {case[0] for case in CASES}


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("interpolate", [real(1, 1, 2, 2)], {"shape": [1, 1, 3, 3]}),
        ("rms_norm_backward", [real(3), real(3)], {}),
        (
            "pool2d_backward",
            [real(1, 1, 2, 2), real(1, 1, 1, 1)],
            {"kind": "max", "kernel": [2, 2]},
        ),
    ],
)
def test_a_gradient_that_does_not_exist_names_the_op(g, op, operands, attrs):
    results = g.apply(op, *(g.leaf(x, flags=PARAMETER) for x in operands), **attrs)
    loss = g.reduce_sum_to(results if isinstance(results, int) else results[0], shape=[])
    before = g.listed("tensors")
    with pytest.raises(KeywayError, match=f"{op} has no gradient for its input"):
        g.backward(loss)
    assert g.listed("tensors") == before
    assert g.inspect(loss).flags == 0


def test_quantizing_a_parameter_is_an_error_rather_than_a_zero(g):
    w = g.quantize(g.leaf(real(2, 32).astype("f4"), flags=PARAMETER), to="q8_0")
    y = g.qmatmul(g.leaf(real(32).astype("f4")), w)
    with pytest.raises(KeywayError, match="qmatmul has no gradient for .* blocks"):
        g.backward(g.reduce_sum_to(y, shape=[]))


def test_a_parameter_must_be_floats(g):
    w = g.leaf(q8_0(2), "w", PARAMETER)
    with pytest.raises(KeywayError, match='parameter .* "w" is q8_0'):
        g.backward(g.reduce_sum_to(g.dequantize(w), shape=[]))
