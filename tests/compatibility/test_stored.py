"""What was built or written with release 1.0 still works."""

import ctypes as c
import ctypes.util
from pathlib import Path

import freeze
import pytest

RELEASE = Path(__file__).parent / "1.0"


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return freeze.build_pack(RELEASE, tmp_path_factory.mktemp("frozen"))


@pytest.fixture(autouse=True)
def installed(pack, monkeypatch):
    monkeypatch.setenv("KEYWAY_PLUGIN_PATH", str(pack))


def test_a_pack_loads_and_verifies(keyway):
    (provider,) = [row for row in keyway.json("providers") if row["name"] == "frozen"]
    assert (provider["status"], provider["warnings"]) == ("loaded", [])
    states = {row["op"]: row["state"] for row in keyway.json("verify", "frozen")}
    assert states == {"affine": "verified", "frozen.halve": "verified"}


def test_a_program_runs(shell, build_dir, pack, tmp_path):
    library = ["-L", build_dir / "lib", "-lkeyway", f"-Wl,-rpath,{build_dir / 'lib'}"]
    shell("cc", "-I", RELEASE / "include", RELEASE / "program.c", *library, "-o", tmp_path / "a")
    lines = shell(tmp_path / "a", pack).stdout.splitlines()
    assert lines == [f"{how} frozen:affine_f32 4 -5" for how in ("call", "plan", "graph")]


def test_options_variables_json_fields_and_python_names_remain(
    build_dir, pack, monkeypatch, tmp_path
):
    monkeypatch.setenv("KEYWAY_CACHE_DIR", str(tmp_path))
    released = (RELEASE / "interfaces.txt").read_text().splitlines()
    assert set(released) - set(freeze.interfaces(build_dir, pack).splitlines()) == set()


def chosen(keyway, lockfile, call):
    row = keyway.json("--lockfile", lockfile, "--prefer", "cpu", "explain", *call.split())[0]
    assert row["reason"] == "the lockfile pins it"
    return row["provider"]


@pytest.mark.parametrize(
    ("call", "provider"),
    [
        ("affine f32[8]", "frozen"),
        ("affine f64[8]", "reference"),
        ("frozen.halve f32[8]", "frozen"),
        ("frozen.halve f32[2,4]", "recipe"),
    ],
)
def test_a_lockfile_is_followed(keyway, call, provider):
    assert chosen(keyway, RELEASE / f"{call.split()[0]}.lock", call) == provider


def test_a_lockfile_outlasts_the_version_of_the_reference(keyway, tmp_path):
    stored = (RELEASE / "affine.lock").read_bytes()
    assert stored.count(b"1.0.0") == 1
    (tmp_path / "other.lock").write_bytes(stored.replace(b"1.0.0", b"0.9.0"))
    assert chosen(keyway, tmp_path / "other.lock", "affine f64[8]") == "reference"


def sealed(name, record):
    """A file of the cache: a line with the hash of its name and its record, and then the record."""
    xxh3 = c.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits_withSeed
    xxh3.argtypes, xxh3.restype = [c.c_char_p, c.c_size_t, c.c_uint64], c.c_uint64
    path = f"evidence/{name}".encode()
    return b"%016x\n" % xxh3(record, len(record), xxh3(path, len(path), 0)) + record


def test_evidence_is_read(keyway, schemas, tmp_path, monkeypatch):
    def opened(folder):
        (file,) = (folder / "evidence").iterdir()
        record = file.read_bytes().partition(b"\n")[2]
        assert file.read_bytes() == sealed(file.name, record)
        return file, schemas["EvidenceRecord"].FromString(record)

    def state():
        rows = keyway.json("kernels", "affine")
        return next(row["state"] for row in rows if row["provider"] == "frozen")

    # Evidence is filed under hashes of the binary and the CPU, so the stored record gets these.
    monkeypatch.setenv("KEYWAY_CACHE_DIR", str(tmp_path))
    keyway("verify", "frozen", "--op", "affine")
    (file, fresh), (_, stored) = opened(tmp_path), opened(RELEASE)
    stored.verdict[0].kernel = fresh.verdict[0].kernel
    file.unlink()
    assert state() == "unverified"
    file.write_bytes(sealed(file.name, stored.SerializeToString()))
    assert state() == "verified"
