"""The bundled `keyway` command, and the long work that is left to it."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from typing import NoReturn

from keyway import _host
from keyway._errors import Error
from keyway._queries import Row

_PROGRAM = _host.PREFIX / "bin" / "keyway"


def _environment() -> dict[str, str]:
    """What makes the command see the providers and the evidence that this process does."""
    given = {
        "KEYWAY_PLUGIN_PATH": os.pathsep.join(_host.plugin_path()),
        "KEYWAY_CACHE_DIR": _host.settings.cache_dir,
        "KEYWAY_THREADS": str(_host.thread_count() or ""),
    }
    return {**os.environ, **{name: value for name, value in given.items() if value}}


def main() -> NoReturn:
    # Python ignores it, and a program inherits that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(_PROGRAM, ["keyway", *sys.argv[1:]], _environment())


def _run(command: str, options: Iterable[str], words: Iterable[str]) -> tuple[list[Row], str]:
    """The rows, and the command's complaints if it did not succeed."""
    done = subprocess.run(
        [_PROGRAM, command, "--json", *options, "--", *words],
        env=_environment(),
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    # The next call opens a host that sees the new evidence.
    _host.close_host()
    rows: list[Row] = json.loads(done.stdout or "[]")
    if done.returncode == 0:
        return rows, ""
    return rows, done.stderr.strip().removeprefix("keyway: ") or f"{command} was cut short"


def verify(provider: _host.StrPath | None = None, *, ops: str | Iterable[str] = ()) -> list[Row]:
    """Tests kernels against the reference, and returns each one's state.

    `provider` is a name or the path of a library; by default it is all of them. A kernel that fails
    is a row with that state, and no exception.
    """
    options = [f"--op={op}" for op in ([ops] if isinstance(ops, str) else ops)]
    rows, complaint = _run("verify", options, [os.fspath(provider)] if provider else [])
    if complaint and all(row["state"] == "verified" for row in rows):
        raise Error(complaint)
    return rows


def tune(call: str = "") -> list[Row]:
    """Times the kernels that compete, and ranks them by that from now on.

    `call` is an op, or one call such as "matmul f32[64,64] f32[64,64]". By default it is every op.
    """
    rows, complaint = _run("tune", [], call.split())
    if complaint:
        raise Error(complaint)
    return rows
