"""The host's listings, with the fields that the command gives under --json."""

import json
from typing import Any, TypeAlias

from keyway import _core

Row: TypeAlias = dict[str, Any]


def query(topic: str, subject: str | None = None) -> list[Row]:
    rows: list[Row] = json.loads(_core.query(topic, subject or ""))
    return rows


def providers() -> list[Row]:
    """Every library that was found, with its status, and the reason if it is not loaded."""
    return query("providers")


def contracts(op: str | None = None) -> list[Row]:
    """What each op, or one, means: operands, attributes, rules and tolerance."""
    return query("ops", op)


def kernels(op: str | None = None) -> list[Row]:
    """The alternatives at each key, of every op or of one, in rank order."""
    return query("kernels", op)


def explain(call: str) -> list[Row]:
    """Which kernel serves a call such as "softmax f32[4,8]", and why each of the others lost."""
    return query("explain", call)
