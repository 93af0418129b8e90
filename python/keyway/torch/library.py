"""The ops as torch.library operators, made from their contracts."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from keyway import _catalogue
from keyway._arrays import Array, Blocks
from keyway._queries import Row
from keyway.torch import _autograd, _fake
from keyway.torch._call import LIBRARY, Argument, flatten, with_blocks

_TYPES = {"int": "int", "real": "float", "number": "Scalar", "bool": "bool", "enum": "str"}
_registered: set[str] = set()


def register_ops() -> None:
    """Registers the ops that PyTorch lacks so far. Call it after keyway.configure() adds packs."""
    for name, contract in _catalogue.all_contracts().items():
        if name not in _registered:
            _registered.add(name)
            _Operator(contract).register()


class _Operator:
    """One op. An output that updates an input is a mutation to PyTorch, and is not returned."""

    def __init__(self, contract: Row):
        self.contract = contract
        self.name: str = contract["name"]
        self.returned = [i for i, each in enumerate(contract["outputs"]) if not each["updates"]]

    def register(self) -> None:
        name = self.name.replace(".", "__").replace("-", "_")
        LIBRARY.define(name + self.schema(), tags=[torch.Tag.flexible_layout])
        LIBRARY.impl(name, self.run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"keyway::{name}", self.fake, lib=LIBRARY)
        if len(self.returned) == len(self.contract["outputs"]):
            _autograd.register(f"keyway::{name}", self.name)
        else:
            LIBRARY.impl(name, self.mutate, "Autograd", with_keyset=True)
            self.overload = getattr(torch.ops.keyway, name).default

    def schema(self) -> str:
        inputs, outputs = self.contract["inputs"], self.contract["outputs"]
        updated = [each["updates"] for each in outputs if each["updates"]]
        words = []
        for position, operand in enumerate(inputs):
            name = operand["name"]
            kind = f"Tensor(a{position}!)" if name in updated else "Tensor"
            if operand["variadic"]:
                words.append(f"{kind}[] {name}")
            elif all(each["optional"] for each in inputs[position:]):
                words.append(f"{kind}? {name}=None")
            else:
                words.append(f"{kind}{'?' * operand['optional']} {name}")
        words.append("*")
        for attribute in self.contract["attributes"]:
            kind, name = _TYPES.get(attribute["type"], "int[]"), attribute["name"]
            required = _catalogue.is_required(attribute)
            words.append(f"{kind} {name}" if required else f"{kind}? {name}=None")
        words.append("str? to=None")
        unions = [each["dtype"] for each in inputs] + self.contract["combinations"]
        if re.search(r"\bblock\b", " ".join(unions)):
            words.append("str? block_type=None")
        results = ["Tensor?" if outputs[i]["when"] else "Tensor" for i in self.returned]
        return f"({', '.join(words)}) -> ({', '.join(results)})"

    def result(self, outputs: Sequence[Array | None]) -> Any:
        chosen = [outputs[i] for i in self.returned]
        tensors = [each.data if isinstance(each, Blocks) else each for each in chosen]
        return tensors[0] if len(tensors) == 1 else tuple(tensors) or None

    def run(self, *arguments: Any, block_type: str | None = None, **attributes: Any) -> Any:
        if _autograd.in_forward_mode():
            raise NotImplementedError("torch.ops.keyway has no forward-mode derivatives")
        op, operands = _catalogue.op(self.name), with_blocks(flatten(arguments), block_type)
        if not operands:  # There is no operand for the results to take their kind from.
            attributes["out"] = _fake.outputs(op, [], None, attributes)
        # An operand may still require a gradient here, below autograd.
        with torch.no_grad():
            outputs = op(*operands, **attributes)
        return self.result(outputs if isinstance(outputs, tuple) else [outputs])

    def fake(self, *arguments: Any, block_type: str | None = None, **attributes: Any) -> Any:
        op = _catalogue.op(self.name)
        return self.result(_fake.outputs(op, flatten(arguments), block_type, attributes))

    def mutate(self, keys: torch.DispatchKeySet, *arguments: Argument, **attributes: Any) -> Any:
        tracked = any(each is not None and each.requires_grad for each in flatten(arguments))
        if tracked and torch.is_grad_enabled():
            raise RuntimeError(
                f"{self.name} works in place, which autograd cannot follow; use torch.no_grad()"
            )
        with torch._C._AutoDispatchBelowAutograd():
            below = keys & torch._C._after_autograd_keyset
            return self.overload.redispatch(below, *arguments, **attributes)
