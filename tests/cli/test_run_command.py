"""keyway run: operands, attributes, outputs, and what a failure leaves behind."""

import resource
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

X = np.random.default_rng(0).standard_normal((3, 5, 7)).astype(np.float32)


@pytest.fixture(autouse=True)
def inputs(work_in_a_temporary_folder):
    np.save("x.npy", X)
    np.save("row.npy", X[0, 0])
    np.save("ints.npy", np.array([0, 99]))


def snapshot():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("provider", ["cpu", "reference"])
def test_an_absent_operand_and_an_attribute(keyway, provider):
    call = ["layer_norm", "x.npy", "-", "row.npy", "eps=0.5"]
    done = keyway("run", *call, "-o", "y.npy", "--provider", provider)
    x = X.astype(np.float64)
    expected = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.5) + x[0, 0]
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-6)
    assert f"layer_norm ran on {provider}:" in done.stdout


def test_a_list_attribute_after_the_output(keyway):
    keyway("run", "reduce_max", "-o", "y.npy", "x.npy", "axes=0,-1", "keepdims=true")
    np.testing.assert_array_equal(np.load("y.npy"), X.max((0, -1), keepdims=True), strict=True)


def test_an_output_may_replace_an_input(keyway):
    keyway("run", "add", "x.npy", "row.npy", "-o", "x.npy")
    np.testing.assert_array_equal(np.load("x.npy"), X + X[0, 0])


# Has the outputs dx, dweight and dbias.
BACKWARD = "rms_norm_backward x.npy x.npy row.npy eps=0"


def test_several_outputs_share_a_file(keyway):
    keyway(
        "run", *BACKWARD.split(), "-o", "dx.npy", "-o", "d.safetensors:w", "-o", "./d.safetensors"
    )
    saved = load_file("d.safetensors")
    normed = X / np.sqrt(np.mean(X * X, -1, keepdims=True))
    np.testing.assert_allclose(saved["w"], (X * normed).sum((0, 1)), atol=1e-5)
    np.testing.assert_allclose(saved["dbias"], X.sum((0, 1)), atol=1e-5)
    assert np.load("dx.npy").shape == X.shape


def test_an_absent_output_needs_no_file(keyway):
    assert (
        "dweight" not in keyway("run", "rms_norm_backward", "x.npy", "x.npy", "-o", "dx.npy").stdout
    )


FAILURES = {
    "unknown op": ("sofmax x.npy -o old.npy", 1, 'did you mean "softmax"'),
    "wrong dtype": ("softmax ints.npy -o old.npy", 1, "f32"),
    "wrong shape": ("matmul x.npy x.npy -o old.npy", 1, "K"),
    "unknown attribute": ("rms_norm x.npy epsilon=1 -o old.npy", 1, '"eps"'),
    "broken rule": ("rms_norm x.npy eps=-1 -o old.npy", 1, "eps >= 0"),
    "unknown provider": ("relu x.npy -o old.npy --provider cpv", 1, "cpv"),
    "provider without the op": ("relu x.npy -o old.npy --provider blas", 1, "blas"),
    "kernel fails": ("index_select x.npy ints.npy axis=0 -o old.npy", 1, "99"),
    "no dtype in NumPy": ("cast x.npy to=bf16 -o old.npy", 1, ".safetensors"),
    "no output": ("relu x.npy", 2, "--output"),
    "too few outputs": (f"{BACKWARD} -o old.npy", 2, "3 outputs"),
    "too many outputs": ("relu x.npy -o old.npy -o new.npy", 2, "1 output"),
    "last output fails": (f"{BACKWARD} -o new.npy -o old.npy -o zz/i.npy", 1, "zz/i.npy"),
    "one file twice": (f"{BACKWARD} -o new.npy -o old.npy -o ./old.npy", 1, "its own file"),
    "one name twice": (
        f"{BACKWARD} -o new.npy -o y.safetensors:a -o y.safetensors:a",
        1,
        "own name",
    ),
    "reserved name": ("relu x.npy -o y.safetensors:__metadata__", 1, "reserved"),
    "file that cannot be added to": ("relu x.npy -o old.safetensors", 1, "existing file"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_says_why_and_changes_no_file(keyway, case):
    words, status, message = FAILURES[case]
    Path("old.npy").write_text("precious")
    Path("old.safetensors").write_text("precious")
    before = snapshot()
    assert message in keyway.error("run", *words.split(), status=status)
    assert snapshot() == before


def test_a_write_that_stops_halfway_changes_no_file(keyway):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    before = snapshot()
    call = ["run", "fill", "shape=1000,1000", "value=1", "-o", "x.npy", "--provider", "reference"]
    assert "x.npy: cannot write" in keyway(*call, status=1, preexec_fn=limit_file_size).stderr
    assert snapshot() == before
