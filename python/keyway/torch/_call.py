"""PyTorch's arguments as Keyway's operands."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch

from keyway._arrays import Array, Blocks

Argument: TypeAlias = torch.Tensor | list[torch.Tensor] | None

# PyTorch has not annotated this class.
LIBRARY: Any = torch.library.Library("keyway", "FRAGMENT")  # type: ignore[no-untyped-call]


def flatten(arguments: Iterable[Argument]) -> list[torch.Tensor | None]:
    """Spreads out the list that a variadic operand is."""
    return [item for each in arguments for item in (each if isinstance(each, list) else [each])]


def holds_blocks(tensor: torch.Tensor, block_type: str | None) -> bool:
    return block_type is not None and tensor.dtype == torch.uint8


def with_blocks(
    tensors: Sequence[torch.Tensor | None], block_type: str | None
) -> Sequence[Array | None]:
    """PyTorch has no block types, so `block_type` says what the uint8 operands hold."""
    if block_type is None:
        return tensors
    return [
        Blocks(each, block_type) if each is not None and holds_blocks(each, block_type) else each
        for each in tensors
    ]
