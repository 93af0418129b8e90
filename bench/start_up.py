"""How long `keyway providers` takes with a warm cache, at 1, 5 and 10 times the bundled kernels."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

MULTIPLES = (1, 5, 10)


def renamed(library: bytes, name: str) -> bytes:
    """The cpu provider under another name of three letters, so that nothing else moves."""
    start = library.index(b"cpu", library.index(b"Keyway\0"))
    return library[:start] + name.encode() + library[start + 3 :]


def list_providers(command: list[str], cache: Path) -> tuple[float, int]:
    """The seconds that it took, and the kernels that it found."""
    environment = os.environ | {"KEYWAY_CACHE_DIR": str(cache)}
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    seconds = time.perf_counter() - start
    return seconds, sum(provider["kernels"] for provider in json.loads(done.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, nargs="?", default=Path("build"))
    parser.add_argument("--runs", type=int, default=21)
    arguments = parser.parse_args()
    keyway = [str(arguments.build / "bin" / "keyway"), "providers", "--json"]
    cpu = (arguments.build / "lib" / "keyway" / "providers" / "cpu.so").read_bytes()

    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache")
        _, bundled = list_providers(keyway, cache)
        commands, kernels = {}, {}
        for multiple in MULTIPLES:
            folder = Path(scratch, f"times-{multiple}")
            folder.mkdir()
            commands[multiple] = [*keyway, "--plugin-dir", str(folder)]
            for copy in range(100):
                _, kernels[multiple] = list_providers(commands[multiple], cache)
                if kernels[multiple] >= multiple * bundled:
                    break
                (folder / f"{copy}.so").write_bytes(renamed(cpu, f"c{copy:02}"))
        runs = [
            {multiple: list_providers(commands[multiple], cache)[0] for multiple in MULTIPLES}
            for _ in range(arguments.runs)
        ]

    print(f"{'kernels':>8}{'median ms':>12}{'us a kernel':>14}")
    for multiple, count in kernels.items():
        seconds = statistics.median(run[multiple] for run in runs)
        print(f"{count:8}{seconds * 1e3:12.1f}{seconds * 1e6 / count:14.2f}")


if __name__ == "__main__":
    main()
