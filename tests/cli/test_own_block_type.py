"""A block type that only a pack knows: examples/log4, and faulty copies of it."""

import struct
from pathlib import Path

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
SCALES = RANDOM.standard_normal((3, 2, 1)).astype(np.float32)
CODES = RANDOM.integers(0, 16, (3, 2, 32), np.uint8)
DECODE = ["run", "dequantize", "m.gguf:w", "-o", "y.npy"]


@pytest.fixture(autouse=True)
def model(work_in_a_temporary_folder):
    header = b"GGUF" + struct.pack("<IQQQ1sIQQIQ", 3, 1, 0, 1, b"w", 2, 64, 3, 1000, 0)
    blocks = np.concatenate([SCALES.view(np.uint8), CODES[..., ::2] | CODES[..., 1::2] << 4], -1)
    Path("m.gguf").write_bytes(header + bytes(-len(header) % 32) + blocks.tobytes())


@pytest.fixture(scope="module")
def log4(build_project, source_dir):
    return build_project(source_dir / "examples" / "log4")


@pytest.fixture
def changed(keyway, shell, source_dir):
    """Builds the example with one piece of its text replaced, into the folder `packs`."""

    def build(old, new, more_contracts=""):
        names = ["log4.c", "contracts.textproto"]
        texts = [(source_dir / "examples" / "log4" / name).read_text() for name in names]
        assert sum(text.count(old) for text in texts) == 1
        texts[1] += more_contracts
        for name, text in zip(names, texts, strict=True):
            Path(name).write_text(text.replace(old, new))
        Path("packs").mkdir()
        keyway("embed", "contracts.textproto", "-o", "contracts.c")
        include = source_dir / "abi" / "include"
        shell(
            "cc", "-shared", "-fPIC", "-I", include, "log4.c", "contracts.c", "-o", "packs/log4.so"
        )

    return build


def test_tensors_of_the_type_run_through_the_pack(keyway, log4):
    assert "unknown GGUF type 1000" in keyway.error(*DECODE)
    (listed,) = keyway.tensors("m.gguf", "--plugin-dir", log4)
    assert (listed["dtype"], listed["shape"], listed["bytes"]) == ("log4.q", [3, 64], 120)
    assert "ran on log4:" in keyway("--plugin-dir", log4, *DECODE).stdout
    assert keyway.json("--plugin-dir", log4, "explain", "dequantize", "log4.q[3,64]")
    want = SCALES * np.where(CODES & 8, -1, 1) * 0.5 ** (CODES & 7)
    np.testing.assert_array_equal(np.load("y.npy"), want.reshape(3, 64))


def test_the_definition_verifies(keyway, log4):
    assert [row["state"] for row in keyway.json("verify", log4 / "log4.so")] == ["verified"]


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("b < count;", "b <= count;", "past the end"),
        ("i < LENGTH;", "i < LENGTH - 1;", "unwritten"),
        ("blocks[b].scale", "blocks[b / 2 * 2].scale", "alone"),
        ("= scale *", "= scale * (float)call->services->threads *", "thread"),
    ],
)
def test_a_faulty_definition_is_refused(keyway, changed, old, new, fault):
    changed(old, new)
    assert fault in keyway.error("--plugin-dir", "packs", *DECODE)
    assert not Path("y.npy").exists()


QMATMUL = """
static kw_status qmatmul(const kw_call* call) {
  const kw_tensor *x = call->inputs[0], *w = call->inputs[1], *y = call->outputs[0];
  for (int64_t i = 0, n = w->dims[0], k = w->dims[1]; i < kw_numel(y); ++i) {
    double total = 0;
    for (int64_t j = 0; j < k; ++j) {
      const block* b = (const block*)w->data + (i % n * k + j) / LENGTH;
      float scale;
      memcpy(&scale, b->scale, sizeof scale);
      const float weight = scale * value_of(b->codes[j % LENGTH / 2] >> NIBBLE * 4);
      total += (double)((const float*)x->data)[i / n * k + j] * weight;
    }
    ((float*)y->data)[i] = total;
  }
  return KW_OK;
}
static const kw_kernel product = {sizeof product, .entry_point = "qmatmul_f32", .run = qmatmul};
KW_PROVIDER(&dequantize, &product)
"""


@pytest.mark.parametrize(("nibble", "state"), [("j % 2", "verified"), ("(1 - j % 2)", "failed")])
def test_a_kernel_that_reads_the_type_is_judged_by_its_values(keyway, changed, nibble, state):
    claim = 'kernel { op: "qmatmul"  dtypes: "x: f32, w: log4.q"  precision { epsilons: 4 } }'
    changed("KW_PROVIDER(&dequantize)", QMATMUL.replace("NIBBLE", nibble), claim)
    (row,) = keyway.json("verify", "packs/log4.so", "--op", "qmatmul", status=None)
    assert row["state"] == state, row["reason"]


def test_a_pack_cannot_redefine_a_bundled_type(keyway, changed):
    declaration = 'block_type { name: "q4_1"  block_length: 32  block_bytes: 20  gguf_type: 3 }'
    claim = 'kernel { op: "dequantize"  entry_point: "dequantize_log4.q"  single_entry_point: true'
    changed('kernel { op: "dequantize"  dtypes: "log4.q"', f'{declaration} {claim}  dtypes: "q4_1"')
    assert "wrong result" in keyway("verify", "packs/log4.so", status=1).stdout
