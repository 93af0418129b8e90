"""The ABI is C: packs from different compilers and languages work together in one process."""

import os
import shutil
from pathlib import Path

import pytest

C99 = ["-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror"]


@pytest.fixture(scope="module")
def packs(keyway, shell, install_dir, tmp_path_factory):
    """A folder with three packs that offer relu."""
    if not (shutil.which("gcc") and shutil.which("clang")):
        pytest.skip("this needs both GCC and Clang")
    folder = tmp_path_factory.mktemp("languages")
    common = ["-O2", "-fPIC", "-fvisibility=hidden", "-I", install_dir / "include"]
    for name, compiler in (("by_gcc", "gcc"), ("by_clang", "clang"), ("own_runtime", "gcc")):
        source = folder / name
        keyway("new", source)
        keyway("embed", source / "contracts.textproto", "-o", source / "contracts.c")
        shell(compiler, *C99, *common, "-c", "contracts.c", "kernels.c", cwd=source)
        link = [compiler, "kernels.o"]
        if name == "own_runtime":
            exports = f"-Wl,--version-script={install_dir}/lib/cmake/Keyway/provider.map"
            link = ["g++", "-std=c++20", *common, Path(__file__).with_name("throwing_relu.cpp")]
            link += ["-static-libstdc++", "-static-libgcc", exports]
        shell(*link, "contracts.o", "-shared", "-o", folder / f"{name}.so", cwd=source)
    assert "libstdc++" not in shell("readelf", "--dynamic", folder / "own_runtime.so").stdout
    return folder


@pytest.fixture(scope="module")
def rust(shell, source_dir, install_dir, tmp_path_factory):
    """The folder with what examples/rust builds."""
    version = shell("cargo", "--version").stdout.split()[1] if shutil.which("cargo") else "0.0"
    if [int(number) for number in version.split(".")[:2]] < [1, 82]:
        pytest.skip("this needs cargo 1.82 or later")
    copy = shutil.copytree(source_dir / "examples/rust", tmp_path_factory.mktemp("rust") / "copy")
    variables = {"KEYWAY_PREFIX": str(install_dir), "RUSTFLAGS": "-Dwarnings"}
    variables["LD_PRELOAD"] = ""  # rustc cannot run with a sanitizer's runtime loaded.
    build = ["cargo", "build", "--release", "--offline", "--target-dir", "target"]
    shell(*build, cwd=copy, env=os.environ | variables)
    return copy / "target/release"


def test_c_and_cpp_packs_are_verified_in_one_process(keyway, packs):
    rows = keyway.json("--plugin-dir", packs, "--helper", "in_process", "verify", "--op", "relu")
    verified = {row["provider"] for row in rows if row["state"] == "verified"}
    assert verified >= {"by_gcc", "by_clang", "own_runtime"}


def test_the_rust_pack_is_verified(keyway, shell, rust):
    assert "rusty: 1 kernel verified" in keyway("verify", rust / "librusty.so").stdout
    exported = shell("nm", "-D", "--defined-only", rust / "librusty.so").stdout
    assert exported.split()[2:] == ["kw_provider_entry"]


def test_a_rust_program_runs_them_all_in_one_host(shell, packs, rust):
    names = ["by_gcc", "by_clang", "own_runtime", "rusty", "cpu"]
    plugins = os.environ | {"KEYWAY_PLUGIN_PATH": f"{packs}:{rust}"}
    lines = shell(rust / "embed", *names, env=plugins).stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == [
        f"[0.0, 2.0, 0.0, 4.0] on {name}" for name in names
    ]
    assert "nobody" in shell(rust / "embed", "nobody", status=1).stderr
