"""keyway validate and keyway embed."""

import shutil
from pathlib import Path

import pytest

CLEAN = """\
provider { name: "acme"  version: "1.0" }
op {
  name: "acme.scale"  family: "acme"  kernel_class: ELEMENTWISE  status: IMPLEMENTED
  doc: "x times w."
  input  { name: "x"  dtype: "f32 | f16"   shape: "[..., N]" }
  input  { name: "w"  dtype: "same_as(x)"  shape: "[N]" }
  output { name: "y"  dtype: "same_as(w)"  shape: "x.shape" }
  rule: "N >= 2"
  tolerance { scale: EXACT }
  roofline { flops: "numel(x)"  bytes: "bytes(x, w, y)" }
  workload { name: "rows"  call: "f32[8,64] f32[64]" }
  reference_api: "numpy.multiply"
}
kernel { op: "relu"  dtypes: "f32"  in_place: "x" }
"""

# The text to replace, its replacement, and the level and line of the finding.
FAULTS = {
    "syntax": ("rule:", "rule", "schema", 8),
    "unknown field": ("doc:", "docs:", "schema", 4),
    "unknown layout": ('in_place: "x"', "layout: CHANNELS_FIRST", "schema", 14),
    "no family": ('family: "acme"', "", "schema", 2),
    "no flops": ('flops: "numel(x)"', "", "schema", 10),
    "name used twice": ('name: "y"', 'name: "x"', "schema", 7),
    "unknown op": ('op: "relu"', 'op: "rleu"', "signature", 14),
    "unknown operand": ('in_place: "x"', 'in_place: "z"', "signature", 14),
    "rule does not parse": ("N >= 2", "N >=", "shape", 8),
    "rule is no condition": ("N >= 2", "N + 2", "shape", 8),
    "unknown helper": ('"x.shape"', '"widen(x.shape)"', "shape", 7),
    "dangling same_as": ("same_as(w)", "same_as(v)", "dtype", 7),
    "circle of same_as": ("f32 | f16", "same_as(w)", "dtype", 2),
    "forbidden key": ('dtypes: "f32"', 'dtypes: "bool"', "dtype", 14),
    "workload breaks a rule": ("f32[8,64] f32[64]", "f32[8,1] f32[1]", "bench", 11),
    "roofline fails": ('"numel(x)"', '"numel(x) / (N - 64)"', "bench", 11),
}


def write(path, *faults, text=CLEAN):
    for fault in faults:
        old, new, *_ = FAULTS[fault]
        assert old in text
        text = text.replace(old, new, 1)
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(text.encode())
    return path


def places(findings):
    return [(finding["file"], finding["line"], finding["level"]) for finding in findings]


