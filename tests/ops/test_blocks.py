"""Block types: decoding and encoding against the gguf package, and the ops that move blocks."""

import hashlib
import re

import gguf
import lattices
import numpy as np
import pytest

from host import Blocks, KeywayError

LATTICE = "iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s".split()
# The RMS error of llama.cpp's encoder on standard normal data.
SEARCHED = dict(q2_K=0.297, q3_K=0.151, q4_K=0.0716, q5_K=0.0362, q6_K=0.0178)
SEARCHED |= dict(iq4_nl=0.0788, iq4_xs=0.0769, nvfp4=0.0952)
FIXED_IN_GGUF = "q4_0 q4_1 q5_0 q5_1 q8_0 tq1_0 tq2_0 mxfp4".split()
FIXED = [*FIXED_IN_GGUF, *"q8_1 q8_K q1_0 q2_0 pq2_0 ptq1_0".split()]
ENCODABLE = [*FIXED, *SEARCHED]
ALL = [*ENCODABLE, *LATTICE]


def in_gguf(name):
    return gguf.GGMLQuantizationType[name.upper()]


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def bits(values):
    """Tells the two zeros apart, and no NaN from another."""
    return np.where(np.isnan(values), np.float32(np.nan), values).view(np.uint32)


@pytest.fixture
def random_blocks(host):
    def draw(name, *shape):
        row = shape[-1] * host.block_types[name]["block_bytes"]
        return Blocks(name, np.random.default_rng(2).integers(0, 256, (*shape[:-1], row), np.uint8))

    return draw


@pytest.mark.parametrize("name", [*FIXED_IN_GGUF, *SEARCHED, *LATTICE])
def test_dequantize_equals_gguf_on_random_bytes(run, provider, random_blocks, name):
    q = random_blocks(name, 256, 8)
    with np.errstate(all="ignore"):
        expected = gguf.quants.dequantize(q.data, in_gguf(name))
    np.testing.assert_array_equal(bits(run("dequantize", q, provider=provider)), bits(expected))


def fields(data, width):
    return (data[..., None] >> np.arange(0, 8, width) & 2**width - 1).reshape(len(data), -1)


def digits(run, count):
    return np.hstack([run.astype(int) * 3**k % 256 * 3 >> 8 for k in range(count)])


