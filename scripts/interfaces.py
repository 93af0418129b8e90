"""Lists a build's options, variables, JSON fields and Python names, a line for each.

python scripts/interfaces.py BUILD PACK, where PACK is a provider with a kernel for `affine`.
"""

import dataclasses
import importlib
import inspect
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent


def printed(*words: str | Path) -> str:
    # Some commands list their findings, and then exit with 1.
    return subprocess.run(words, check=False, stdout=subprocess.PIPE, text=True).stdout


def options(keyway: Path) -> Iterator[str]:
    overview = printed(keyway, "--help")
    for command in ["", *re.findall(r"(?m)^  ([a-z]+)  ", overview)]:
        text = printed(keyway, command, "--help") if command else overview
        for names in re.findall(r"(?m)^  (-[-,\w]+)", text):
            yield from (f"option {command or 'keyway'} {name}" for name in names.split(","))


def variables() -> Iterator[str]:
    for source in (ROOT / "host").rglob("*.[ch]*"):
        yield from re.findall(r'"(KEYWAY_[A-Z_]+)"', source.read_text())


def fields(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from fields(path, item)
    elif isinstance(value, dict):
        for name, member in value.items():
            yield f"json {path}.{name}"
            if member is not None:
                kind = "number" if type(member) in (int, float) else type(member).__name__
                yield f"json {path}.{name}: {kind}"
            if name not in ("wins", "unopposed"):  # Their keys are the names of providers.
                yield from fields(f"{path}.{name}", member)


def listings(build: Path, pack: Path, scratch: Path) -> Iterator[str]:
    np.save(scratch / "x.npy", np.zeros(2))
    (scratch / "bad.textproto").write_text('kernel { op: "nothing"  dtypes: "f32" }')
    simulator = build / "tests/devices/packs/sim.so"
    calls: list[list[str | Path]] = [
        ["providers"],
        ["devices", "--plugin-dir", simulator],
        ["ops", "layer_norm"],
        ["kernels", "affine"],
        ["explain", "rms_norm", "f32[2,8]", "--prefer", "recipe"],
        ["inspect", scratch / "x.npy"],
        ["inspect", pack],
        ["validate", scratch / "bad.textproto"],
        ["verify", pack],
        ["diff", pack, simulator],
        ["bench", "affine", "f32[64]"],
        ["tune", "affine", "f32[64]"],
    ]
    for call in calls:
        text = printed(build / "bin/keyway", "--plugin-dir", pack, *call, "--json")
        yield from fields(str(call[0]), json.loads(text))

    import keyway

    graph = keyway.Graph()
    x = graph.input("f32", (2,), name="x")
    program = graph.compile([x], [graph.apply("softmax", graph.apply("softmax", x))])
    yield from fields("describe", json.loads(program.describe("json")))


def members(name: str, value: Any) -> Iterator[str]:
    yield f"python {name}"
    if inspect.isfunction(value):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            if parameter.kind != parameter.KEYWORD_ONLY:
                yield f"python {name}({position}: {parameter.name})"
            if parameter.default is not parameter.empty or parameter.kind == parameter.KEYWORD_ONLY:
                yield f"python {name}({parameter.name}=)"
    elif inspect.isclass(value):
        found = dict(vars(value))
        if dataclasses.is_dataclass(value):
            found |= {field.name: None for field in dataclasses.fields(value)} | {"__init__": None}
        for member in found:
            if not member.startswith("_") or member == "__init__":
                yield from members(f"{name}.{member}", found[member])


def python_names() -> Iterator[str]:
    for module in map(
        importlib.import_module, ["keyway", "keyway.torch", "keyway.torch.distributed"]
    ):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    backend = importlib.import_module("keyway.torch.backend")
    yield from (f"backend option {field.name}" for field in dataclasses.fields(backend.Options))


def main(build: Path, pack: Path) -> None:
    sys.path.insert(0, str(build / "python"))
    with tempfile.TemporaryDirectory() as scratch:
        lines = {*options(build / "bin/keyway"), *listings(build, pack, Path(scratch))}
    lines |= {f"variable {name}" for name in variables()} | set(python_names())
    print(*sorted(lines), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
