"""What all Python tests share: the build folder, and an environment free of the user's own."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("KEYWAY_BUILD_DIR", ROOT / "build")).resolve()


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KEYWAY_CACHE_DIR", str(home / "cache"))
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        for name in ("PLUGIN_PATH", "LOCKFILE", "REQUIRE", "PREFER", "PRECISION", "HELPER"):
            patch.delenv(f"KEYWAY_{name}", raising=False)
        yield
