"""The command line, and the commands that only list and explain."""

import re
import shutil
from pathlib import Path

import pytest

CALL = ["softmax", "f32[4,64]"]


def chosen(candidates):
    return [candidate["provider"] for candidate in candidates if candidate["chosen"]]


def test_version_and_help(keyway):
    assert re.fullmatch(r"keyway \d+\.\d+\.\d+\n", keyway("--version").stdout)
    assert keyway("run", "--version").stdout == keyway("--version").stdout
    assert "validate" in keyway("--help").stdout
    assert "--provider" in keyway("run", "--help").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Usage"),
        ("provider", 'did you mean "providers"'),
        ("providers --jsno", "--jsno"),
        ("providers extra", "extra"),
        ("explain", "OP"),
        ("--threads 0 providers", "positive integer"),
        ("providers --precision good", "exact, standard, fast"),
        ("new pack --lang rust", "c, cpp"),
    ],
)
def test_wrong_usage(keyway, words, message):
    assert message in keyway.error(*words.split(), status=2)


def test_global_flags_go_before_or_after_the_command(keyway):
    assert chosen(keyway.json("explain", *CALL)) == ["cpu"]
    assert chosen(keyway.json("--prefer", "reference", "explain", *CALL)) == ["reference"]
    assert chosen(keyway.json("explain", "--require", "softmax=reference", *CALL)) == ["reference"]
    assert "with 3 threads" in keyway("explain", *CALL, "--threads", "3").stdout


def test_explain_fails_when_nothing_may_serve(keyway):
    assert "blas" in keyway.error("explain", *CALL, "--require", "blas")


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        (["providers"], "name version path status reason kernels"),
        (["ops"], "name family status"),
        (["kernels", "relu"], "op dtypes device provider entry_point rank state"),
        (["explain", *CALL], "provider entry_point chosen reason"),
    ],
)
def test_a_table_shows_what_its_json_holds(keyway, words, fields):
    rows = keyway.json(*words)
    table = keyway(*words).stdout
    assert rows
    for row in rows:
        assert set(fields.split()) <= row.keys()
        assert row.get("entry_point", row.get("name")) in table


def test_the_page_of_an_op(keyway):
    page = keyway("ops", "rms_norm").stdout
    assert re.search(r"weight +same_as\(x\) +\[N\] +optional", page)
    assert "eps >= 0" in page and "cpu, reference" in page
    assert 'did you mean "rms_norm"' in keyway.error("ops", "rmsnorm")


def test_providers_says_why_a_library_is_rejected(keyway):
    Path("notes.so").write_text("not a library")
    listing = keyway("providers", "--plugin-dir", ".").stdout
    assert "notes is rejected (NotALibrary)" in listing
    assert re.search(r"cpu +\S+ +loaded", listing)


def test_inspect_reads_a_provider(keyway, mat4):
    shutil.copy(mat4 / "mat4.so", "renamed.so")
    (pack,) = keyway.json("inspect", "renamed.so")
    assert (pack["name"], pack["version"]) == ("mat4", "1.0.0")
    assert [(k["op"], k["dtypes"]) for k in pack["kernels"]] == [("matmul", ["f32"] * 3)]
    assert pack["kernels"][0]["when"].startswith("a.shape == b.shape")
    assert "when a.shape == b.shape" in keyway("inspect", "renamed.so").stdout


def test_output_that_cannot_be_written_is_a_failure(keyway, shell):
    assert (
        "cannot write" in shell("sh", "-c", '"$0" ops >/dev/full', keyway.program, status=1).stderr
    )
