"""ATen's ops in terms of Keyway's, a file to a family."""

from keyway.torch.lowerings import images, movement, pointwise, products, rows  # noqa: F401
from keyway.torch.lowerings.table import lower, lowering_of

__all__ = ["lower", "lowering_of"]
