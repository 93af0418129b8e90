"""Tensor files, judged by NumPy and the safetensors package."""

import io
import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

DTYPES = {
    "f64": "f8",
    "f32": "f4",
    "f16": "f2",
    "i8": "i1",
    "i16": "i2",
    "i32": "i4",
    "i64": "i8",
    "u8": "u1",
    "u32": "u4",
    "bool": "b1",
}
VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4) * 5


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version=version)
    return stream.getvalue()


def npy_with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


def safetensors_bytes(header, data=b"", padding=0):
    text = json.dumps(header).encode() + b" " * padding
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def raw_tensors(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


@pytest.fixture
def copy(keyway):
    return lambda source, target, dtype="f32": keyway(
        "run", "cast", source, f"to={dtype}", "-o", target
    )


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", DTYPES)
def test_npy_dtypes_in_either_byte_order(copy, dtype, order):
    np.save("x.npy", VALUES.astype(order + DTYPES[dtype]))
    copy("x.npy", "y.npy", dtype)
    assert_same(np.load("y.npy"), VALUES.astype(DTYPES[dtype]))


@pytest.mark.parametrize(
    ("array", "version"),
    [
        pytest.param(VALUES, (2, 0), id="version 2"),
        pytest.param(VALUES, (3, 0), id="version 3"),
        pytest.param(np.asfortranarray(VALUES), None, id="Fortran order"),
        pytest.param(np.asfortranarray(VALUES).astype(">f4"), None, id="Fortran and big-endian"),
        pytest.param(np.array(7, np.float32), None, id="rank 0"),
        pytest.param(VALUES.ravel(), None, id="rank 1"),
        pytest.param(VALUES.reshape(1, 2, 1, 3, 1, 2, 2, 1), None, id="rank 8"),
        pytest.param(np.zeros((3, 0, 2), np.float32), None, id="empty"),
    ],
)
def test_npy_forms(copy, array, version):
    Path("x.npy").write_bytes(npy_bytes(array, version))
    copy("x.npy", "y.npy")
    assert_same(np.load("y.npy"), array.astype("<f4"))
    assert (Path("y.npy").stat().st_size - array.nbytes) % 64 == 0


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L, 4L), }\n",
        '{"shape":(2,3,4,),"fortran_order":False,"descr":"<f4"}\n',
    ],
)
def test_npy_headers_of_other_writers(copy, header):
    Path("x.npy").write_bytes(npy_with_header(header, VALUES.tobytes()))
    copy("x.npy", "y.npy")
    assert_same(np.load("y.npy"), VALUES)


@pytest.mark.parametrize("dtype", [*DTYPES, "bf16"])
def test_safetensors_dtypes(copy, dtype):
    values = VALUES.astype(DTYPES.get(dtype, ml_dtypes.bfloat16))
    save_file({"a": VALUES[0], "h.0:w": values}, "x.safetensors")
    copy("x.safetensors:h.0:w", "y.safetensors", dtype)
    assert raw_tensors("y.safetensors") == {"y": raw_tensors("x.safetensors")["h.0:w"]}


def test_f8e4m3_goes_through_safetensors(copy):
    np.save("x.npy", VALUES)
    copy("x.npy", "small.safetensors", "f8e4m3")
    copy("small.safetensors", "y.npy")
    expected = VALUES.astype(ml_dtypes.float8_e4m3fn)
    assert raw_tensors("small.safetensors")["y"]["dtype"] == "F8_E4M3"
    assert raw_tensors("small.safetensors")["y"]["data"] == expected.tobytes()
    assert_same(np.load("y.npy"), expected.astype(np.float32))


@pytest.mark.parametrize("padding", range(4))
def test_safetensors_at_every_alignment(copy, padding):
    header = {"x": entry("F32", [2, 3, 4], 0, 96)}
    Path("x.safetensors").write_bytes(safetensors_bytes(header, VALUES.tobytes(), padding))
    copy("x.safetensors:x", "y.npy")
    assert_same(np.load("y.npy"), VALUES)


def test_an_unknown_dtype_spoils_only_its_tensor(keyway, copy):
    save_file({"x": VALUES, "odd": np.arange(3, dtype=np.uint16)}, "m.safetensors")
    copy("m.safetensors:x", "y.npy")
    assert_same(np.load("y.npy"), VALUES)
    error = keyway.error("run", "relu", "m.safetensors:odd", "-o", "y.npy")
    assert "m.safetensors:odd" in error and "U16" in error
    listed = {tensor["name"]: tensor for tensor in keyway.tensors("m.safetensors")}
    assert (listed["x"]["dtype"], listed["x"]["shape"]) == ("f32", [2, 3, 4])
    assert "U16" in listed["odd"]["problem"]


