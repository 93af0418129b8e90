"""torch.compile(model, backend="keyway")."""

import dataclasses
import functools
import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

import keyway
from keyway import _policy
from keyway.torch import reports
from keyway.torch.builder import Declined, Support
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

    def __call__(self, args: list[Any]) -> Any:
        snapshot = self._constants.snapshot(args)
        sizes = self._symbols.read(args)
        key = (sizes, *_policy.demands().items())
        executable = snapshot.programs.get(key)
        if executable is None and len(snapshot.programs) < self._options.shapes:
            executable = snapshot.programs[key] = self._compile(snapshot, sizes)
        if not isinstance(executable, Executable):
            return self._leave(args, sizes, executable or "its graph has met more than `shapes`")
        if reports.listeners:
            reports.ran(executable.part)
        return executable.run(*args)

    def _compile(self, snapshot: Snapshot, sizes: tuple[Any, ...]) -> Executable | str:
        """Or says why the whole graph is PyTorch's, as when it is past a limit of the host."""
        graph = self._symbols.specialize(sizes)
        schemas = (getattr(node.target, "_schema", None) for node in graph.nodes)
        if any(schema and schema.is_mutable for schema in schemas):
            return "its graph writes in place"
        fold(graph, self._module, snapshot.tensors)
        join_convolutions(graph)
        try:
            return Executable(graph, Support(device_of(graph), self._options.winograd))
        except (Declined, keyway.Error) as error:
            return f"its graph did not compile: {error}"

    def _leave(self, args: list[Any], sizes: tuple[Any, ...], reason: str) -> Any:
        if reports.listeners:
            graph = self._symbols.specialize(sizes)
            nodes = reports.describe(graph, dict.fromkeys(graph.nodes, reason))
            reports.ran(reports.Part(nodes, []))
        return self._module.forward(*args)


def _compile(options: Options, inference: bool, module: fx.GraphModule, _: object) -> CompiledGraph:
    weights = []
    if inference and options.constant_weights:
        traced: Any = torch._guards.TracingContext.get().fw_metadata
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
    decompositions: Any = get_decompositions(_DECOMPOSED)
    compiler = aot_autograd(
        fw_compiler=lambda *traced: compile_graph(False, *traced),
        inference_compiler=lambda *traced: compile_graph(True, *traced),
        decompositions=decompositions,
    )
    return compiler(module, example_inputs)


def register_backend() -> None:
    """An installed package has an entry point for this, and PyTorch refuses a name twice."""
    if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="keyway"):
        torch._dynamo.register_backend(backend, name="keyway")
