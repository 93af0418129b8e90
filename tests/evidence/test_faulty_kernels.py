"""Each kind of faulty kernel is caught for its own cause, by the gate and by `keyway verify`."""

import json
import re
import shlex

import numpy as np
import pytest

RELU = ("elementwise", "relu", "f32[64]")
LEAKY = ("elementwise", "leaky_relu", "f32[64]")
LINEAR = ("structured", "linear", "f32[4,8] f32[16,8]")
HALF = ("structured", "linear", "f16[4,8] f16[16,8]")
WIDE = ("structured", "linear", "f32[1,8] f32[4096,8]")
HUGE = ("structured", "linear", "f32[256,256] f32[256,256]")
LOOK_UP = ("structured", "index_select", "f32[9] i64[4] axis=0")
STRAYED = "wrong result|read or wrote|wrote (between|before|past)"

# For each kernel: a call that it admits, and a pattern for "CASE: FAULT".
FAULTS = {
    # Sizes.
    "relu_tail": (RELU, r"wrong result: y\[.*\] is -.*, expected 0"),
    "relu_counter": (RELU, r"wrong result"),
    "relu_planned_size": (RELU, r"@roomy.*past the end"),
    "linear_tiny_wrong": (LINEAR, r"wrong result: y\[.*3,.*15\]|wrong result: y\[1,1,15\]"),
    "linear_wide_wrong": (WIDE, r"wrong result: y\[.*4095\]"),
    "linear_huge_wrong": (HUGE, r"wrong result.*\(1 of"),
    # Memory that is not the kernel's.
    "relu_read_after": (RELU, r"read or wrote past the end of x"),
    "relu_read_before": (RELU, r"read or wrote before the start of x"),
    "relu_write_after": (RELU, r"wrote past the end of y"),
    "relu_write_before": (RELU, r"wrote before the start of y"),
    "relu_workspace_after": (RELU, r"wrote past the end of the workspace"),
    "relu_workspace_before": (RELU, r"wrote before the start of the workspace"),
    # Layouts, aliasing and packing.
    "relu_dense_input": (RELU, rf"@layouts=(?!dense)\w+\b.*({STRAYED})"),
    "relu_dense_output": (RELU, rf"@layouts=\w+,\w+.*({STRAYED})"),
    "relu_no_broadcast": (RELU, rf"@layouts=(broadcast|splat).*({STRAYED})"),
    "relu_no_reversal": (RELU, rf"@layouts=(reversed|backward).*({STRAYED})"),
    "relu_aligned": (RELU, r"wrong result"),
    "relu_clears_first": (RELU, r"@in_place=x.*wrong result: y.* is 0,"),
    "linear_packs_wrong": (LINEAR, r":const.*wrong result"),
    # Precision.
    "leaky_relu_coarse": (LEAKY, r"an error of (199|200|201) epsilons where the kernel claims 2 "),
    "linear_half_sums": (HALF, r"an error of .* epsilons where the kernel claims 4 "),
    # Special values and shapes.
    "relu_drops_nan": (RELU, r"is 0, expected -?nan"),
    "relu_caps_infinity": (RELU, r"expected inf"),
    "relu_flushes": (RELU, r"is 0, expected [\d.]+e-(38|39|4\d)"),
    "relu_needs_rank": (RELU, r"f32\[\].*unwritten"),
    "linear_empty_sum": (LINEAR, r"f32\[\d+,0\].*unwritten"),
    "look_up_clamps": (LOOK_UP, r"@fill=stray.*KW_OUT_OF_RANGE"),
    "look_up_low_half": (LOOK_UP, r"@fill=stray.*KW_OUT_OF_RANGE"),
    # Inputs, outputs and workspace.
    "relu_scribbles": (RELU, r"changed an input: x\[.*\] is -.* and then 0"),
    "relu_skips_zeros": (RELU, r"unwritten.*expected 0"),
    "relu_reads_output": (RELU, r"is -?nan"),
    "relu_dirty_workspace": (RELU, r"is -?nan"),
    # Claims of the same bits.
    "linear_by_worker": (LINEAR, r"claims to be deterministic"),
    "linear_restless": (LINEAR, r"claims to be deterministic"),
    "linear_by_batch": (LINEAR, r"claims to be batch-invariant"),
    # Attributes and optional operands.
    "leaky_relu_fixed_slope": (LEAKY, r"slope=.*wrong result"),
    "linear_no_bias": (
        ("structured", "linear", "f32[4,8] f32[16,8] f32[16]"),
        r"f32\S+ f32\S+ f32\S+.*wrong result",
    ),
    # What would harm the host.
    "relu_crashes": (RELU, r"crashed with SIGABRT"),
    "relu_exits": (RELU, r"exited with status 0"),
    "relu_hangs": (RELU, r"hung"),
    "relu_changes_rounding": (RELU, r"floating-point mode"),
    "relu_errs": (RELU, r"faulty:relu_errs: the flux is low"),
}

SOUND = {
    "relu_sound": RELU,
    "relu_picky": RELU,
    "leaky_relu_sound": LEAKY,
    "linear_sound": LINEAR,
    "linear_half_sound": HALF,
    "linear_tiny_sound": LINEAR,
    "linear_wide_sound": WIDE,
    "linear_huge_sound": HUGE,
    "linear_packs_sound": LINEAR,
    "look_up_sound": LOOK_UP,
}


