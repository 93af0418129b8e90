"""Policy from the environment, lockfiles, traces and recorded calls."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

NEG = ("neg", "f32[64]")


def chosen(keyway, *words, **variables):
    done = keyway("explain", *words, "--json", env=os.environ | variables)
    return next(row["provider"] for row in json.loads(done.stdout) if row["chosen"])


@pytest.fixture
def probe(build_dir):
    """The flags that add a pack with a correct neg and abs."""
    Path("packs").mkdir()
    shutil.copy(build_dir / "tests/api/packs/api_probe.so", "packs")
    return "--plugin-dir", "packs"


def test_flags_outrank_the_environment(keyway):
    assert chosen(keyway, *NEG) == "cpu"
    assert chosen(keyway, *NEG, KEYWAY_PREFER="reference") == "reference"
    assert chosen(keyway, *NEG, KEYWAY_REQUIRE="neg=reference") == "reference"
    assert chosen(keyway, *NEG, "--require", "cpu", KEYWAY_REQUIRE="reference") == "cpu"


def test_a_misspelt_preference_or_option_is_reported(keyway):
    assert 'did you mean "cpu"' in keyway("explain", *NEG, "--prefer", "cpuu").stderr
    done = keyway("explain", *NEG, env=os.environ | {"KEYWAY_PROVIDER_OPTIONS": "cpu.isa=avx5"})
    assert "isa=avx5" in done.stderr


@pytest.mark.parametrize("variable", ["KEYWAY_PRECISION", "KEYWAY_DETERMINISTIC"])
def test_a_bad_variable_is_named(keyway, variable):
    done = keyway("explain", *NEG, status=1, env=os.environ | {variable: "very"})
    assert variable in done.stderr and "very" in done.stderr


def test_a_lockfile_holds_against_a_new_pack_and_a_preference(keyway, probe):
    keyway("lock", "neg")
    assert chosen(keyway, *NEG, *probe, "--prefer", "probe") == "probe"
    assert chosen(keyway, *NEG, *probe, "--prefer", "probe", KEYWAY_LOCKFILE="keyway.lock") == "cpu"


def test_a_lockfile_fails_without_what_it_pins(keyway, probe):
    keyway("lock", "neg", *probe, "--prefer", "probe")
    assert chosen(keyway, *NEG, *probe, "--lockfile", "keyway.lock") == "probe"
    message = keyway.error("explain", *NEG, "--lockfile", "keyway.lock")
    assert "keyway.lock: cannot be followed" in message and "probe" in message
    assert "cpu" in keyway("providers", "--lockfile", "keyway.lock").stdout
    keyway("lock", "neg", env=os.environ | {"KEYWAY_LOCKFILE": "keyway.lock"})
    assert chosen(keyway, *NEG, "--lockfile", "keyway.lock") == "cpu"


def test_only_an_exact_lockfile_pins_the_binary(keyway, probe):
    keyway("lock", "neg", *probe, "--prefer", "probe", "-o", "loose.lock")
    keyway("lock", "neg", *probe, "--prefer", "probe", "-o", "exact.lock", "--exact")
    assert chosen(keyway, *NEG, *probe, "--lockfile", "exact.lock") == "probe"
    with open("packs/api_probe.so", "ab") as library:
        library.write(b"rebuilt")
    assert chosen(keyway, *NEG, *probe, "--lockfile", "loose.lock") == "probe"
    assert "pins the binary" in keyway.error("explain", *NEG, *probe, "--lockfile", "exact.lock")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"probe\x12\x031.0", b"probe\x12\x032.0", "version 2.0 is here"),
        (b"numel(x) <= 8", b"numel(x) <= 7", "the contract of probe:abs_f32"),
    ],
)
def test_a_lockfile_pins_the_version_and_the_contract(keyway, probe, old, new, cause):
    keyway("lock", "abs", *probe, "--prefer", "probe")
    library = Path("packs/api_probe.so")
    library.write_bytes(library.read_bytes().replace(old, new))
    assert cause in keyway.error("explain", *NEG, *probe, "--lockfile", "keyway.lock")


def test_a_lockfile_that_is_cut_short_is_refused(keyway):
    keyway("lock", "neg")
    whole = Path("keyway.lock").read_bytes()
    for size in (0, 2, len(whole) // 2, len(whole) - 3):
        Path("cut.lock").write_bytes(whole[:size])
        assert "cut.lock: is damaged" in keyway.error("explain", *NEG, "--lockfile", "cut.lock")


def test_a_run_is_traced_and_recorded(keyway):
    np.save("x.npy", np.ones((2, 3), np.float32))
    environment = os.environ | {"KEYWAY_TRACE": "trace.json", "KEYWAY_RECORD": "calls.txt"}
    keyway("run", "reduce_sum", "x.npy", "axes=1", "-o", "y.npy", env=environment)

    (event,) = (e for e in json.loads(Path("trace.json").read_text()) if e["ph"] == "X")
    assert event["name"] == "reduce_sum" and event["dur"] > 0
    assert event["args"]["kernel"].startswith("cpu:")
    assert Path("calls.txt").read_text() == "reduce_sum f32[2,3] axes=1\n"

    keyway("lock", "neg", "--calls", "calls.txt", "--prefer", "reference")
    locked = ("axes=1", "--lockfile", "keyway.lock")
    assert chosen(keyway, "reduce_sum", "f32[2,3]", *locked) == "reference"
    assert chosen(keyway, "reduce_sum", "f32[2,4]", *locked) == "cpu"
