"""The package from the build folder, and packs to try it with."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = Path(os.environ.get("KEYWAY_BUILD_DIR", ROOT / "build")).resolve() / "python"
sys.path.insert(0, str(PACKAGES))


@pytest.fixture(scope="module", autouse=True)
def fresh_host(isolated_environment):
    """Importing keyway.torch, during collection, opened a host in the outer environment."""
    import keyway

    keyway.configure()


@pytest.fixture
def configure():
    import keyway

    yield keyway.configure
    keyway.configure()


@pytest.fixture(scope="session")
def python(shell):
    """Runs another interpreter that can import the package."""

    def run(*words, status=0, **variables):
        environment = os.environ | {"PYTHONPATH": str(PACKAGES)} | variables
        return shell(sys.executable, *words, status=status, env=environment)

    return run


@pytest.fixture(scope="session")
def build_pack(build_dir, shell, tmp_path_factory):
    """Builds the pack of one C file in a source folder, and gives the folder that holds it."""

    def build(source):
        name = source.name
        folder = tmp_path_factory.mktemp(name)
        embedded = folder / "contracts.c"
        shell(build_dir / "bin" / "keyway", "embed", source / "contracts.textproto", "-o", embedded)
        flags = ["-O2", "-shared", "-fPIC", f"-I{ROOT}/abi/include"]
        shell("cc", *flags, source / f"{name}.c", embedded, "-lm", "-o", folder / f"{name}.so")
        return folder

    return build


@pytest.fixture(scope="session")
def probe_pack(build_pack):
    return build_pack(Path(__file__).parent / "probe")
