"""Fixtures that drive the built command and CMake as a user would."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest


def run_program(words, status, **options):
    done = subprocess.run(
        [str(word) for word in words],
        check=False,
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


class Keyway:
    def __init__(self, prefix):
        self.program = prefix / "bin" / "keyway"

    def __call__(self, *words, status=0, **options):
        return run_program([self.program, *words], status, **options)

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)

    def error(self, *words, status=1):
        return self(*words, status=status).stderr


@pytest.fixture(autouse=True)
def work_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shell():
    return lambda *words, status=0, **options: run_program(words, status, **options)


@pytest.fixture(scope="session")
def source_dir():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def keyway(build_dir):
    return Keyway(build_dir)


@pytest.fixture(scope="session")
def install_dir(build_dir, shell, tmp_path_factory):
    """An installation that has been moved since, to a path with a space."""
    folder = tmp_path_factory.mktemp("install")
    shell("cmake", "--install", build_dir, "--prefix", folder / "first")
    return Path(shutil.move(folder / "first", folder / "moved here"))


@pytest.fixture(scope="session")
def installed_keyway(install_dir):
    return Keyway(install_dir)


@pytest.fixture(scope="session")
def build_project(build_dir, shell, tmp_path_factory):
    """Builds a CMake project with warnings as errors, and returns its build folder."""

    def build(source, prefix=build_dir):
        folder = tmp_path_factory.mktemp("build")
        flags = [f"-DCMAKE_{name}_FLAGS=-Wall -Wextra -Werror" for name in ("C", "CXX")]
        shell("cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *flags)
        shell("cmake", "--build", folder)
        return folder

    return build


@pytest.fixture(scope="session")
def mat4(build_project, source_dir):
    return build_project(source_dir / "examples" / "mat4")


@pytest.fixture(scope="session")
def wrong_tail(build_project, source_dir):
    return build_project(source_dir / "examples" / "wrong_tail")
