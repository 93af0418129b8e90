"""The schemas and the ops of release 1.0 have only grown."""

import json
import re
from pathlib import Path

import freeze
from google.protobuf.descriptor_pb2 import FileDescriptorSet

RELEASED = json.loads((Path(__file__).parent / "1.0" / "catalogue.json").read_text())


def members(messages, scope=""):
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            yield name, field.name, field.number, field.label, field.type, field.type_name
        for enum in message.enum_type:
            yield from ((name, enum.name, value.name, value.number) for value in enum.value)
        yield from members(message.nested_type, name)


def stored_members(schemas):
    # A host and its helper come from one build.
    messages = [each for file in schemas.file for each in file.message_type]
    return set(members(each for each in messages if not each.name.startswith("Helper")))


def test_every_field_keeps_its_name_number_and_type(released_schemas, tmp_path):
    freeze.write_schemas(tmp_path / "now.pb")
    now = FileDescriptorSet.FromString((tmp_path / "now.pb").read_bytes())
    assert stored_members(released_schemas) <= stored_members(now)


def breaks(old, new):
    """How a definition has changed, other than by growing as docs/compatibility.md allows."""
    growing = ("input", "output", "attribute", "combination", "let", "rule", "choices")

    def cut(was, now):
        if isinstance(was, dict) and isinstance(now, dict):
            kept = [key for key in now if key in was or key not in growing]
            return {key: cut(was.get(key), now[key]) for key in kept}
        if isinstance(was, list) and isinstance(now, list):
            return [cut(*pair) for pair in zip(was, now, strict=False)]
        return now

    def added(part):
        return new.get(part, [])[len(old.get(part, [])) :]

    found = [] if cut(old, new) == old else ["it changed"]
    parts = added("input") + added("output") + added("attribute")
    for part in parts:
        if not part.keys() & {"optional", "when", "default"}:
            found.append(f"it requires {part['name']}")
    for rule in added("rule"):
        if not {part["name"] for part in parts} & set(re.findall(r"\w+", rule)):
            found.append(f"it forbids old calls by {rule}")
    return found


def test_every_op_and_block_type_keeps_its_meaning(tmp_path):
    freeze.write_schemas(tmp_path / "now.pb")
    now = freeze.catalogue(tmp_path / "now.pb")
    assert RELEASED.keys() <= now.keys()
    assert {
        name: found for name, old in RELEASED.items() if (found := breaks(old, now[name]))
    } == {}


def test_breaks_are_told_from_growth():
    old = RELEASED["rms_norm"]

    def grown(**parts):
        return old | {name: old.get(name, []) + [more] for name, more in parts.items()}

    assert not breaks(old, grown(attribute={"name": "k", "default": "1"}, rule="k > 0"))
    assert breaks(old, grown(attribute={"name": "k"}))
    assert breaks(old, grown(rule="N < 10"))
    assert breaks(old, old | {"fixed": old["fixed"] + " M"})
    assert breaks(old, old | {"tolerance": old["tolerance"] | {"standard": 1e6}})
    assert breaks(old, old | {"input": [each | {"values": {"min": "0"}} for each in old["input"]]})