@pytest.fixture(scope="module")
def verified(keyway, pack):
    """The rows of `keyway verify --json` by entry point, a failed key before a sound one."""
    rows = [
        row
        for name in ("elementwise", "structured")
        for row in keyway.json("verify", pack(name), status=1)
    ]
    return {row["entry_point"]: row for row in sorted(rows, key=lambda r: r["state"] == "failed")}


def test_every_kernel_of_the_packs_has_a_row_here(verified):
    assert set(verified) == {*FAULTS, *SOUND, "relu_declines"}


@pytest.mark.parametrize("kernel", FAULTS)
def test_verify_finds_the_cause(kernel, verified):
    assert verified[kernel]["state"] == "failed"
    assert re.search(FAULTS[kernel][1], verified[kernel]["reason"])


@pytest.mark.parametrize("kernel", FAULTS)
def test_the_gate_finds_the_cause(kernel, use, explain):
    (library, op, call), cause = FAULTS[kernel]
    use(library)
    row = explain(op, call, "--require", f"faulty:{kernel}", status=1)[kernel]
    assert (row["state"], row["chosen"]) == ("failed", False)
    assert re.search(cause, row["reason"])


@pytest.mark.parametrize("kernel", SOUND)
def test_a_sound_kernel_passes_both(kernel, verified, use, explain):
    library, op, call = SOUND[kernel]
    use(library)
    row = explain(op, call, "--require", f"faulty:{kernel}")[kernel]
    assert (row["state"], row["chosen"]) == ("verified", True)
    assert verified[kernel]["state"] == "verified"
    assert verified[kernel]["passed"] >= 10


def test_declining_every_case_is_no_pass(verified, use, explain):
    use("elementwise")
    row = explain("relu", "f32[64]", "--require", "faulty:relu_declines", status=1)["relu_declines"]
    for each in (row, verified["relu_declines"]):
        assert each["state"] == "unverified"
        assert "declined every case" in each["reason"]


def test_a_decline_of_an_admitted_call_is_reported(keyway, pack, verified):
    assert verified["relu_picky"]["declined"] > 0
    assert verified["relu_sound"]["declined"] == 0
    text = keyway("verify", pack("uneven")).stdout
    assert "DECLINED" not in text
    text = keyway(
        "verify", pack("elementwise"), "--op", "relu", "--case", "f32[3]", status=1
    ).stdout
    assert re.search(r"UNVERIFIED faulty:relu_picky.*\n.*f32\[3\].*not today", text)


@pytest.mark.parametrize(
    ("kernel", "fewest", "most"),
    [
        ("relu_read_after", 1, 1),
        ("relu_errs", 21, 24),
        ("relu_tail", 9, 15),
        ("relu_counter", 65537, 66000),
    ],
)
def test_a_failure_is_shrunk(kernel, fewest, most, verified):
    shape = json.loads(re.match(r"f32(\[.*?\])", verified[kernel]["case"])[1])
    assert fewest <= np.prod(shape) <= most


@pytest.mark.parametrize("kernel", ["leaky_relu_coarse", "linear_packs_wrong", "look_up_clamps"])
def test_the_printed_command_replays_a_failure(kernel, keyway, verified):
    program, *words = shlex.split(verified[kernel]["replay"])
    assert program == "keyway"
    rows = {row["entry_point"]: row for row in keyway.json(*words, status=1)}
    assert rows[kernel]["reason"] == verified[kernel]["reason"]
    assert any(row["state"] == "verified" for row in rows.values())


def test_the_text_names_the_file_the_cause_and_the_replay(keyway, pack):
    text = keyway("verify", pack("elementwise"), "--op", "leaky_relu", status=1).stdout
    assert text.count("FAILED faulty:leaky_relu_") == 2
    assert f"file:   {pack('elementwise')}" in text
    assert re.search(
        r"fault: +wrong result: y.* is .*, expected .*\n +replay: keyway verify ", text
    )
    assert "faulty: 1 kernel verified, 2 failed, 0 unverified" in text


def test_the_next_alternative_serves_in_the_place_of_a_failed_kernel(keyway, use):
    use("elementwise")
    x = np.linspace(-3, 3, 29, dtype=np.float32)
    np.save("x.npy", x)
    done = keyway("run", "relu", "x.npy", "-o", "y.npy", "--prefer", "faulty:relu_crashes")
    assert "faulty:relu_crashes is refused" in done.stderr
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(x, 0))


@pytest.mark.parametrize("kernel", ["relu_tail", "relu_write_after", "relu_changes_rounding"])
def test_the_gate_also_works_in_process(kernel, use, explain):
    use("elementwise")
    options = ("--helper", "in_process", "--require", f"faulty:{kernel}")
    row = explain("relu", "f32[64]", *options, status=1)[kernel]
    assert row["state"] == "failed"
    assert re.search(FAULTS[kernel][1], row["reason"])


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["nobody"], 1, "nobody"),
        (["missing.so"], 1, "missing.so"),
        (["cpu", "--op", "rellu"], 1, 'did you mean "relu"'),
        (["cpu", "--case", "f32[3]"], 2, "exactly one --op"),
        (["cpu", "--op", "relu", "--case", "f32[3] @fill=odd"], 1, "ordinary, same_sign"),
        (["cpu", "--op", "relu", "--case", "f32[3] @colour"], 1, "@colour"),
        (["cpu", "--helper", "never"], 1, "--helper spawn"),
    ],
)
def test_wrong_usage_is_explained(words, status, message, keyway):
    assert message in keyway.error("verify", *words, status=status)
