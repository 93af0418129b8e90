"""A pack's op takes over in graphs that were written without it."""

import numpy as np
import pytest
from graphs import CONSTANT, Graph

from host import Host

FUSED = "add_norm.add_rms_norm"
X, RESIDUAL, WEIGHT = (
    np.random.default_rng(len(shape) + i).standard_normal(shape).astype(np.float32)
    for i, shape in enumerate([(5, 67), (5, 67), (67,)])
)


def np_norm(x, weight):
    return x / np.sqrt((x.astype(np.float64) ** 2).mean(-1, keepdims=True) + 0.1) * weight


def norm(g, x, weight):
    squares = g.reduce_mean(g.mul(x, x), axes=[-1], keepdims=True)
    return g.mul(weight, g.mul(x, g.rsqrt(g.affine(squares, add=0.1))))


def run(g, *outputs):
    program = g.compile(*outputs)
    program.run()
    return program.ops(), [g.read(output) for output in outputs]


def host_with(pack, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KEYWAY_PLUGIN_PATH", str(pack.parent))
        # So that no test hangs on a timing.
        patch.setenv("KEYWAY_PREFER", "add_norm")
        return Host(**options)


@pytest.fixture(scope="module")
def sources(pytestconfig):
    folder = pytestconfig.rootpath / "examples" / "add_norm"
    return [(folder / name).read_text() for name in ("contracts.textproto", "add_norm.c")]


@pytest.fixture(scope="module")
def host(build_pack, sources):
    return host_with(build_pack(*sources))


def two_layers(host):
    g = Graph(host)
    stream, weight = g.leaf(X), g.leaf(WEIGHT, flags=CONSTANT)
    branch = g.leaf(RESIDUAL)
    for _ in range(2):
        stream = g.add(branch, stream)
        branch = norm(g, stream, weight)
    ops, results = run(g, stream, branch)
    stream = X + RESIDUAL + np_norm(X + RESIDUAL, WEIGHT)
    np.testing.assert_allclose(results, [stream, np_norm(stream, WEIGHT)], rtol=1e-5, atol=1e-5)
    return ops


def test_an_unchanged_program_uses_the_verified_kernel(host):
    assert two_layers(Host(ungated=True)) == ["add", "rms_norm"] * 2
    assert two_layers(host) == [FUSED] * 2
    states = {row["provider"]: row["state"] for row in host.query("kernels", FUSED)}
    assert states["add_norm"] == "verified"


def test_a_wrong_kernel_is_not_fused(build_pack, sources):
    contracts, code = sources
    assert "(1 / sqrt(mean))" in code
    pack = build_pack(contracts, code.replace("(1 / sqrt(mean))", "(1.01 / sqrt(mean))"))
    assert two_layers(host_with(pack)) == ["add", "rms_norm"] * 2


def test_an_input_may_be_computed_after_the_first_output(host):
    g = Graph(host)
    total = g.add(g.leaf(X), g.leaf(RESIDUAL))
    ops, results = run(g, g.neg(total), g.rms_norm(total, g.abs(g.leaf(WEIGHT)), eps=0.1))
    assert ops == ["abs", FUSED, "neg"]
    expected = [-(X + RESIDUAL), np_norm(X + RESIDUAL, abs(WEIGHT))]
    np.testing.assert_allclose(results, expected, rtol=1e-5)


@pytest.mark.parametrize(("crossed", "fusions"), [(False, 0), (True, 1)])
def test_no_fusion_makes_a_cycle(host, crossed, fusions):
    g = Graph(host)
    x, residual = g.leaf(X), g.leaf(RESIDUAL)
    sums = [g.add(x, residual), g.add(x, x)]
    weights = [g.reduce_max(total, axes=[0]) for total in (sums[::-1] if crossed else sums)]
    ops, results = run(g, *(g.rms_norm(*pair, eps=0.1) for pair in zip(sums, weights, strict=True)))
    assert ops.count(FUSED) == fusions
    sums = [X + RESIDUAL, X + X]
    weights = [total.max(0) for total in (sums[::-1] if crossed else sums)]
    np.testing.assert_allclose(results, list(map(np_norm, sums, weights)), rtol=1e-5)


def test_a_sum_goes_to_one_of_two_norms(host):
    g = Graph(host)
    total = g.add(g.leaf(X), g.leaf(RESIDUAL))
    ops, results = run(g, *(g.rms_norm(total, g.leaf(w), eps=0.1) for w in (WEIGHT, -WEIGHT)))
    assert ops == [FUSED, "rms_norm"]
    expected = np_norm(X + RESIDUAL, WEIGHT)
    np.testing.assert_allclose(results, [expected, -expected], rtol=1e-5)
