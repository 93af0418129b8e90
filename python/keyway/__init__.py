"""Tensor kernels that are proven against a reference and ranked, for NumPy and PyTorch."""

from keyway import _core, ops
from keyway._arrays import Blocks
from keyway._command import tune, verify
from keyway._core import Program
from keyway._devices import synchronize
from keyway._errors import Error
from keyway._graph import Graph, Value
from keyway._host import PREFIX, configure
from keyway._policy import policy
from keyway._queries import contracts, explain, kernels, providers

__all__ = [
    "PREFIX",
    "Blocks",
    "Error",
    "Graph",
    "Program",
    "Value",
    "configure",
    "contracts",
    "explain",
    "kernels",
    "ops",
    "policy",
    "providers",
    "synchronize",
    "tune",
    "verify",
]
__version__ = _core.version()