# For the types that gguf does not decode: where the scale is, and the levels.
DEFINITIONS = {
    "q8_1": (0, "<f2", lambda b: b[:, 4:].view(np.int8)),
    "q8_K": (0, "<f4", lambda b: b[:, 4:260].view(np.int8)),
    "q1_0": (0, "<f2", lambda b: 2 * fields(b[:, 2:], 1) - 1),
    "q2_0": (0, "<f2", lambda b: fields(b[:, 2:], 2) - 1),
    "pq2_0": (0, "<f2", lambda b: fields(b[:, 2:], 2) - 1),
    "ptq1_0": (
        26,
        "<f2",
        lambda b: (
            np.hstack([digits(b[:, :16], 5), digits(b[:, 16:24], 5), digits(b[:, 24:26], 4)]) - 1
        ),
    ),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_dequantize_follows_the_definition(run, provider, random_blocks, name):
    q = random_blocks(name, 1024, 1)
    start, scale, levels = DEFINITIONS[name]
    d = q.data[:, start : start + np.dtype(scale).itemsize].copy().view(scale)
    with np.errstate(all="ignore"):
        expected = d.astype(np.float32) * levels(q.data).astype(np.float32)
    np.testing.assert_array_equal(bits(run("dequantize", q, provider=provider)), bits(expected))


TERNARY = ([1, -1, 0] * 43)[:128]
# The type, its input, the block and its values. Zeros follow each.
EXAMPLES = [
    ("q8_1", [127, -1, 2.5], "003C08587FFF03", [127, -1, 3]),
    ("mxfp4", [12, -3, 1, 5.5], "80070B0105", [12, -3, 1, 6]),
    ("nvfp4", [3, -1.5, 0.25, 1.1], "30000000070D0104", [3, -1.5, 0.25, 1]),
    ("q1_0", [2, -1, -0.5, 0.5] * 32, "003C" + "99" * 16, [1, -1, -1, 1] * 32),
    ("q2_0", [-0.5, 0.1, 0.5, 0.3] * 16, "0038" + "A4" * 16, [-0.5, 0, 0.5, 0.5] * 16),
    ("pq2_0", [-0.5, 0.1, 0.5, 0.3] * 32, "0038" + "A4" * 32, [-0.5, 0, 0.5, 0.5] * 32),
    ("ptq1_0", TERNARY, "BB3194" * 5 + "BB6CCF456CCF456CCFCE43003C", TERNARY),
]


@pytest.mark.parametrize(("name", "x", "block", "values"), EXAMPLES, ids=[e[0] for e in EXAMPLES])
def test_worked_examples(host, run, provider, name, x, block, values):
    kind = host.block_types[name]
    x, values = (np.pad(np.float32(v), (0, kind["block_length"] - len(v))) for v in (x, values))
    data = np.frombuffer(bytes.fromhex(block).ljust(kind["block_bytes"], b"\0"), np.uint8)
    np.testing.assert_array_equal(run("dequantize", Blocks(name, data), provider=provider), values)
    if name in FIXED:
        np.testing.assert_array_equal(run("quantize", x, to=name, provider=provider).data, data)


def test_the_lattices_have_the_published_hashes():
    hashes = {}
    header = lattices.HEADER.read_text("utf-8")
    for width, name, *lists in re.findall(
        r", (\d)> (\w+) = \{\{(.*?)\}, \{(.*?),\n\}", header, re.S
    ):
        levels, rows = (np.array(text.split(","), int) for text in lists)
        size = 16 // int(width)
        table = levels[rows[:, None] >> np.arange(0, 16, size) & 2**size - 1].astype(np.int8)
        hashes[name] = hashlib.sha256(table.tobytes()).hexdigest()[:16]
    assert hashes == {
        "kIq1": "07540ffc1aeaf6ad",
        "kIq2Xxs": "05826b5d3e472a3a",
        "kIq2Xs": "06e47aaca60b4dc1",
        "kIq2S": "e1aa1473412b0552",
        "kIq3Xxs": "46e35f5a997efdee",
        "kIq3S": "bd1af4945a1717c6",
    }


@pytest.mark.parametrize("name", FIXED_IN_GGUF)
def test_fixed_rules_give_the_bytes_of_gguf(run, provider, name):
    x = normal(96, 512) * np.geomspace(1e-6, 1e3, 96, dtype=np.float32)[:, None]
    # Zeros, a constant, and values that tie for the peak and in rounding.
    x[0], x[1], x[2:10] = 0, -0.3, np.clip(np.round(8 * normal(8, 512)) / 4, -2, 2) + 0
    expected = gguf.quants.quantize(x, in_gguf(name))
    np.testing.assert_array_equal(run("quantize", x, to=name, provider=provider).data, expected)


def test_q8_k_has_its_scale_codes_and_sums(run, provider):
    x = normal(40, 256)
    data = run("quantize", x, to="q8_K", provider=provider).data
    r = np.float32(-127) / np.take_along_axis(x, np.abs(x).argmax(1)[:, None], 1)
    codes = np.rint(x * r).astype(np.int8)
    sums = codes.reshape(40, 16, 16).sum(2, dtype=np.int16)
    np.testing.assert_array_equal(data, np.hstack([v.view(np.uint8) for v in (1 / r, codes, sums)]))
    assert not run("quantize", 0 * x, to="q8_K", provider=provider).data.any()


@pytest.mark.parametrize("name", SEARCHED)
def test_searches_err_no_more_than_llama_cpp(run, provider, name):
    x = normal(64, 1024)
    q = run("quantize", x, to=name, provider=provider)
    error = gguf.quants.dequantize(q.data, in_gguf(name)) - x
    assert np.sqrt(np.mean(error**2)) <= 1.01 * SEARCHED[name]


@pytest.mark.parametrize("name", ENCODABLE)
def test_extreme_blocks_stay_finite(run, provider, name):
    largest = np.finfo(np.float32).max
    sizes = np.float32([0, 1e-45, 1e-38, 1e-20, 1e-7, 1, 7e4, 1e7, 1e20, largest])[:, None, None]
    ones = np.ones(256)
    shapes = np.float32(
        [ones, -ones, np.resize([1, -1], 256), np.eye(256)[7], np.tanh(normal(256))]
    )
    x = sizes * shapes
    q = run("quantize", x, to=name, provider=provider)
    y = run("dequantize", q, provider=provider).astype(float)
    assert np.isfinite(y).all()
    assert not y[0].any()
    # A constant survives, and what saturates keeps its sign.
    np.testing.assert_allclose(y[5, :2], x[5, :2], rtol=0.01)
    assert (y[6:, 0] > 1000).all()
    if name not in ("q4_1", "q5_1"):
        assert (y[6:, 1] < -1000).all()
    if name in FIXED:
        np.testing.assert_array_equal(
            q.data, run("quantize", x, to=name, provider="reference").data
        )


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_input_is_an_error(run, provider, value):
    x = normal(300, 256)
    x[299, 6] = value
    with pytest.raises(KeywayError, match=f"element {299 * 256 + 6} of x is .*only finite"):
        run("quantize", x, to="q4_0", provider=provider)


def test_quantize_refuses_part_blocks_and_lattices(run):
    with pytest.raises(KeywayError, match="256"):
        run("quantize", normal(2, 96), to="q4_K")
    with pytest.raises(KeywayError, match="q is iq2_s, but must be"):
        run("quantize", normal(2, 256), to="iq2_s")


@pytest.mark.parametrize("name", ALL)
def test_blocks_are_looked_up_and_copied(run, provider, random_blocks, name):
    q = random_blocks(name, 3, 7, 2)
    values = run("dequantize", q, provider="reference")
    index = np.int32([2, 0, 2, 1])
    for axis in (0, -2):
        taken = run("index_select", q, index, axis=axis, provider=provider)
        np.testing.assert_array_equal(bits(taken), bits(values.take(index, axis)))

    strided = q.data.swapaxes(0, 1)[::-2]
    copy = run("contiguize", Blocks(name, strided), provider=provider)
    np.testing.assert_array_equal(copy.data, strided)

    src, expected = Blocks(name, ~q.data[:, :4]), q.data.copy()
    expected[:, index] = src.data
    run("set_rows", q, src, index, out=q, provider=provider)
    np.testing.assert_array_equal(q.data, expected)


def test_lookup_refuses_the_last_axis_and_a_bad_index(run, provider, random_blocks):
    q = random_blocks("q4_0", 4, 2)
    with pytest.raises(KeywayError, match="block_length"):
        run("index_select", q, np.int64([0]), axis=-1, provider=provider)
    with pytest.raises(KeywayError, match="index 4 is out of range"):
        run("index_select", q, np.int64([0, 4]), axis=0, provider=provider)


@pytest.mark.parametrize("name", FIXED_IN_GGUF)
def test_set_rows_encodes(run, provider, name):
    rows, src, index = normal(2, 6, 512), 3 * normal(2, 3, 512), np.int64([4, 1, 4])
    dest = Blocks(name, gguf.quants.quantize(rows, in_gguf(name)))
    rows[:, index] = src
    expected = gguf.quants.quantize(rows, in_gguf(name))
    run("set_rows", dest, src, index, out=dest, provider=provider)
    np.testing.assert_array_equal(dest.data, expected)

    src[1, 2, 3] = np.nan
    with pytest.raises(KeywayError, match="of src is nan"):
        run("set_rows", dest, src, np.int64([0, 2, 3]), out=dest, provider=provider)
    np.testing.assert_array_equal(dest.data, expected)
