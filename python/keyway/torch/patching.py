"""Runs common modules in Keyway one by one, in eager mode."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

import keyway
from keyway import _policy
from keyway.torch import reports
from keyway.torch._autograd import in_forward_mode
from keyway.torch.builder import Builder, Declined, Support, require
from keyway.torch.constants import Constants, Snapshot
from keyway.torch.segment import Segment
from keyway.torch.shapes import Spec, is_plain

_Model = TypeVar("_Model", bound=nn.Module)
# Programs that a module keeps. They share one packed copy of its weights.
_SHAPES = 16


class _Call(NamedTuple):
    """A module's forward as one op, whose first operand is the module's input."""

    op: str
    weights: tuple[torch.Tensor | None, ...] = ()
    attributes: dict[str, Any] = {}
    transposed: bool = False


def _norm(op: str, m: Any, bias: torch.Tensor | None, eps: float | None) -> _Call:
    require(len(m.normalized_shape) == 1, "it normalizes several axes")
    require(eps is not None, "its eps depends on the dtype")
    return _Call(op, (m.weight, bias), {"eps": eps})


def _conv2d(m: nn.Conv2d) -> _Call:
    require(m.padding_mode == "zeros" and not isinstance(m.padding, str), "its padding is unusual")
    names = ("stride", "padding", "dilation", "groups")
    return _Call("conv2d", (m.weight, m.bias), {name: getattr(m, name) for name in names})


def _silu(m: nn.SiLU) -> _Call:
    require(not m.inplace, "it works in place")
    return _Call("silu")


# By package and exact class, since a subclass may mean something else.
_CALLS: dict[tuple[str, str], Callable[[Any], _Call]] = {
    ("torch.nn", "Linear"): lambda m: _Call("linear", (m.weight, m.bias)),
    ("torch.nn", "Conv2d"): _conv2d,
    ("torch.nn", "LayerNorm"): lambda m: _norm("layer_norm", m, m.bias, m.eps),
    ("torch.nn", "RMSNorm"): lambda m: _norm("rms_norm", m, None, m.eps),
    ("torch.nn", "GELU"): lambda m: _Call("gelu_tanh" if m.approximate == "tanh" else "gelu_erf"),
    ("torch.nn", "SiLU"): _silu,
    ("transformers", "Conv1D"): lambda m: _Call("linear", (m.weight, m.bias), transposed=True),
    ("transformers", "GELUActivation"): lambda m: _Call("gelu_erf"),
    ("transformers", "NewGELUActivation"): lambda m: _Call("gelu_tanh"),
    ("transformers", "SiLUActivation"): lambda m: _Call("silu"),
    **{
        ("transformers", f"{family}RMSNorm"): lambda m: _Call(
            "rms_norm", (m.weight,), {"eps": m.variance_epsilon}
        )
        for family in ("Llama", "Mistral", "Qwen2", "Qwen3")
    },
}


def _kind(module: nn.Module) -> tuple[str, str]:
    """Its package and class. torch.ao has quantized modules with the names of torch.nn's."""
    path = type(module).__module__.split(".")
    return ".".join(path[: 2 if path[0] == "torch" else 1]), type(module).__name__


def _is_ordinary(tensor: Any) -> bool:
    return (
        type(tensor) in (torch.Tensor, nn.Parameter)
        and is_plain(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


class _Program:
    """One call of an op, for one layout of its input."""

    def __init__(self, call: _Call, tensors: list[Any], snapshot: Snapshot) -> None:
        b = Builder(Support(tensors[0].device))
        self.variable = [
            i for i, t in enumerate(tensors) if not (t is None or i in snapshot.tensors)
        ]
        inputs = {i: b.input(Spec.of(tensors[i])) for i in self.variable}
        constants = {i: b.constant(tensor) for i, tensor in snapshot.tensors.items()}
        operands: list[Any] = [(inputs | constants).get(i) for i in range(len(tensors))]
        if call.transposed:
            operands[1] = b.swap(operands[1], 0, 1)
        y = b(call.op, *operands, **call.attributes)
        out = Spec(tensors[0].dtype, y.shape, y.strides, tensors[0].device)
        self.segment = Segment(b, [(x, Spec.of(tensors[i])) for i, x in inputs.items()], [(y, out)])


class _Forward:
    """Stands in for one module's forward."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._constants: dict[tuple[int, ...], Constants] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Forward, (self._module,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = type(self._module).forward
        if torch.compiler.is_compiling() or torch._C._is_tracing():
            return forward(self._module, *args, **kwargs)
        try:
            require(len(args) == 1 and not kwargs, "it was not given just one tensor")
            y, programs = self._run(args[0])
            reason = None
        except Declined as declined:
            y, programs, reason = forward(self._module, *args, **kwargs), [], str(declined)
        if reports.listeners:
            weight: Any = getattr(self._module, "weight", None)
            is_product = weight is not None and weight.ndim > 1
            terms = 2 * weight.numel() // y.shape[1 - weight.ndim] if is_product else 1
            name = type(self._module).__name__
            node = reports.Node(name, name, math.prod(y.shape) * terms, reason)
            reports.ran(reports.Part([node], programs))
        return y

    def _run(self, x: torch.Tensor) -> tuple[torch.Tensor, list[keyway.Program]]:
        require(_kind(self._module) in _CALLS, "its class has changed")
        require(not in_forward_mode(), "forward-mode differentiation is on")
        call = _CALLS[_kind(self._module)](self._module)
        tensors: list[Any] = [x, *call.weights]
        present = [t for t in tensors if t is not None]
        require(all(map(_is_ordinary, present)), "a tensor is not an ordinary dense one")
        require(x.device.type in ("cpu", "cuda"), "Keyway has no such device")
        require(not torch.is_autocast_enabled(x.device.type), "autocast is on")
        program = self._program(call, tensors)
        if torch.is_grad_enabled() and any(t.requires_grad for t in present):
            if call.transposed:
                tensors[1] = tensors[1].T
            y = getattr(torch.ops.keyway, call.op)(*tensors, **call.attributes)
        else:
            (y,) = program.segment.run(*[tensors[i] for i in program.variable])
        return y, [program.segment.program]

    def _program(self, call: _Call, tensors: list[Any]) -> _Program:
        # With gradients on, weights are about to change.
        weights = [] if torch.is_grad_enabled() else range(1, len(tensors))
        positions = tuple(i for i in weights if tensors[i] is not None)
        if positions not in self._constants:
            self._constants[positions] = Constants(positions)
        snapshot = self._constants[positions].snapshot(tensors)
        layouts = [t if t is None else Spec.of(t) for t in tensors]
        key = (call.op, *call.attributes.values(), *layouts, *_policy.demands().items())
        program = snapshot.programs.get(key)
        if program is None:
            try:
                program = _Program(call, tensors, snapshot)
            except (Declined, keyway.Error) as error:
                program = str(error)
            if len(snapshot.programs) == _SHAPES:
                del snapshot.programs[next(iter(snapshot.programs))]
            snapshot.programs[key] = program
        if not isinstance(program, _Program):
            raise Declined(program)
        return program


def patch(model: _Model) -> _Model:
    """Makes a model's linear layers, convolutions, norms and activations run in Keyway.

    It changes the model in place and returns it. Parameters, classes and hooks stay as they are.
    """
    for module in model.modules():
        if _kind(module) in _CALLS and "forward" not in vars(module):
            module.forward = _Forward(module)
    return model


def unpatch(model: _Model) -> _Model:
    """Undoes patch()."""
    for module in model.modules():
        if isinstance(vars(module).get("forward"), _Forward):
            del module.forward
    return model
