"""The ONNX node tests, read from where libonnx-testdata installs them.

Each onnx_<family>.py maps ONNX ops onto the catalogue. Run this file as a script to see how many
tests map, and why the others do not.
"""

import collections
import functools
import importlib
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from host import DTYPES, Host, Unmapped

DATA = Path("/usr/share/libonnx-testdata/data/node")
MAPPINGS = {
    name: mapping
    for path in sorted(Path(__file__).parent.glob("onnx_*.py"))
    for name, mapping in importlib.import_module(path.stem).MAPPINGS.items()
}


def single_node_graphs():
    graphs = {path.parent: onnx.load(path).graph for path in sorted(DATA.glob("*/model.onnx"))}
    return {folder: graph for folder, graph in graphs.items() if len(graph.node) == 1}


GRAPHS = single_node_graphs()
MAPPED = [folder for folder, graph in GRAPHS.items() if graph.node[0].op_type in MAPPINGS]


def load(folder, prefix, declared):
    arrays = {}
    for i, value in enumerate(declared):
        if not value.type.HasField("tensor_type"):
            raise Unmapped("sequences and optionals")
        array = numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{prefix}_{i}.pb"))
        if value.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16:
            array = array.view(ml_dtypes.bfloat16)
        if array.dtype not in DTYPES.values():
            raise Unmapped("strings, u16 and u64")
        arrays[value.name] = array
    return arrays


def attribute(proto):
    value = onnx.helper.get_attribute_value(proto)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def check(run, folder):
    graph = GRAPHS[folder]
    node = graph.node[0]
    inputs, expected = load(folder, "input", graph.input), load(folder, "output", graph.output)
    attrs = {proto.name: attribute(proto) for proto in node.attribute}
    results = MAPPINGS[node.op_type](run, [inputs.get(name) for name in node.input], attrs)
    if len(results) < len(expected):
        raise Unmapped(f"{node.op_type}'s further outputs")
    for result, wanted in zip(results, expected.values(), strict=False):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        # The tolerance of ONNX's own runner.
        np.testing.assert_allclose(
            result.astype(np.float64), wanted.astype(np.float64), rtol=1e-3, atol=1e-7
        )


def test_every_mapping_has_tests():
    assert set(MAPPINGS) == {GRAPHS[folder].node[0].op_type for folder in MAPPED}


@pytest.mark.parametrize("folder", MAPPED, ids=lambda folder: folder.name)
def test_node(run, provider, folder):
    try:
        check(functools.partial(run, provider=provider), folder)
    except Unmapped as why:
        pytest.skip(f"does not map: {why}")


if __name__ == "__main__":
    run, unmapped = Host(ungated=True).run, collections.Counter()
    for folder in MAPPED:
        try:
            check(run, folder)
        except Unmapped as why:
            unmapped[f"{GRAPHS[folder].node[0].op_type}: {why}"] += 1
    print(f"{len(MAPPED) - unmapped.total()} of {len(GRAPHS)} pass, over {len(MAPPINGS)} ONNX ops")
    for why, count in sorted(unmapped.items()):
        print(f"{count:4} {why}")
    print("No mapping:", *sorted({g.node[0].op_type for g in GRAPHS.values()} - set(MAPPINGS)))
