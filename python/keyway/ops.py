"""Every op as a function: keyway.ops.add(a, b), or keyway.ops.mypack.fused(x) for a pack's own.

Operands are NumPy arrays, torch tensors or keyway.Blocks, and are never copied on the way in.
Attributes go by keyword, as do `to`, for a choice of output dtype, and `out`.
"""

import types as _types
import typing as _typing

from keyway import _catalogue, _host
from keyway._errors import Error as _Error

_found: set[str] = set()


def _packs() -> dict[str, dict[str, str]]:
    """The full names of packs' ops, by the Python names of the pack and the op."""
    packs: dict[str, dict[str, str]] = {}
    for name in _catalogue.all_contracts():
        if "." in name:
            pack, _, op = name.replace("-", "_").partition(".")
            packs.setdefault(pack, {})[op] = name
    return packs


def _find(name: str) -> _typing.Any:
    # A later release may add an op that is called as a pack is, so one name can stand for both.
    is_op, pack = name in _catalogue.all_contracts(), _packs().get(name, {})
    if is_op or pack:
        found = _catalogue.op(name) if is_op else _types.SimpleNamespace()
        vars(found).update({op: _catalogue.op(full) for op, full in pack.items()})
        return found
    try:
        _catalogue.contracts(name)
    except _Error as error:  # It suggests a near name.
        raise AttributeError(str(error)) from None
    raise AttributeError(name)


def __getattr__(name: str) -> _typing.Any:
    if name.startswith("_"):
        raise AttributeError(name)
    globals()[name] = found = _find(name)
    _found.add(name)
    return found


def __dir__() -> list[str]:
    return [*(name for name in _catalogue.all_contracts() if "." not in name), *_packs()]


def _forget() -> None:
    while _found:
        globals().pop(_found.pop(), None)


_host.on_close.append(_forget)
