"""The wheel's files, in an environment of their own, with a pack that is installed as a wheel.

Building the wheel itself means building Keyway again, so this installs the same components from the
build folder, by the settings in pyproject.toml.
"""

import json
import os
import re
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import tomllib

SETTINGS = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
RUNTIME = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)\.so")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("wheel") / "an environment"


@pytest.fixture(scope="module")
def package(build_dir, shell, home, sanitized):
    if sanitized:
        pytest.skip("a wheel cannot carry a sanitizer's runtime")
    venv.create(home)
    site = Path(sysconfig.get_path("platlib", "venv", {"platbase": home}))
    (site / "tools.pth").write_text(sysconfig.get_path("platlib"))  # NumPy, pip and the backend.
    wheel = SETTINGS["tool"]["scikit-build"]
    folder = site / wheel["wheel"]["install-dir"]
    for component in wheel["install"]["components"]:
        shell("cmake", "--install", build_dir, "--prefix", folder, "--component", component)

    (metadata := site / "keyway_kernels-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: keyway-kernels\nVersion: 1\n")
    prefixes = SETTINGS["project"]["entry-points"]["cmake.prefix"].items()
    lines = ["[cmake.prefix]", *(f"{name} = {value}" for name, value in prefixes)]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    return folder


def test_it_carries_every_library_but_the_runtime(package, shell):
    files = [*package.glob("_core.*.so"), package / "bin/keyway", package / "libexec/keyway-helper"]
    for file in [*files, package / "lib/keyway/providers/cpu.so"]:
        for name, path in re.findall(r"(\S+) => (.*?)(?: \(0x|$)", shell("ldd", file).stdout, re.M):
            assert RUNTIME.match(name) or Path(path).resolve().is_relative_to(package), (file, name)


def test_pip_install_is_enough_to_write_and_load_a_pack(package, home, shell, tmp_path):
    def python(*words):
        environment = {name: os.environ[name] for name in os.environ if name != "PYTHONPATH"}
        return shell(home / "bin" / "python", *words, cwd=tmp_path, env=environment).stdout

    python("-m", "keyway", "new", "my-pack")
    pip = ["-m", "pip", "--disable-pip-version-check"]
    python(*pip, "wheel", "--no-index", "--no-build-isolation", "--no-deps", "./my-pack")
    (wheel,) = tmp_path.glob(f"*-py3-none-{sys.platform}*.whl")
    python(*pip, "install", "--no-index", wheel)

    script = """if True:
        import keyway, numpy
        with keyway.policy(require="my-pack"):
            print(keyway.ops.relu(numpy.array([-1, 2], "f4")))"""
    assert python("-c", script) == "[0. 2.]\n"
    rows = {row["name"]: row for row in json.loads(python("-m", "keyway", "providers", "--json"))}
    for name in ("cpu", "my-pack"):
        assert rows[name]["status"] == "loaded"
        assert Path(rows[name]["path"]).is_relative_to(home)
