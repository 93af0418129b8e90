"""What `cmake --install` and `cpack` make, and the ways in which other builds find it."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

PROJECT = "cmake_minimum_required(VERSION 3.22)\nproject(user LANGUAGES C)\n"


def test_it_needs_neither_the_checkout_nor_the_build_folder(
    shell, install_dir, source_dir, build_dir
):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if shell(*private_mounts, "mount", "-t", "tmpfs", "none", ".", status=None).returncode != 0:
        pytest.skip("this user may not mount in a namespace of their own")
    script = """
        mount -t tmpfs none "$1" && mount -t tmpfs none "$2"
        test ! -e "$1/bin" && test ! -e "$2/abi"
        PATH=$0/bin:$PATH
        keyway new mine --op relu
        cmake -S mine -B built  # It finds the package through PATH.
        cmake --build built
        keyway verify built/mine.so
        keyway --plugin-dir built kernels relu --json >kernels.json
    """
    shell(*private_mounts, "sh", "-ec", script, install_dir, build_dir, source_dir)
    kernels = json.loads(Path("kernels.json").read_text())
    (ours,) = [kernel for kernel in kernels if kernel["provider"] == "mine"]
    assert (ours["state"], ours["rank"]) == ("verified", 1)
    assert "cpu" in [kernel["provider"] for kernel in kernels]


def test_no_file_points_back_at_the_build(shell, install_dir, source_dir, build_dir):
    for file in filter(Path.is_file, install_dir.rglob("*")):
        is_binary = file.read_bytes().startswith(b"\x7fELF")
        text = shell("readelf", "--dynamic", file).stdout if is_binary else file.read_text()
        for folder in (source_dir, build_dir):
            # Not in the middle of another path, as a checkout in /keyway would be.
            path = rf"(?:(?<![\w}}.])|-[IL]){re.escape(str(folder))}\b"
            assert not re.search(path, text.replace(str(file), "")), file


def test_pkg_config_builds_a_program(shell, install_dir, source_dir, installed_keyway):
    def ask(*words):
        found = os.environ | {"PKG_CONFIG_PATH": str(install_dir / "lib/pkgconfig")}
        return shlex.split(shell("pkg-config", *words, "keyway", env=found).stdout)

    assert ask("--modversion") == installed_keyway("--version").stdout.split()[1:]
    assert Path(*ask("--variable=providerdir"), "cpu.so").is_file()
    (libdir,) = ask("--variable=libdir")
    flags = [*ask("--cflags", "--libs"), f"-Wl,-rpath,{libdir}"]
    shell("cc", "-std=c99", source_dir / "examples/fetch/relu.c", *flags, "-o", "relu")
    assert shell("./relu").stdout.startswith("0 2 0 4 on cpu:")


def test_find_package_heeds_versions_and_components(shell, build_dir, install_dir, tmp_path):
    for component in ("runtime", "development"):
        shell("cmake", "--install", build_dir, "--prefix", "no-tools", "--component", component)
    assert not Path("no-tools/bin").exists()

    def found(prefix, requests):
        lines = [
            f'find_package(Keyway {request} QUIET NO_DEFAULT_PATH PATHS "{prefix}")\n'
            f'message(STATUS "found=${{Keyway_FOUND}}")\n'
            for request in requests
        ]
        Path("CMakeLists.txt").write_text(PROJECT + "".join(lines))
        printed = shell("cmake", "-S", ".", "-B", "user", "-UKeyway_DIR").stdout
        return [word in ("1", "TRUE") for word in re.findall(r"found=(\w*)", printed)]

    parts = ["COMPONENTS abi host", "COMPONENTS cli", "OPTIONAL_COMPONENTS cli", "COMPONENTS gui"]
    assert found(tmp_path / "no-tools", parts) == [True, False, True, False]
    assert found(install_dir, parts) == [True, True, True, False]
    assert found(install_dir, ["1.0", "1.999", "2", "0.9"]) == [True, False, False, False]


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="dpkg-dev is not installed")
def test_the_deb_names_its_dependencies_and_runs(shell, keyway, build_dir, tmp_path):
    quick = ["-D", "CPACK_DEBIAN_COMPRESSION_TYPE=zstd"]
    plain = os.environ | {"LD_PRELOAD": ""}  # cpack hangs with a sanitizer's runtime loaded.
    shell("cpack", "--config", build_dir / "CPackConfig.cmake", "-B", tmp_path, *quick, env=plain)
    (deb,) = tmp_path.glob("keyway_*.deb")
    depends = shell("dpkg-deb", "--field", deb, "Depends").stdout
    for library in ("libc6", "libstdc++6", "libprotobuf-lite", "libfmt", "libxxhash"):
        assert library in depends

    shell("dpkg-deb", "--extract", deb, "root")
    unpacked = type(keyway)(tmp_path / "root/usr")
    (cpu,) = [row for row in unpacked.json("providers") if row["name"] == "cpu"]
    assert cpu["status"] == "loaded" and Path(cpu["path"]).is_relative_to(tmp_path)


@pytest.fixture
def fetched(shell, source_dir):
    """examples/fetch, configured with this checkout's last commit."""
    if not (source_dir / ".git").exists():
        pytest.skip("this is not a git checkout")
    commit = shell("git", "-C", source_dir, "rev-parse", "HEAD").stdout.strip()
    options = [f"-DKEYWAY_URL={source_dir.as_uri()}", f"-DKEYWAY_TAG={commit}", "-DKEYWAY_CUDA=OFF"]
    shell("cmake", "-S", source_dir / "examples/fetch", "-B", "fetched", "-G", "Ninja", *options)
    return Path("fetched")


def test_a_project_that_fetches_keyway_would_build_all_that_it_needs(shell, fetched):
    commands = shell("ninja", "-C", fetched, "-t", "commands", "relu").stdout
    for part in ("libkeyway.so", "libexec/keyway-helper", "providers/cpu.so"):
        assert part in commands
    assert not list(fetched.glob("CPack*"))


@pytest.mark.skipif(
    os.environ.get("KEYWAY_TEST_FETCH") != "1", reason="set KEYWAY_TEST_FETCH=1 to build it all"
)
def test_a_project_that_fetches_keyway_runs_an_op(shell, fetched):
    shell("cmake", "--build", fetched, "--target", "relu", timeout=3600)
    assert shell(fetched / "relu").stdout.startswith("0 2 0 4 on cpu:")