def test_the_bundled_contracts_and_providers_pass(keyway, source_dir, build_dir):
    files = list((source_dir / "contracts").rglob("*.textproto"))
    done = keyway("validate", "--strict", source_dir / "contracts")
    assert done.stdout == f"0 errors and 0 warnings in {len(files)} files\n"
    assert keyway.json("validate", "--strict", *files) == []
    assert (
        keyway.json("validate", "--strict", "cpu", build_dir / "lib/keyway/providers/blas.so") == []
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_finding_has_its_file_line_and_level(keyway, fault):
    *_, level, line = FAULTS[fault]
    report = keyway("validate", write("a.textproto", fault), status=1).stdout
    assert report.startswith(f"a.textproto:{line}: error [{level}]: ")


def test_one_run_reports_everything(keyway):
    write("one/a.textproto", "syntax")
    write("two/b.textproto", "rule does not parse", "dangling same_as", "unknown operand")
    write("three/c.textproto")
    assert places(keyway.json("validate", "one", "two", "three", "missing", status=1)) == [
        ("missing", 0, "schema"),
        ("one/a.textproto", 8, "schema"),
        ("two/b.textproto", 7, "dtype"),
        ("two/b.textproto", 8, "shape"),
        ("two/b.textproto", 14, "signature"),
    ]


def test_a_providers_files_are_checked_together(keyway):
    write("pack/a.textproto")
    write("pack/more/b.textproto", text='kernel { op: "relu"  dtypes: "f32" }')
    (finding,) = keyway.json("validate", "pack", "pack/a.textproto", status=1)
    assert finding["file"] == "pack/more/b.textproto" and "twice" in finding["message"]


def test_levels(keyway):
    file = write("a.textproto", "rule does not parse", "unknown operand")
    assert places(keyway.json("validate", file, "--levels", "schema,shape", status=1)) == [
        (file, 8, "shape")
    ]
    assert "2 findings at other levels" in keyway("validate", "--levels", "dtype", file).stderr
    keyway("validate", write(file, "syntax"), "--levels", "dtype", status=1)
    assert "shapes" in keyway.error("validate", file, "--levels", "shapes", status=2)


def test_strict_turns_a_warning_into_an_error(keyway):
    file = write("a.textproto", text=CLEAN.replace('doc: "x times w."', ""))
    assert "a.textproto:2: warning" in keyway("validate", file).stdout
    assert "a.textproto:2: error" in keyway("validate", file, "--strict", status=1).stdout


def test_a_spec_only_op_gets_the_schema_alone_unless_it_is_named(keyway):
    file = write("a.textproto", "unknown helper", text=CLEAN.replace("IMPLEMENTED", "SPEC_ONLY"))
    assert keyway.json("validate", file) == []
    findings = keyway.json("validate", file, "--check-op", "acme.scale", status=1)
    assert places(findings) == [(file, 7, "shape")]
    assert '"acme.scale"' in keyway.error("validate", write(file), "--check-op", "acme.scael")


def test_verbose_lists_what_passed(keyway):
    listed = keyway("validate", write("a.textproto"), "--verbose").stderr
    assert "op acme.scale" in listed and "kernel acme:relu" in listed


SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "non-ASCII comments": lambda text: text.replace("}\n", "}  # größer, 大きい 🙂\n"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_as_editors_save_it(keyway, form):
    keyway("embed", write("clean.textproto"), "-o", "clean.c")
    keyway("embed", write("saved.textproto", text=SAVED_AS[form](CLEAN)), "-o", "saved.c")
    assert Path("saved.c").read_bytes() == Path("clean.c").read_bytes()
    file = write("bad.textproto", "unknown operand", text=SAVED_AS[form](CLEAN))
    assert places(keyway.json("validate", file, status=1)) == [(file, 14, "signature")]


def test_embed_refuses_bad_contracts_and_keeps_the_old_output(keyway):
    Path("old.c").write_text("precious")
    error = keyway.error("embed", write("a.textproto", "unknown op"), "-o", "old.c")
    assert "a.textproto:14" in error and Path("old.c").read_text() == "precious"
    keyway("embed", write("a.textproto"), "-o", "a.textproto", status=2)
    assert Path("a.textproto").read_text() == CLEAN


def test_an_empty_file_is_noticed(keyway):
    file = write("a.textproto", text="# Nothing yet.\n")
    assert "warning [schema]: it holds no contracts" in keyway("validate", file).stdout
    assert "names no provider" in keyway.error("embed", file, "-o", "a.c")


def test_a_providers_entry_points_must_resolve(keyway, build_project, source_dir):
    shutil.copytree(source_dir / "examples" / "mat4", "mat4")
    source = Path("mat4/mat4.c")
    source.write_text(source.read_text().replace('"matmul_f32"', '"matmul_32"'))
    library = build_project("mat4") / "mat4.so"
    assert "not checked" in keyway("validate", library, "--helper", "never").stdout
    (finding,) = keyway.json("validate", library, status=1)
    assert (finding["file"], finding["level"]) == (str(library), "signature")
    assert "matmul_f32" in finding["message"] and "matmul_32" in finding["message"]


def test_a_file_that_is_no_provider(keyway):
    Path("notes.so").write_text("not a library")
    assert places(keyway.json("validate", "notes.so", status=1)) == [("notes.so", 0, "schema")]


def test_a_feature_that_the_loader_would_not_know_is_a_warning(keyway):
    text = CLEAN.replace('version: "1.0"', 'version: "1.0"  host_features: "zz"')
    Path("a.textproto").write_text(text.replace('in_place: "x"', 'cpu_features: "avx51f"'))
    done = keyway("validate", "a.textproto", "--strict", status=1)
    report = done.stdout + done.stderr
    assert "a.textproto:1: " in report and '"zz"' in report
    assert "a.textproto:14: " in report and 'did you mean "avx512f"' in report
