"""Stores what a release promises, for tests/compatibility:  python scripts/freeze.py FOLDER

FOLDER holds a pack.c and its contracts.textproto. Run this when the release is made, and never
again for that release.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.message import Message

ROOT = Path(__file__).resolve().parent.parent

# The fields of contracts that bear on no call and no result.
INCIDENTAL = """doc family kernel_class reference_api roofline workload example recipe gradient
    commutative sample sample_shape""".split()


def run(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy_headers(include: Path) -> Path:
    """The C headers, as an installation has them."""
    only_c = shutil.ignore_patterns("*.hpp", "cpp")
    for part in ("abi", "host"):
        shutil.copytree(ROOT / part / "include", include, ignore=only_c, dirs_exist_ok=True)
    return include


def prototypes(headers: Iterable[Path]) -> list[str]:
    texts = (header.read_text() for header in headers)
    return [found for text in texts for found in re.findall(r"(?m)^KW_EXPORT ([^;]+);", text)]


def describe_headers(include: Path, folder: Path) -> str:
    """abidw's description of a library that has an empty body for each function of the headers.

    abidw needs types, and the host has no debug information. Its functions have just these types,
    or the compiler would have refused them, or given them C++ names that are not exported.
    """
    headers = sorted(include.rglob("*.h"))
    # No function's type leads to a driver, which is asked for by name.
    functions = [*prototypes(headers), "const kw_driver* kw_driver_extension(void)"]
    lines = [f"#include <{header.relative_to(include)}>" for header in headers]
    lines += [f"{function} {{ __builtin_trap(); }}" for function in functions]
    source, library = folder / "api.c", folder / "libkeyway.so"
    source.write_text("\n".join(lines))
    flags = ["-g", "-shared", "-fPIC", "-nostdlib", "-Wl,-soname,libkeyway.so.1"]
    run("cc", *flags, f"-ffile-prefix-map={folder}=.", "-I", include, source, "-o", library)
    portable = ["--no-architecture", "--no-corpus-path", "--no-comp-dir-path", "--no-show-locs"]
    return run("abidw", *portable, library)


def build_pack(release: Path, folder: Path) -> Path:
    sources = [release / "pack.c", release / "contracts.c"]
    run("cc", "-shared", "-fPIC", "-I", release / "include", *sources, "-o", folder / "frozen.so")
    return folder / "frozen.so"


def write_schemas(path: Path) -> None:
    stored = [f"keyway/{name}.proto" for name in ("contracts", "evidence", "lockfile")]
    run("protoc", "-I", ROOT / "proto", f"--descriptor_set_out={path}", *stored)


def meaning(value: Any) -> Any:
    if isinstance(value, Message):
        named = {field.name: member for field, member in value.ListFields()}
        return {name: meaning(member) for name, member in named.items() if name not in INCIDENTAL}
    if isinstance(value, bytes):
        return value.decode()
    return [meaning(item) for item in value] if isinstance(value, Sequence) else value


def catalogue(schemas: Path) -> dict[str, Any]:
    """What each bundled op and block type means, by its name."""
    files = descriptor_pb2.FileDescriptorSet.FromString(schemas.read_bytes()).file
    contracts: Any = message_factory.GetMessages(files)["keyway.v1.Contracts"]()
    for source in sorted((ROOT / "contracts/ops").glob("*.textproto")):
        text_format.Merge(source.read_text(), contracts)
    ops = [op for op in contracts.op if op.status != op.SPEC_ONLY]
    definitions = {each["name"]: each for each in meaning([*contracts.block_type, *ops])}
    for definition in definitions.values():
        # Kernels prepare for just these, so they are one fact, to which nothing may be added.
        fixed = sorted(dim["name"] for dim in definition.pop("dim", []) if dim.get("fixed"))
        definition["fixed"] = " ".join(fixed)
    return definitions


def interfaces(build: Path, pack: Path) -> str:
    return run(sys.executable, ROOT / "scripts/interfaces.py", build, pack)


def freeze(release: Path, scratch: Path) -> None:
    build = Path(os.environ.get("KEYWAY_BUILD_DIR", ROOT / "build"))
    keyway = build / "bin" / "keyway"
    os.environ["KEYWAY_CACHE_DIR"] = str(scratch / "cache")
    copy_headers(release / "include")
    write_schemas(release / "schemas.pb")
    description = describe_headers(copy_headers(scratch / "include"), scratch)
    (release / "libkeyway.abi").write_text(description)

    definitions = catalogue(release / "schemas.pb")
    lines = [f'"{name}": {json.dumps(each)}' for name, each in definitions.items()]
    (release / "catalogue.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    run(keyway, "embed", release / "contracts.textproto", "-o", release / "contracts.c")
    pack = build_pack(release, scratch)
    os.environ["KEYWAY_PLUGIN_PATH"] = str(pack)
    run(keyway, "verify", "frozen", "--op", "affine")
    shutil.rmtree(release / "evidence", ignore_errors=True)
    shutil.copytree(scratch / "cache" / "evidence", release / "evidence")
    # The bundled providers are left out, since their versions rise with each release.
    policy = ["--require", "frozen,reference", "--prefer", "frozen"]
    for op in ("affine", "frozen.halve"):
        run(keyway, *policy, "lock", op, "-o", release / f"{op}.lock")
    (release / "interfaces.txt").write_text(interfaces(build, pack))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        freeze(Path(sys.argv[1]).resolve(), Path(temporary))
