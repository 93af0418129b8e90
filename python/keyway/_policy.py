"""What the current thread or task demands of kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from keyway import _core

_PRECISIONS = {"exact": 1, "standard": 2, "fast": 3}
_ANSWERS = {None: 0, True: 1, False: 2}


def demands() -> dict[str, Any]:
    """The arguments of the enclosing policy() blocks."""
    current = _core.current_policy.get(None)
    return current.demands if current else {}


@contextmanager
def policy(
    *,
    precision: Literal["exact", "standard", "fast"] | None = None,
    deterministic: bool | None = None,
    batch_invariant: bool | None = None,
    allow_unverified: bool | None = None,
    require: str | None = None,
    prefer: str | None = None,
) -> Iterator[None]:
    """Sets which kernels may serve the calls, and the compilations, within the block.

    It holds for this thread or asyncio task alone. What is left out stays as it was. `require` and
    `prefer` name a provider for all ops or for one, as in "mypack" or "matmul=blas,cpu".
    """
    if precision is not None and precision not in _PRECISIONS:
        raise ValueError(f"precision is {precision!r}; give one of {', '.join(_PRECISIONS)}")
    for name, providers in (("require", require), ("prefer", prefer)):
        if not isinstance(providers, str | None):
            raise TypeError(f'{name} is {providers!r}; give one string, such as "matmul=blas,cpu"')
    answers = {
        "deterministic": deterministic,
        "batch_invariant": batch_invariant,
        "allow_unverified": allow_unverified,
    }
    given: dict[str, Any] = {"precision": precision, "require": require, "prefer": prefer}
    given |= answers
    merged = demands() | {name: value for name, value in given.items() if value is not None}
    current = _core.Policy(
        _PRECISIONS.get(merged.get("precision", ""), 0),
        *(_ANSWERS[merged.get(name)] for name in answers),
        merged.get("require", ""),
        merged.get("prefer", ""),
    )
    current.demands = merged
    token = _core.current_policy.set(current)
    try:
        yield
    finally:
        _core.current_policy.reset(token)
