"""Packs with ops of their own, built from text."""

import pytest


@pytest.fixture(autouse=True)
def work_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def build_pack(keyway, shell, pytestconfig, tmp_path_factory):
    """Returns the library. With no code, it has no kernels."""

    def build(contracts, code="#include <keyway/provider.h>\nKW_PROVIDER()\n"):
        folder = tmp_path_factory.mktemp("pack")
        (folder / "contracts.textproto").write_text(contracts)
        (folder / "code.c").write_text(code)
        keyway("embed", "contracts.textproto", "-o", "contracts.c", cwd=folder)
        flags = ["-O2", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
        include = pytestconfig.rootpath / "abi" / "include"
        shell("cc", *flags, "-I", include, "code.c", "contracts.c", "-lm", "-o", "p.so", cwd=folder)
        return folder / "p.so"

    return build


@pytest.fixture(scope="session")
def op():
    """The text of an op of the pack `kit`, a line to a step. Operands are float, and by default
    like the first."""

    def operand(role, name, shape, more=""):
        return f'  {role} {{ name: "{name}"  dtype: "float"  shape: "{shape}"  {more} }}\n'

    def text(name, *steps, inputs=None, outputs=None, call="f32[4,8]", more="", scale="ROW_MAX"):
        operands = [
            operand(role, name, *([rest] if isinstance(rest, str) else rest))
            for role, named in (
                ("input", inputs or {"x": "[...]"}),
                ("output", outputs or {"y": "x.shape"}),
            )
            for name, rest in named.items()
        ]
        first = next(iter(inputs or ["x"]))
        operands[1:] = [line.replace('"float"', f'"same_as({first})"') for line in operands[1:]]
        return (
            f'op {{\n  name: "kit.{name}"  family: "kit"  kernel_class: REDUCTION  doc: "A test."\n'
            '  status: IMPLEMENTED  reference_api: "none"  roofline { flops: "0"  bytes: "0" }\n'
            f"  tolerance {{ scale: {scale}  standard: 16 }}\n"
            f'  workload {{ name: "w"  call: "{call}" }}\n'
            + "".join(operands)
            + "  recipe {\n"
            + "".join(f'    step: "{step}"\n' for step in steps)
            + f"  }}\n  {more}\n}}\n"
        )

    return text
