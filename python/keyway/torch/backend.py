"""torch.compile(model, backend="keyway")."""

import dataclasses
import functools
import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from keyway.torch import reports
from keyway.torch.builder import Support
from keyway.torch.constants import Constants, Snapshot
from keyway.torch.convolutions import join_convolutions
from keyway.torch.executable import Executable
from keyway.torch.folding import fold
from keyway.torch.partition import device_of
from keyway.torch.shapes import Symbols

aten = torch.ops.aten

# Ops that Keyway lacks, and whose parts it has.
_DECOMPOSED = [
    aten.gelu_backward,
    aten.hardtanh_backward,
    aten.leaky_relu_backward,
    aten.native_dropout_backward,
    aten.native_layer_norm_backward,
    aten.sigmoid_backward,
    aten.tanh_backward,
    aten.threshold_backward,
    aten.addcmul,
    aten.addcdiv,
    aten.glu,
]


@dataclasses.dataclass(frozen=True)
class Options:
    """What torch.compile's `options` may set. docs/pytorch.md describes them."""

    constant_weights: bool = True
    winograd: bool = True
    shapes: int = 8


class CompiledGraph:
    """Runs a graph from AOTAutograd. It is compiled when it meets new sizes or new weights."""

    def __init__(self, module: fx.GraphModule, weights: Sequence[int], options: Options) -> None:
        # AOTAutograd then passes one list of arguments.
        self._boxed_call = True
        self._module = module
        self._options = options
        self._symbols = Symbols(module.graph)
        self._constants = Constants(weights)
        schemas = (getattr(node.target, "_schema", None) for node in module.graph.nodes)
        self._mutates = any(schema and schema.is_mutable for schema in schemas)

    def __call__(self, args: list[Any]) -> Any:
        snapshot = self._constants.snapshot(args)
        sizes = self._symbols.read(args)
        executable = snapshot.programs.get(sizes)
        if executable is None:
            if self._mutates:
                return self._leave(args, sizes, "its graph writes in place")
            if len(snapshot.programs) >= self._options.shapes:
                return self._leave(
                    args, sizes, "its graph has met more shapes than `shapes` allows"
                )
            executable = snapshot.programs[sizes] = self._compile(snapshot, sizes)
        if reports.listeners:
            reports.ran(executable.part)
        return executable.run(*args)

    def _compile(self, snapshot: Snapshot, sizes: tuple[Any, ...]) -> Executable:
        graph = self._symbols.specialize(sizes)
        fold(graph, self._module, snapshot.tensors)
        join_convolutions(graph)
        return Executable(graph, Support(device_of(graph), self._options.winograd))

    def _leave(self, args: list[Any], sizes: tuple[Any, ...], reason: str) -> Any:
        if reports.listeners:
            graph = self._symbols.specialize(sizes)
            reports.ran(
                reports.Part(reports.describe(graph, dict.fromkeys(graph.nodes, reason)), [])
            )
        return self._module.forward(*args)


def _compile(options: Options, inference: bool, module: fx.GraphModule, _: object) -> CompiledGraph:
    weights = []
    if inference and options.constant_weights:
        traced = torch._guards.TracingContext.get().fw_metadata
        weights = [i for i in traced.static_input_indices if not traced.input_info[i].mutates_data]
    return CompiledGraph(module, weights, options)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Runs what it can of a graph from torch.compile as Keyway programs, and the rest in PyTorch.

    `mode` names sets of Inductor's options, and is ignored.
    """
    # Importing these takes seconds, which only those who compile should pay.
    from torch._decomp import get_decompositions
    from torch._dynamo.backends.common import aot_autograd

    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := sorted(set(options or ()) - set(known)):
        raise ValueError(f"the keyway backend has no option {unknown[0]!r}; it has {known}")
    compile_graph = functools.partial(_compile, Options(**options or {}))
    compiler = aot_autograd(
        fw_compiler=lambda *traced: compile_graph(False, *traced),
        inference_compiler=lambda *traced: compile_graph(True, *traced),
        decompositions=get_decompositions(_DECOMPOSED),
    )
    return compiler(module, example_inputs)


def register_backend() -> None:
    """An installed package has an entry point for this, and PyTorch refuses a name twice."""
    if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="keyway"):
        torch._dynamo.register_backend(backend, name="keyway")
