"""The cuda provider as the command sees it. tests/verify runs `keyway verify cuda`."""

import shutil

import pytest


@pytest.fixture
def library(build_dir):
    path = build_dir / "lib" / "keyway" / "providers" / "cuda.so"
    if not path.exists():
        pytest.skip("the cuda provider was not built")
    return path


def test_without_a_gpu_it_is_skipped_with_the_reason(library, keyway, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (row,) = [row for row in keyway.json("providers") if row["name"] == "cuda"]
    assert row["status"] == "skipped"
    assert "no NVIDIA driver" in row["reason"] or "no GPU can be used" in row["reason"]
    assert keyway.json("explain", "relu", "f32[8]")[0]["provider"] == "cpu"


def test_nothing_links_a_library_of_nvidias(library, build_dir, shell):
    for binary in library, build_dir / "lib" / "libkeyway.so", build_dir / "bin" / "keyway":
        needed = [line for line in shell("ldd", binary).stdout.splitlines() if "=>" in line]
        assert needed and not [line for line in needed if line.strip().startswith("libcu")]


@pytest.mark.parametrize(("tier", "entry"), [("standard", "matmul"), ("fast", "matmul_tf32")])
def test_tf32_needs_the_fast_tier(gpu, keyway, monkeypatch, tier, entry):
    monkeypatch.setenv("KEYWAY_PRECISION", tier)
    rows = keyway.json("explain", "matmul", "f32[2048,2048]", "f32[2048,2048]", "device=cuda")
    assert [row["entry_point"] for row in rows if row["chosen"]] == [entry]


@pytest.mark.parametrize(
    ("attrs", "served"),
    [("stride=4,3", True), ("dilation=1,3", True), ("stride=4,3 dilation=1,3", False)],
)
def test_a_geometry_that_crashes_cudnn_never_reaches_it(gpu, keyway, attrs, served):
    call = f"conv_transpose2d f32[1,1,3,3] f32[1,4,4,1] {attrs} device=cuda"
    rows = keyway.json("explain", *call.split(), status=None)
    assert any(row["chosen"] for row in rows) == served


@pytest.mark.parametrize(
    ("op", "case"),
    [
        ("conv2d", "f16[1,20,1,1] f16[10,4,1,1] groups=5 @seed=4665"),
        ("conv2d", "f32[1,20,3,3] f32[20,4,3,2] stride=1,3 groups=5 @seed=2141"),
        ("conv2d", "bf16[1,62,1,1] bf16[4,31,1,1] groups=2 @fill=tiny @seed=2339"),
        ("conv_transpose2d", "bf16[1,12,1,1] bf16[12,1,1,3] groups=3 @seed=8440"),
        ("conv_transpose2d", "bf16[3,3,1,1] bf16[3,91,2,2] @fill=tiny @seed=6116"),
    ],
)
def test_shapes_that_tensor_cores_get_wrong_are_right(gpu, keyway, op, case):
    keyway("verify", "cuda", "--op", op, "--case", case)


def test_after_tuning_only_large_products_of_host_tensors_go_to_the_gpu(
    gpu, keyway, monkeypatch, tmp_path
):
    def winner(n):
        rows = keyway.json("explain", "matmul", f"f32[{n},{n}]", f"f32[{n},{n}]")
        return next(row["provider"] for row in rows if row["chosen"])

    monkeypatch.setenv("KEYWAY_CACHE_DIR", str(tmp_path))
    assert winner(8192) != "cuda"
    for n in 64, 4096:
        keyway("tune", "matmul", f"f32[{n},{n}]", f"f32[{n},{n}]")
    assert winner(64) != "cuda"
    assert winner(8192) == "cuda"


def test_memcheck_finds_nothing(gpu, keyway, shell):
    """Canaries catch stray writes. This catches reads, in the kernels that compute most offsets."""
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None:
        pytest.skip("compute-sanitizer is not installed")
    ops = [word for op in ("qmatmul", "gather", "layer_norm") for word in ("--op", op)]
    verify = keyway.program, "verify", "cuda", "--helper", "in_process", *ops
    done = shell(sanitizer, "--error-exitcode", 3, *verify, status=None)
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer cannot run on this machine")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ERROR SUMMARY: 0 errors" in done.stdout
