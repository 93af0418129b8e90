"""The projects in examples/."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 4, 4), (10_000, 4, 4)])
def test_mat4_multiplies(keyway, mat4, shape):
    a, b = RANDOM.integers(-9, 10, (2, *shape)).astype(np.float32)
    np.save("a.npy", a)
    np.save("b.npy", b)
    call = ["matmul", "a.npy", "b.npy", "-o", "y.npy", "--provider", "mat4"]
    keyway("--plugin-dir", mat4, "run", *call)
    np.testing.assert_array_equal(np.load("y.npy"), a @ b)


def test_mat4_ranks_first_at_its_key_and_leaves_other_shapes(keyway, mat4):
    kernels = keyway.json("--plugin-dir", mat4, "kernels", "matmul")
    assert [kernel["rank"] for kernel in kernels if kernel["provider"] == "mat4"] == [1]
    for shapes in [("f32[8,8]", "f32[8,8]"), ("f32[2,4,4]", "f32[4,4]"), ("f32[4,3]", "f32[3,4]")]:
        candidates = keyway.json("--plugin-dir", mat4, "explain", "matmul", *shapes)
        assert [c["chosen"] for c in candidates if c["provider"] == "mat4"] == [False]


def test_mat4_passes_its_own_ctest(shell, mat4):
    shell("ctest", "--test-dir", mat4, "--no-tests=error")


def test_wrong_tail_is_refused_even_where_it_would_be_right(keyway, shell, wrong_tail):
    x = RANDOM.standard_normal((3, 16)).astype(np.float32)
    np.save("x.npy", x)
    done = keyway("--plugin-dir", wrong_tail, "run", "softmax", "x.npy", "-o", "y.npy")
    assert "ran on cpu:" in done.stdout
    expected = np.exp(x, dtype=float) / np.exp(x, dtype=float).sum(-1, keepdims=True)
    np.testing.assert_allclose(np.load("y.npy"), expected, rtol=1e-5)
    kernels = keyway.json("--plugin-dir", wrong_tail, "kernels", "softmax")
    assert [k["state"] for k in kernels if k["provider"] == "wrong_tail"] == ["failed"]
    assert shell("ctest", "--test-dir", wrong_tail, status=None).returncode != 0


@pytest.fixture(scope="module")
def add_norm(build_project, source_dir):
    return build_project(source_dir / "examples" / "add_norm")


def test_add_norm_passes_its_own_ctest(shell, add_norm):
    shell("ctest", "--test-dir", add_norm, "--no-tests=error")


@pytest.mark.parametrize(
    ("pack", "call", "rival"),
    [
        ("mat4", "matmul f32[1024,4,4] f32[1024,4,4]", "cpu"),
        ("add_norm", "add_norm.add_rms_norm", "recipe"),
    ],
)
def test_the_tutorials_benchmarks_time_both_sides(request, keyway, pack, call, rival):
    folder = request.getfixturevalue(pack)
    rows = keyway.json("--threads", 1, "--plugin-dir", folder, "bench", *call.split())
    assert {pack, rival} <= {row["provider"] for row in rows}


@pytest.mark.parametrize("prefix", ["build_dir", "install_dir"])
def test_embed(request, shell, build_project, source_dir, prefix):
    built = build_project(source_dir / "examples" / "embed", request.getfixturevalue(prefix))
    lines = shell(built / "embed").stdout.splitlines()
    weights = np.array([[1, 0, -1, 0], [0, 1, 0, -1], [0.5, 0.5, 0.5, 0.5]])
    for line, x in zip(lines[1:], [[1, 2, 3, 4], [4, 0, -1, 0]], strict=True):
        scores = np.exp(weights @ x)
        printed = [float(word) for word in line.split()[:3]]
        np.testing.assert_allclose(printed, scores / scores.sum(), atol=1e-4)
        assert "cpu:softmax" in line
