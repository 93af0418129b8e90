"""Dtypes, shapes and devices, between Python's spellings and the host's."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keyway import _core, _host
from keyway._arrays import DTypeLike
from keyway._devices import parse_device
from keyway._queries import Row, query

# A Layout as the plain tuple that the compiled module gives.
Fields: TypeAlias = tuple[int, tuple[int, ...], tuple[int, ...], int, int]

_NAMES = {theirs: ours for ours, theirs in _core.SCALARS.items()}


@functools.cache
def _dtypes() -> dict[str | int, Row]:
    """By name and by code."""
    return {row[key]: row for row in query("dtypes") for key in ("name", "code")}


_host.on_close.append(_dtypes.cache_clear)


def name_of_code(code: int) -> str:
    return str(_dtypes()[code]["name"])


def block_geometry(dtype: str) -> tuple[int, int]:
    """The elements and the bytes of one block."""
    row = _dtypes()[dtype_name(dtype)]
    return row["block_length"], row["block_bytes"]


def dtype_name(dtype: DTypeLike) -> str:
    """Keyway's name for one of its own, of NumPy's or of PyTorch's dtypes."""
    text = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    name = _NAMES.get(text, text)
    if name not in _dtypes():
        raise TypeError(f"{dtype!r} is no dtype of Keyway's; use one of {', '.join(_core.SCALARS)}")
    return name


def plain_attribute(op: str, name: str, value: Any) -> Any:
    """A built-in value in place of one of NumPy's or PyTorch's."""
    if name == "to":
        return dtype_name(value)
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind != "O":
        value = value.tolist()
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(
        f"{op}: {name} is a {type(value).__name__}; an attribute is a number, a bool, a string or "
        "a list of integers"
    )


class Layout(NamedTuple):
    """A tensor without its data."""

    code: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    device_kind: int
    device_index: int

    @classmethod
    def of(
        cls,
        dtype: DTypeLike,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        device: object = "cpu",
    ) -> "Layout":
        row = _dtypes()[dtype_name(dtype)]
        dims = tuple(map(operator.index, shape))
        if strides is None:
            strides = _dense_strides(dims, row["block_length"])
        if len(strides) != len(dims):
            raise ValueError(f"the shape {dims} needs {len(dims)} strides, not {tuple(strides)}")
        in_bytes = tuple(operator.index(stride) * row["block_bytes"] for stride in strides)
        return cls(row["code"], dims, in_bytes, *parse_device(device))

    @property
    def dtype(self) -> str:
        return name_of_code(self.code)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride // _dtypes()[self.code]["block_bytes"] for stride in self.byte_strides)

    @property
    def device(self) -> str:
        return f"cuda:{self.device_index}" if self.device_kind else "cpu"

    @property
    def contiguous(self) -> bool:
        dense = Layout.of(self.dtype, self.shape).byte_strides
        axes = zip(self.shape, self.byte_strides, dense, strict=True)
        return 0 in self.shape or all(dim == 1 or has == needs for dim, has, needs in axes)


def _dense_strides(shape: tuple[int, ...], block_length: int) -> list[int]:
    strides, step = [], 1
    for dim in reversed(shape):
        strides.append(step)
        step *= max(dim // block_length, 1)
        block_length = 1
    return strides[::-1]


def describe(fields: Fields) -> str:
    layout = Layout(*fields)
    return f"{layout.dtype}{list(layout.shape)} with strides {layout.strides} on {layout.device}"