def test_writing_keeps_the_other_tensors_and_the_metadata(keyway):
    old = {"x": VALUES - 50, "y": VALUES[0], "odd": np.arange(3, dtype=np.uint16)}
    save_file(old, "m.safetensors", metadata={"format": "np"})
    name = 'é "quoted"\\'
    keyway("run", "relu", "m.safetensors:x", "-o", f"m.safetensors:{name}")
    keyway("run", "neg", "m.safetensors:x", "-o", "m.safetensors")
    expected = old | {name: np.maximum(old["x"], 0), "y": -old["x"]}
    saved = load_file("m.safetensors")
    assert saved.keys() == expected.keys()
    for key, values in expected.items():
        assert_same(saved[key], values)
    assert safetensors.safe_open("m.safetensors", "np").metadata() == {"format": "np"}


def test_awkward_file_names(copy):
    folder = Path("lr=0.1 at 12:30 é")
    folder.mkdir()
    (folder / "[X].NPY").write_bytes(npy_bytes(VALUES))
    copy(folder / "[X].NPY", "to=f16.npy")
    copy("to=f16.npy", folder / "y.safetensors:y")
    assert_same(load_file(folder / "y.safetensors")["y"], VALUES)


def npy_of_shape(shape):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


BAD_NPY = {
    "is empty": b"",
    "does not start as a .npy": b"1,2,3\n4,5,6\n",
    "zip archive": b"PK\x03\x04" + bytes(60),
    "version 9": b"\x93NUMPY\x09\x00" + bytes(60),
    "bytes of its header": npy_bytes(VALUES)[:40],
    "95 of the 96 bytes": npy_bytes(VALUES)[:-1],
    "limit of 100 MB": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "not a dict": npy_with_header("{'descr': '<f4', 'shape': (1,)"),
    "structured array": npy_bytes(np.zeros(2, "f4,i4")),
    "<c8": npy_bytes(np.zeros(2, np.complex64)),
    "save those as .safetensors": npy_with_header(
        "{'descr': '<V2', 'fortran_order': False, 'shape': ()}", bytes(2)
    ),
    "rank 9": npy_bytes(np.zeros((1,) * 9, np.float32)),
    "rank 40": npy_of_shape((1,) * 40),
    "negative": npy_of_shape((-1, 2)),
    "overflows": npy_of_shape((2**40, 2**40)),
    "64-bit integers": npy_of_shape((2**70,)),
}
BAD_SAFETENSORS = {
    "ends before its header": b"abc",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "limit of 100 MB": struct.pack("<Q", 100_000_001) + b"{}",
    "not a JSON object": struct.pack("<Q", 200_000) + b"[" * 200_000,
    'no "dtype"': safetensors_bytes({"x": 3}),
    "not a list of sizes": safetensors_bytes({"x": entry("F32", [-1], 0, 4)}, bytes(4)),
    "a start and an end": safetensors_bytes({"x": entry("F32", [1], 4, 0)}, bytes(4)),
    "truncated": safetensors_bytes({"x": entry("F32", [2], 0, 8)}, bytes(7)),
    "needs 12": safetensors_bytes({"x": entry("F32", [3], 0, 8)}, bytes(8)),
    "overflows": safetensors_bytes({"x": entry("F32", [2**62, 4], 0, 0)}),
    "overlap": safetensors_bytes(
        {"x": entry("F32", [2], 4, 12), "y": entry("F32", [2], 0, 8)}, bytes(12)
    ),
    "holds no tensors": safetensors_bytes({}),
}


@pytest.mark.parametrize(
    ("file", "cause"),
    [("x.npy", cause) for cause in BAD_NPY]
    + [("x.safetensors", cause) for cause in BAD_SAFETENSORS],
)
def test_a_bad_file_is_named_with_the_cause(keyway, file, cause):
    Path(file).write_bytes((BAD_NPY if file == "x.npy" else BAD_SAFETENSORS)[cause])
    error = keyway.error("run", "relu", file, "-o", "y.npy")
    assert file in error and cause in error
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("m.safetensors:wieght", 'did you mean "weight"'),
        ("m.safetensors", "holds 2 tensors; name one"),
        ("missing.npy", "No such file"),
        ("x.npy:weight", "holds one tensor"),
        ("x.npz", "use one of .npy, .safetensors"),
    ],
)
def test_a_wrong_name(keyway, word, message):
    save_file({"weight": VALUES, "bias": VALUES[0]}, "m.safetensors")
    assert message in keyway.error("run", "relu", word, "-o", "y.npy")


def test_inspect_shows_values_in_row_major_order(keyway):
    np.save("x.npy", np.asfortranarray(VALUES))
    shown = keyway("inspect", "x.npy").stdout
    assert "[2,3,4]" in shown and "0 5 10 15 20" in shown and "0 to 115" in shown


def test_inspect_keeps_control_characters_from_the_terminal(keyway):
    save_file({"\x1b[2Jx": VALUES}, "m.safetensors")
    assert "\\x1b[2Jx" in keyway("inspect", "m.safetensors").stdout
