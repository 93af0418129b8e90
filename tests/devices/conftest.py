"""The simulated device, a slow CPU, and a cache that starts empty for each test."""

import pytest


@pytest.fixture(autouse=True)
def packs(build_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEYWAY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("KEYWAY_PLUGIN_PATH", str(build_dir / "tests" / "devices" / "packs"))


@pytest.fixture
def tune(keyway, tmp_path, monkeypatch):
    """Times calls while a transfer takes 3 ms. The CPU takes 0.2 us for each element."""

    def tune_calls(*calls):
        (tmp_path / "calls").write_text("\n".join(calls))
        with monkeypatch.context() as patch:
            patch.setenv("SIM_LATENCY_US", "3000")
            keyway("tune", "--calls", "calls")

    return tune_calls
