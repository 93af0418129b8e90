"""keyway new, and the CMake package that builds what it writes."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

X = np.array([[-2, -0.5, 0, 3], [np.nan, np.inf, -np.inf, 1e-40]], np.float32)


@pytest.mark.parametrize("language", ["c", "cpp"])
@pytest.mark.parametrize("prefix", ["build_dir", "install_dir"])
def test_a_new_relu_pack_works(request, shell, build_project, prefix, language):
    keyway = request.getfixturevalue("keyway" if prefix == "build_dir" else "installed_keyway")
    keyway("new", "my-pack", "--op", "relu", "--lang", language)
    built = build_project("my-pack", os.path.relpath(request.getfixturevalue(prefix)))
    assert "my-pack_pack.verify" in shell("ctest", "--test-dir", built, "--no-tests=error").stdout
    exported = shell("nm", "-D", "--defined-only", built / "my-pack.so").stdout
    assert exported.split()[2:] == ["kw_provider_entry"]

    Path("plugins").mkdir()
    shutil.copy(built / "my-pack.so", "plugins")
    np.save("x.npy", X)
    keyway(
        "--plugin-dir", "plugins", "run", "relu", "x.npy", "-o", "y.npy", "--provider", "my-pack"
    )
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(X, 0))


@pytest.mark.parametrize(("language", "source"), [("c", "kernels.c"), ("cpp", "kernels.cpp")])
def test_an_unwritten_kernel_loads_and_cannot_win(keyway, shell, build_project, language, source):
    assert "TODO" in keyway("new", "test", "--op", "rms_norm", "--lang", language).stdout
    text = Path("test", source).read_text()
    assert all(f" {name} = call" in text for name in ["x", "weight", "y", "eps"])
    built = build_project("test")
    call = ["rms_norm", "f32[2,8]", "f32[8]", "--allow-unverified", "--prefer", "test"]
    candidates = keyway.json("--plugin-dir", built, "explain", *call)
    (ours,) = [candidate for candidate in candidates if candidate["provider"] == "test"]
    assert not ours["chosen"] and "not written yet" in ours["reason"]
    assert shell("ctest", "--test-dir", built, status=None).returncode != 0


def test_an_exception_in_a_task_is_an_error_of_the_call(keyway, build_project):
    keyway("new", "thrower", "--op", "relu", "--lang", "cpp")
    shutil.copy(Path(__file__).with_name("throwing_tasks.cpp"), "thrower/kernels.cpp")
    options = ["--plugin-dir", build_project("thrower"), "--threads", "4", "--helper", "never"]
    call = ["run", "relu", "x.npy", "-o", "y.npy", "--provider", "thrower", "--allow-unverified"]
    for value, message in [(1, "no task succeeds"), (-1, "it threw an exception")]:
        np.save("x.npy", np.full(1000, value, np.float32))
        assert message in keyway.error(*options, *call)


@pytest.mark.parametrize(("language", "compiler"), [("c", "cc"), ("cpp", "c++")])
def test_the_pack_for_every_op_is_valid(keyway, shell, source_dir, language, compiler):
    ops = [op["name"] for op in keyway.json("ops") if op["status"] == "implemented"]
    assert len(ops) > 20
    # One translation unit for all, as the compiler would spend minutes on the headers alone.
    kernels = []
    for op in ops:
        keyway("new", f"packs/{op.lower()}", "--op", op, "--lang", language)
        text = Path("packs", op.lower(), f"kernels.{language}").read_text()
        kernels.append(text.replace("kKernel", f"k_{op}").replace("KW_PROVIDER", "// "))
    Path(f"all.{language}").write_text("".join(kernels))
    flags = ["-std=c99" if language == "c" else "-std=c++20", "-I", source_dir / "abi" / "include"]
    shell(compiler, "-fsyntax-only", "-Werror", *flags, f"all.{language}")
    assert keyway.json("validate", "--strict", "packs") == []


@pytest.mark.parametrize("name", ["my pack", "9lives", 'a"b', "a;b", "$(x)", "é", "cpu", "..", ""])
def test_a_name_that_is_no_plain_word_is_refused(keyway, name):
    assert "name" in keyway.error("new", name)
    assert os.listdir() == []


def test_new_overwrites_nothing(keyway):
    keyway("new", "pack/")
    Path("pack/kernels.c").write_text("precious")
    assert "already exists" in keyway.error("new", "pack")
    assert Path("pack/kernels.c").read_text() == "precious"
    assert 'did you mean "relu"' in keyway.error("new", "other", "--op", "relo")
    assert os.listdir() == ["pack"]


def test_the_printed_commands_work_in_any_folder(keyway, shell):
    printed = keyway("new", "it's my folder/pack").stdout
    commands = [line for line in printed.splitlines() if line.startswith("  ")]
    environment = os.environ | {"PATH": f"{keyway.program.parent}:{os.environ['PATH']}"}
    done = shell("sh", "-ec", "\n".join(commands), env=environment)
    assert " pack " in done.stdout.split("RANK")[1]


def test_verification_is_found_in_a_subfolder_and_can_be_left_out(keyway, shell, build_project):
    keyway("new", "top/deep/pack", "--lang", "cpp")
    Path("top/CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\n"
        "project(top LANGUAGES CXX)\n"
        "find_package(Keyway REQUIRED)\n"
        "add_subdirectory(deep)\n"
    )
    Path("top/deep/CMakeLists.txt").write_text(
        "keyway_add_provider(tested SOURCES pack/kernels.cpp CONTRACTS pack)\n"
        "keyway_add_provider(quiet SOURCES pack/kernels.cpp CONTRACTS pack NO_VERIFY)\n"
    )
    listed = shell("ctest", "--test-dir", build_project("top"), "-N").stdout
    assert "tested.verify" in listed and "quiet" not in listed


def test_an_installation_stands_alone(installed_keyway, install_dir):
    providers = {row["name"]: row for row in installed_keyway.json("providers")}
    assert providers["cpu"]["status"] == "loaded"
    assert Path(providers["cpu"]["path"]).is_relative_to(install_dir)
    package = "".join(file.read_text() for file in install_dir.glob("lib/cmake/Keyway/*"))
    assert "Keyway::host" in package
    for word in ["Boost", "protobuf", "fmt"]:
        assert word not in package
