"""What neither the compiler nor the linker checks across a provider's folders."""

import re
from collections import defaultdict
from pathlib import Path

CPU = Path(__file__).parents[2] / "providers" / "cpu"


def linked_types(source):
    """The qualified names of the types that a file defines outside its unnamed namespace."""
    scopes = []
    for line in source.splitlines():
        if opened := re.match(r"namespace ([\w:]*) ?\{$", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif (defined := re.match(r"(?:struct|class|enum class) (\w+) [^;]*\{", line)) and all(
            scopes
        ):
            yield "::".join([*scopes, defined[1]])


def test_no_two_files_of_the_cpu_provider_define_one_type():
    # The linker would keep one copy of each template that is instantiated for both.
    files = defaultdict(set)
    for path in [*CPU.rglob("*.h"), *CPU.rglob("*.cpp")]:
        for name in linked_types(path.read_text()):
            files[name].add(path)
    assert "keyway::cpu::Loop" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
