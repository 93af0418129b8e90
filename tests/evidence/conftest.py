"""The faulty libraries, and a cache that starts empty for each test."""

import pytest


@pytest.fixture(scope="session")
def pack(build_dir):
    return lambda name: build_dir / "tests" / "evidence" / f"{name}.so"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEYWAY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def use(pack, monkeypatch):
    """Makes the command find one library."""
    return lambda name: monkeypatch.setenv("KEYWAY_PLUGIN_PATH", str(pack(name)))


@pytest.fixture
def explain(keyway):
    """The alternatives for a call by entry point, the chosen one first."""

    def alternatives(op, call, *options, status=0):
        rows = keyway.json("explain", op, *call.split(), *options, status=status)
        return {row["entry_point"]: row for row in rows if row["provider"] != "reference"}

    return alternatives
