"""The process's one host: where it finds packs, and which threads it uses."""

import atexit
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from keyway import _core

StrPath: TypeAlias = str | os.PathLike[str]

PREFIX = Path(__file__).parent
"""Where the command, the headers and the CMake package lie: a CMAKE_PREFIX_PATH."""

_logger = logging.getLogger("keyway")


@dataclass(frozen=True)
class Settings:
    plugin_dirs: tuple[str, ...] = ()
    cache_dir: str = ""
    lockfile: str = ""
    threads: int = 0


settings = Settings()
on_close: list[Callable[[], None]] = []
"""Functions that forget what was learned from a host."""

_lock = threading.RLock()
_on_torch_threads = False


def configure(
    *,
    plugin_dirs: StrPath | Iterable[StrPath] = (),
    cache_dir: StrPath | None = None,
    lockfile: StrPath | None = None,
    threads: int | None = None,
) -> None:
    """Starts afresh with these settings, and with the environment as it is now for the rest.

    Graphs and programs that exist keep the host that they were made with.
    """
    global settings
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}; give at least 1, or None for the default")
    if isinstance(plugin_dirs, str | os.PathLike):
        plugin_dirs = [plugin_dirs]
    with _lock:
        settings = Settings(
            tuple(os.path.abspath(folder) for folder in plugin_dirs),
            os.path.abspath(cache_dir) if cache_dir else "",
            os.path.abspath(lockfile) if lockfile else "",
            threads or 0,
        )
        close_host()


def installed_packs() -> list[str]:
    """The folders of the packages that `keyway.providers` entry points name."""
    # Importing it takes longer than importing the rest of this package.
    from importlib.metadata import entry_points

    folders: list[str] = []
    for entry in sorted(entry_points(group="keyway.providers"), key=lambda entry: entry.name):
        try:
            spec = importlib.util.find_spec(entry.value)
        except (ImportError, ValueError):
            spec = None
        if spec and spec.submodule_search_locations:
            folders += spec.submodule_search_locations
        else:
            _logger.warning(
                "the pack %s is not loaded, since its entry point, %r, is no installed package; "
                "reinstall it",
                entry.name,
                entry.value,
            )
    return folders


def plugin_path() -> list[str]:
    """What is named explicitly goes before what is merely installed."""
    named = os.environ.get("KEYWAY_PLUGIN_PATH", "").split(os.pathsep)
    return [*settings.plugin_dirs, *filter(None, named), *installed_packs()]


def thread_count() -> int:
    """Zero leaves it to the host."""
    if settings.threads:
        return settings.threads
    if named := os.environ.get("KEYWAY_THREADS", "").strip():
        # The host says what is wrong with any other text.
        if not named.isdecimal():
            return 0
        if int(named) > 0:
            return int(named)
    limits = []
    if torch := sys.modules.get("torch"):
        limits.append(torch.get_num_threads())
    if (ranks := int(os.environ.get("LOCAL_WORLD_SIZE") or 1)) > 1:
        # The launcher's CPUs, since it may have pinned each rank to its share already.
        share = len(os.sched_getaffinity(os.getppid())) // ranks
        limits += [max(share, 1), len(os.sched_getaffinity(0))]
    return min(limits, default=0)


def open_host() -> None:
    global _on_torch_threads
    with _lock:
        if _core.is_open():
            return
        torch = sys.modules.get("torch")
        _core.open(
            [os.fsencode(folder) for folder in plugin_path()],
            os.fsencode(settings.cache_dir),
            os.fsencode(settings.lockfile),
            thread_count(),
            os.fsencode(torch._C.__file__ if torch else ""),
        )
        _on_torch_threads = torch is not None


@atexit.register
def close_host() -> None:
    """A host writes its trace and its record when it ends."""
    with _lock:
        _core.close()
        for forget in on_close:
            forget()


def join_torch() -> ModuleType | None:
    """PyTorch, if it has been imported. A host from before then gives up its own threads."""
    torch = sys.modules.get("torch")
    with _lock:
        if torch and not _on_torch_threads:
            _core.close()
    return torch


def log(level: int, message: str) -> None:
    # The host numbers debug, info, warning and error from 0.
    _logger.log(logging.DEBUG * (level + 1), "%s", message)


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)
