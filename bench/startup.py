"""Times `keyway providers` on a warm cache, with up to ten times the bundled kernels."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

REPEATS = 21


def list_providers(build: Path, scratch: Path) -> tuple[float, int]:
    """The seconds that the whole command takes, and the kernels that it finds."""
    command = [build / "bin/keyway", "providers", "--json", "--plugin-dir", scratch]
    environment = os.environ | {"KEYWAY_CACHE_DIR": str(scratch / "cache")}
    start = time.perf_counter()
    output = subprocess.run(command, env=environment, check=True, capture_output=True).stdout
    return time.perf_counter() - start, sum(provider["kernels"] for provider in json.loads(output))


def renamed(cpu: bytes, index: int) -> bytes:
    """The cpu provider under another name of the same length."""
    name = cpu.index(b"cpu", cpu.index(b"Keyway\0"))
    return cpu[:name] + b"c%02d" % index + cpu[name + 3 :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", nargs="?", type=Path, default=Path("build"))
    build = parser.parse_args().build
    cpu = (build / "lib/keyway/providers/cpu.so").read_bytes()

    print("kernels  warm ms  warm us a kernel")
    with tempfile.TemporaryDirectory() as folder:
        scratch, copies = Path(folder), 0
        _, bundled = list_providers(build, scratch)
        kernels = bundled
        for multiple in (1, 3, 10):
            while kernels < multiple * bundled:
                (scratch / f"copy{copies}.so").write_bytes(renamed(cpu, copies))
                copies += 1
                _, more = list_providers(build, scratch)
                assert more > kernels, "a copy of the cpu provider did not load"
                kernels = more
            time.sleep(3)  # A file's hash is cached only once the file has settled.
            warm = statistics.median(list_providers(build, scratch)[0] for _ in range(REPEATS))
            print(f"{kernels:7}  {warm * 1e3:7.1f}  {warm / kernels * 1e6:16.2f}")


if __name__ == "__main__":
    main()
