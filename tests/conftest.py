"""What all Python tests share: the build, its command, and an environment of their own."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def run_program(words, status, timeout=300, **options):
    done = subprocess.run(
        [str(word) for word in words],
        check=False,
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


class Keyway:
    def __init__(self, prefix):
        self.program = prefix / "bin" / "keyway"

    def __call__(self, *words, status=0, **options):
        return run_program([self.program, *words], status, **options)

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)

    def tensors(self, file, *options):
        (listing,) = self.json(*options, "inspect", file)
        return listing["tensors"]

    def error(self, *words, status=1):
        return self(*words, status=status).stderr


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("KEYWAY_BUILD_DIR", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def sanitized():
    return "ASAN_OPTIONS" in os.environ


@pytest.fixture(scope="session")
def shell():
    return lambda *words, status=0, **options: run_program(words, status, **options)


@pytest.fixture(scope="session")
def keyway(build_dir):
    return Keyway(build_dir)


@pytest.fixture(scope="session")
def samples():
    """Reads the fenced blocks of a page, as lists by their heading and language."""

    def read(page):
        blocks, heading = {}, None
        parts = re.findall(
            r"^#+ (.*?)$|^ *```(\w*)\n(.*?)```", (ROOT / page).read_text(), re.M | re.S
        )
        for title, language, text in parts:
            heading = title or heading
            if not title:
                blocks.setdefault((heading, language), []).append(text)
        return blocks

    return read


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KEYWAY_CACHE_DIR", str(home / "cache"))
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        for name in ("PLUGIN_PATH", "LOCKFILE", "REQUIRE", "PREFER", "PRECISION", "HELPER"):
            patch.delenv(f"KEYWAY_{name}", raising=False)
        yield


@pytest.fixture(scope="session")
def gpu(keyway, isolated_environment):
    """Skips the test, with the reason, unless the cuda provider can work here."""
    rows = [row for row in keyway.json("providers") if row["name"] == "cuda"]
    if not rows:
        pytest.skip("the cuda provider was not built")
    if rows[0]["status"] == "skipped":
        pytest.skip(rows[0]["reason"])
    assert rows[0]["status"] == "loaded", rows[0]["reason"]
