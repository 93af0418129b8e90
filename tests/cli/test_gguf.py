"""GGUF files, judged by the gguf package."""

import re
import struct
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 3, 256)).astype(np.float32)
SCALARS = {"f64": "f8", "f32": "f4", "f16": "f2", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8"}
BLOCKS = [kind for kind in gguf.quants._type_traits if kind != Type.BF16]
METADATA = {
    "u8": (Value.UINT8, 255),
    "i8": (Value.INT8, -128),
    "u16": (Value.UINT16, 65535),
    "i16": (Value.INT16, -32768),
    "u32": (Value.UINT32, 2**32 - 1),
    "i32": (Value.INT32, -(2**31)),
    "u64": (Value.UINT64, 2**64 - 1),
    "i64": (Value.INT64, -(2**63)),
    "f32": (Value.FLOAT32, 0.1),
    "f64": (Value.FLOAT64, 1e-300),
    "bool": (Value.BOOL, True),
    "string": (Value.STRING, "naïve text"),
}


def save(path, tensors, prepare=lambda writer: None, **options):
    """A tensor is an array, or a type and its bytes."""
    writer = gguf.GGUFWriter(path, "test", **options)
    prepare(writer)
    for name, tensor in tensors.items():
        kind, data = tensor if isinstance(tensor, tuple) else (None, tensor)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def add_metadata(writer):
    for name, (kind, value) in METADATA.items():
        writer.add_key_value(f"one.{name}", value, kind)
        writer.add_key_value(f"two.{name}", [value, value], Value.ARRAY, sub_type=kind)
    writer.add_array("tokens", [f"t{i}\n" for i in range(1000)])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_string("template", "first\nsecond")


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def entry(name="w", dims=(8,), kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, offset)


def setting(key, value):
    return text(key) + struct.pack("<II", Value.UINT32, value)


def by_hand(entries=(), metadata=(), data=bytes(64), version=3, counts=None):
    counts = counts or (len(entries), len(metadata))
    header = b"GGUF" + struct.pack("<IQQ", version, *counts) + b"".join([*metadata, *entries])
    return header + bytes(-len(header) % 32) + data


@pytest.fixture
def read(keyway):
    def through(source, op="contiguize"):
        keyway("run", op, source, "-o", "read.npy", "--provider", "reference")
        return np.load("read.npy")

    return through


@pytest.mark.parametrize("name", SCALARS)
def test_scalars_go_both_ways(keyway, read, name):
    x = (X * 20).astype(SCALARS[name])
    save("in.gguf", {"odd": np.ones(3, np.int8), "x": x})
    np.testing.assert_array_equal(read("in.gguf:x"), x, strict=True)
    keyway("run", "contiguize", "read.npy", "-o", "out.gguf:x")
    np.testing.assert_array_equal(load("out.gguf")["x"].data, x, strict=True)


def test_bf16_goes_both_ways(keyway):
    x = X.astype(ml_dtypes.bfloat16).view(np.uint8)
    save("in.gguf", {"x": (Type.BF16, x)})
    assert keyway.tensors("in.gguf")[0]["dtype"] == "bf16"
    keyway("run", "contiguize", "in.gguf", "-o", "out.gguf:x")
    assert load("out.gguf")["x"].tensor_type == Type.BF16
    np.testing.assert_array_equal(load("out.gguf")["x"].data, x, strict=True)


@pytest.mark.parametrize("kind", BLOCKS, ids=lambda kind: kind.name)
def test_blocks_are_read(keyway, read, kind):
    length, size = gguf.GGML_QUANT_SIZES[kind]
    data = RANDOM.integers(0, 256, (3, 2 * size), np.uint8)
    save("m.gguf", {"odd": np.ones(3, np.int8), "w": (kind, data)})
    (listed,) = keyway.tensors("m.gguf:w")
    assert (listed["dtype"].upper(), listed["shape"]) == (kind.name, [3, 2 * length])
    with np.errstate(all="ignore"):
        want = gguf.dequantize(data, kind)
    np.testing.assert_array_equal(read("m.gguf:w", "dequantize"), want, strict=True)


@pytest.mark.parametrize("name", ["q4_0", "q8_0", "q4_K", "q6_K", "iq4_nl", "mxfp4"])
def test_blocks_are_written(keyway, read, name):
    np.save("x.npy", X)
    keyway("run", "quantize", "x.npy", f"to={name}", "-o", "out.gguf")
    (tensor,) = load("out.gguf").values()
    assert (tensor.tensor_type.name, list(tensor.shape)) == (name.upper(), [256, 3, 2])
    decoded = gguf.dequantize(tensor.data, tensor.tensor_type)
    np.testing.assert_array_equal(read("out.gguf", "dequantize"), decoded, strict=True)
    assert np.std(decoded - X) < 0.13


def test_inspect_shows_every_type_of_metadata(keyway):
    save("m.gguf", {"x": X}, add_metadata)
    lines = keyway("inspect", "m.gguf").stdout.split("Metadata\n")[1].splitlines()
    shown = {row[0]: row[1:] for line in lines if (row := line.split(maxsplit=2))}
    for name, (_, value) in METADATA.items():
        one = str(value).lower()
        item = f'"{one}"' if name == "string" else one
        assert shown[f"one.{name}"] == [name, one]
        assert shown[f"two.{name}"] == [f"{name}[2]", f"[{item}, {item}]"]
    assert shown["tokens"][0] == "string[1000]"
    assert re.fullmatch(r'\["t0\\n", .*"t7\\n", \.\.\.\]', shown["tokens"][1])
    assert shown["nested"] == ["array[2]", "[[1, 2], [3]]"]
    assert shown["template"] == ["string", "first ..."]


@pytest.mark.parametrize("alignment", [1, 8, 32, 4096])
def test_adding_keeps_the_metadata_the_alignment_and_the_order(keyway, read, alignment):
    def prepare(writer):
        writer.add_custom_alignment(alignment)
        add_metadata(writer)

    odd = np.arange(3, dtype=np.int8)
    save("m.gguf", {"a": odd, "b": odd, "c": X}, prepare)
    save("want.gguf", {"a": odd, "b": X, "c": X, "d": odd}, prepare)
    np.testing.assert_array_equal(read("m.gguf:c"), X)
    keyway("run", "contiguize", "m.gguf:c", "-o", "m.gguf:b")
    keyway("run", "contiguize", "m.gguf:a", "-o", "m.gguf:d")
    assert Path("m.gguf").read_bytes() == Path("want.gguf").read_bytes()


def test_version_2_and_empty_tensors_and_rank_0(read):
    entries = [entry("scalar", ()), entry("empty", (4, 0), offset=32)]
    Path("m.gguf").write_bytes(by_hand(entries, data=struct.pack("<f", 1.5), version=2))
    np.testing.assert_array_equal(read("m.gguf:scalar"), np.float32(1.5), strict=True)
    assert read("m.gguf:empty").shape == (0, 4)


@pytest.fixture
def parts():
    save("m.gguf", {f"t{i}": X + i for i in range(5)}, split_max_tensors=2, small_first_shard=True)
    return sorted(Path().glob("m-*.gguf"))


def test_any_part_of_a_split_file_stands_for_the_whole(keyway, read, parts):
    assert len(parts) == 4
    for part in parts:
        assert [t["name"] for t in keyway.tensors(part)] == [f"t{i}" for i in range(5)]
    assert "general.architecture" in keyway("inspect", parts[2]).stdout
    for i in range(5):
        np.testing.assert_array_equal(read(f"{parts[0]}:t{i}"), X + i)


def test_faults_of_split_files_are_named(keyway, parts):
    before = parts[1].read_bytes()
    assert "one of 4 parts" in keyway.error("run", "neg", f"{parts[0]}:t0", "-o", parts[1])
    assert parts[1].read_bytes() == before
    parts[2].rename("renamed.gguf")
    assert f"{parts[2]} is missing" in keyway.error("inspect", parts[0])
    assert 'end in "-00003-of-00004.gguf"' in keyway.error("inspect", "renamed.gguf")
    parts[2].write_bytes(before[:-100])
    assert re.search(f"{parts[2]}: .*truncated", keyway.error("inspect", parts[0]))
    save(parts[2], {"stranger": X})
    assert "not a part of the same model" in keyway.error("inspect", parts[0])


def test_an_unknown_type_spoils_only_its_own_tensor(keyway, read):
    values, strange = np.arange(8, dtype=np.float32), bytes(range(64))
    entries = [entry("strange", (100,), kind=999), entry("w", offset=64)]
    Path("m.gguf").write_bytes(by_hand(entries, data=strange + values.tobytes()))
    problems = [tensor["problem"] for tensor in keyway.tensors("m.gguf")]
    assert "unknown GGUF type 999" in problems[0] and problems[1] == ""
    message = keyway.error("run", "dequantize", "m.gguf:strange", "-o", "y.npy")
    assert "m.gguf:strange: has the unknown GGUF type 999" in message
    np.testing.assert_array_equal(read("m.gguf:w"), values)
    keyway("run", "neg", "m.gguf:w", "-o", "m.gguf:w")
    assert Path("m.gguf").read_bytes() == by_hand(entries, data=strange + (-values).tobytes())


def array(item_type, count):
    return struct.pack("<IQ", item_type, count)


ARRAY = text("k") + struct.pack("<I", Value.ARRAY)
FAULTS = {
    "not a GGUF file": b"tjgg" + bytes(60),
    "version 1,": by_hand(version=1),
    "version 4,": by_hand(version=4),
    "big-endian": by_hand(version=3 << 24),
    f"{2**63} tensors": by_hand(counts=(2**63, 0)),
    f"{2**64 - 1} metadata keys": by_hand(counts=(0, 2**64 - 1)),
    "5000 tensors do not fit": by_hand(counts=(5000, 0)),
    "300000 tensors, over the limit": by_hand(counts=(300_000, 0), data=bytes(8_000_000)),
    f"{2**40} bytes of text": by_hand(metadata=[struct.pack("<Q", 2**40)]),
    f'"k": claims a count of {2**61} items': by_hand(metadata=[ARRAY + array(Value.INT64, 2**61)]),
    "nests arrays": by_hand(metadata=[ARRAY + array(Value.ARRAY, 1) * 1000]),
    "unknown value type 13": by_hand(metadata=[text("k") + struct.pack("<I", 13)]),
    '"k" twice': by_hand(metadata=[setting("k", 1), setting("k", 2)]),
    "alignment is 0": by_hand(metadata=[setting("general.alignment", 0)]),
    "alignment is 24": by_hand(metadata=[setting("general.alignment", 24)]),
    "part 4 of 2": by_hand(metadata=[setting("split.count", 2), setting("split.no", 3)]),
    "rank 9": by_hand([entry(dims=(1,) * 9)]),
    "overflows": by_hand([entry(dims=(2**40, 2**40))]),
    "negative dim": by_hand([entry(dims=(2**63,))]),
    "multiple of the block length": by_hand([entry(dims=(33,), kind=Type.Q4_0)]),
    '"w": its offset, 64, is past the end': by_hand([entry(offset=64)]),
    f"{2**64 - 32}, is past the end": by_hand([entry(offset=2**64 - 32)]),
    "multiple of the alignment": by_hand([entry(offset=4)]),
    '"w": is truncated': by_hand([entry(dims=(17,))]),
    "overlap": by_hand([entry("a", (16,)), entry("b", offset=32)]),
    'two tensors named "w"': by_hand([entry(), entry(offset=32)]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_damaged_file_is_refused_with_its_cause(keyway, cause):
    Path("m.gguf").write_bytes(FAULTS[cause])
    message = keyway.error("inspect", "m.gguf")
    assert "m.gguf: " in message and cause in message


def test_a_file_cut_anywhere_is_called_truncated(keyway):
    save("whole.gguf", {"a": X, "b": X}, add_metadata)
    whole = Path("whole.gguf").read_bytes()
    start = gguf.GGUFReader("whole.gguf").data_offset
    for size in [2, 6, 20, *range(30, 900, 67), *range(start - 200, start + 1, 20), -1]:
        Path("m.gguf").write_bytes(whole[:size])
        assert "truncated" in keyway.error("inspect", "m.gguf"), size


@pytest.mark.parametrize(
    ("call", "target", "remedy"),
    [
        (["cast", "x.npy", "to=u8"], "y.gguf", "write a .safetensors file"),
        (["quantize", "x.npy", "to=q8_0"], "y.safetensors", "write a .gguf file"),
        (["quantize", "x.npy", "to=q8_0"], "y.npy", "write a .gguf file"),
    ],
)
def test_a_dtype_that_a_file_lacks_is_refused(keyway, call, target, remedy):
    np.save("x.npy", X)
    assert remedy in keyway.error("run", *call, "-o", target)
    assert not Path(target).exists()
