"""Keyway in PyTorch. Importing this registers every op as torch.ops.keyway.NAME."""

from keyway.torch import distributed
from keyway.torch.library import register_ops

__all__ = ["distributed", "register_ops"]

register_ops()
