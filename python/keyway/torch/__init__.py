"""Keyway in PyTorch. Importing this registers the backend, and each op as torch.ops.keyway.NAME."""

from keyway._host import join_torch
from keyway.torch import distributed
from keyway.torch.backend import register_backend
from keyway.torch.library import register_ops
from keyway.torch.patching import patch, unpatch
from keyway.torch.reports import Report, report

__all__ = ["Report", "distributed", "patch", "register_ops", "report", "unpatch"]

join_torch()
register_ops()
register_backend()
