"""What an operand may be. The compiled module imports this, so it must not import that."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Dense: TypeAlias = Union[NDArray[Any], "torch.Tensor"]
Array: TypeAlias = Union[Dense, "Blocks"]
DTypeLike: TypeAlias = Union[str, type[np.generic], np.dtype[Any], "torch.dtype"]


@dataclass(frozen=True, eq=False)
class Blocks:
    """A tensor of a block type, such as "q4_0". The last axis of `data` holds a row's bytes."""

    data: Dense
    dtype: str


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in np.sctypeDict:
        return np.dtype(name)
    try:
        importlib.import_module("ml_dtypes")  # It gives NumPy the names.
    except ImportError as error:
        raise TypeError(f"NumPy has no {name}; install ml_dtypes, or pass tensors") from error
    return np.dtype(name)
