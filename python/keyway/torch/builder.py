"""A Keyway graph under construction, which takes only ops that a real kernel will run."""

from collections.abc import Sequence
from typing import Any

import torch

import keyway
from keyway import Value
from keyway.torch.shapes import DTYPES, Spec


class Declined(Exception):
    """Keyway cannot do this as PyTorch does, or not quickly. The message says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def _attribute_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


class Support:
    """Which provider would serve a call, under the policy in force when it was first asked."""

    def __init__(self, device: torch.device, winograd: bool = True) -> None:
        self.device = device
        self.winograd = winograd
        self._providers: dict[str, str] = {}

    def provider(self, op: str, *operands: Value | None, **attributes: Any) -> str:
        words = ["-" if x is None else f"{x.dtype}[{_attribute_text(x.shape)}]" for x in operands]
        attributes["device"] = None if self.device.type == "cpu" else self.device
        words += [f"{name}={_attribute_text(a)}" for name, a in attributes.items() if a is not None]
        call = " ".join([op, *words])
        if call not in self._providers:
            chosen = [row["provider"] for row in keyway.explain(call) if row["chosen"]]
            require(chosen, f"no kernel serves this call of {op}")
            self._providers[call] = chosen[0]
        return self._providers[call]


class Builder:
    """Calling it applies an op. Its methods make leaves, and views that copy if they must."""

    def __init__(self, support: Support) -> None:
        self.graph = keyway.Graph()
        self.support = support
        self._constants: dict[Value, torch.Tensor] = {}

    def __call__(self, op: str, *operands: Value | None, **attributes: Any) -> Any:
        results = self.graph.apply(op, *operands, **attributes)
        provider = self.support.provider(op, *operands, **attributes)
        require(provider != "reference", f"only the reference kernel serves this call of {op}")
        return results

    def input(self, spec: Spec) -> Value:
        return self.graph.input(spec.dtype, spec.shape, spec.strides, device=spec.device)

    def constant(self, tensor: torch.Tensor) -> Value:
        value = self.graph.constant(tensor)
        self._constants[value] = tensor
        return value

    def data(self, x: Value) -> torch.Tensor | None:
        """What a constant holds."""
        return self._constants.get(x)

    def cast(self, x: Value | float, dtype: torch.dtype) -> Value:
        """A number becomes a constant."""
        if isinstance(x, Value):
            y: Value = x if x.dtype == DTYPES[dtype] else self("cast", x, to=DTYPES[dtype])
            return y
        require(isinstance(x, int | float), "an operand is not a real number")
        wide = torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else torch.int64)
        return self.constant(wide.to(self.support.device, dtype))

    def _view(self, view: str, x: Value, **attributes: Any) -> Value:
        y: Value = self.graph.apply(view, x, **attributes)
        return y

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == tuple(shape):
            return x
        if (data := self.data(x)) is not None:
            return self.constant(data.reshape(shape))
        try:
            return self._view("reshape", x, shape=list(shape))
        except keyway.Error:
            return self._view("reshape", self("contiguize", x), shape=list(shape))

    def permute(self, x: Value, axes: Sequence[int]) -> Value:
        axes = [axis % len(axes) for axis in axes]
        if axes == sorted(axes):
            return x
        if (data := self.data(x)) is not None:
            return self.constant(data.permute(axes))
        return self._view("permute", x, axes=axes)

    def swap(self, x: Value, first: int, second: int) -> Value:
        axes = list(range(len(x.shape)))
        if axes:
            axes[first], axes[second] = axes[second], axes[first]
        return self.permute(x, axes)

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else self._view("broadcast", x, shape=list(shape))

    def slice(self, x: Value, axis: int, part: slice) -> Value:
        start, stop, step = part.indices(x.shape[axis])
        if (start, stop, step) == (0, x.shape[axis], 1):
            return x
        return self._view("slice", x, axis=axis, start=start, stop=stop, step=step)
