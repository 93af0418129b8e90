"""Fixtures that drive the built command and CMake as a user would."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def work_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def source_dir():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def install_dir(build_dir, shell, tmp_path_factory):
    """An installation that has been moved since, to a path with a space."""
    folder = tmp_path_factory.mktemp("install")
    shell("cmake", "--install", build_dir, "--prefix", folder / "first")
    return Path(shutil.move(folder / "first", folder / "moved here"))


@pytest.fixture(scope="session")
def installed_keyway(keyway, install_dir):
    return type(keyway)(install_dir)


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
