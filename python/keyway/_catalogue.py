"""Makes each op's callable from its contract."""

import copyreg
import functools
import inspect
import keyword
import pkgutil
import textwrap
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

from keyway import _core, _host
from keyway._queries import Row, contracts

_TYPES = {"int": "int", "real": "float", "number": "float", "bool": "bool"}


class Source(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


@functools.cache
def all_contracts() -> dict[str, Row]:
    return {contract["name"]: contract for contract in contracts()}


def is_required(attribute: Row) -> bool:
    return attribute["default"] is None and not attribute["optional"]


def _annotation(attribute: Row) -> str:
    if attribute["choices"]:
        return f"Literal[{', '.join(map(repr, attribute['choices']))}]"
    return _TYPES.get(attribute["type"], "int | Sequence[int]")


def _parameters(contract: Row) -> Iterator[Parameter]:
    """None stands for each default, since the host works those out from the operands."""

    def parameter(name: str, kind: Any, annotation: str, required: bool = False) -> Parameter:
        if required:
            return Parameter(name, kind, annotation=Source(annotation))
        return Parameter(name, kind, default=None, annotation=Source(f"{annotation} | None"))

    inputs = contract["inputs"]
    for position, operand in enumerate(inputs):
        kind = Parameter.VAR_POSITIONAL if operand["variadic"] else Parameter.POSITIONAL_OR_KEYWORD
        required = any(not each["optional"] or each["variadic"] for each in inputs[position:])
        annotation = "Array | None" if operand["optional"] and required else "Array"
        yield parameter(operand["name"], kind, annotation, required)
    for each in contract["attributes"]:
        yield parameter(each["name"], Parameter.KEYWORD_ONLY, _annotation(each), is_required(each))
    yield parameter("to", Parameter.KEYWORD_ONLY, "DTypeLike")
    out = "Array" if len(contract["outputs"]) == 1 else "Sequence[Array | None]"
    yield parameter("out", Parameter.KEYWORD_ONLY, out)


def signature(contract: Row) -> inspect.Signature | None:
    """None for a pack's op with a name that Python cannot give to a parameter."""
    names = [each["name"] for each in contract["inputs"] + contract["attributes"]]
    if any(keyword.iskeyword(name) or name == "out" for name in names):
        return None
    count = len(contract["outputs"])
    returns = "Any" if count == 1 else f"tuple[{', '.join(['Any'] * count)}]"
    return inspect.Signature(list(_parameters(contract)), return_annotation=Source(returns))


def _docstring(contract: Row) -> str:
    def entry(item: Row, *facts: str | None) -> str:
        text = f"{item['name']}: {', '.join(filter(None, facts))}. {item['doc']}"
        return textwrap.fill(text, 96, initial_indent=" " * 4, subsequent_indent=" " * 8).rstrip()

    def operand(item: Row) -> str:
        when, updates = item.get("when"), item.get("updates")
        return entry(
            item,
            f"{item['dtype']} {item['shape']}".strip(),
            f"None unless {when}" if when else "optional" if item["optional"] else None,
            updates and f"written into {updates} unless out is given",
        )

    def attribute(item: Row) -> str:
        return entry(item, _annotation(item), item["default"] and f"{item['default']} by default")

    sections = {
        "Operands": [operand(each) for each in contract["inputs"]],
        "Attributes": [attribute(each) for each in contract["attributes"]],
        "Returns": [operand(each) for each in contract["outputs"]],
        "Rules": [f"    {rule}" for rule in contract["rules"]],
    }
    parts = ["\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join([textwrap.fill(contract["doc"], 96), *parts])


@functools.cache
def op(name: str) -> _core.Op:
    contract = all_contracts()[name]
    inputs = [operand["name"] for operand in contract["inputs"]]
    outputs = contract["outputs"]
    updates = [inputs.index(each["updates"]) if each["updates"] else -1 for each in outputs]
    made = _core.Op(name, inputs, updates, [int(each["partial"]) for each in outputs])
    vars(made).update(
        __name__=name, __doc__=_docstring(contract), __signature__=signature(contract)
    )
    return made


def _by_public_name(made: Any) -> tuple[Any, tuple[str]]:
    return pkgutil.resolve_name, (f"keyway.ops:{made.__name__.replace('-', '_')}",)


copyreg.pickle(_core.Op, _by_public_name)
_host.on_close += [all_contracts.cache_clear, op.cache_clear]
