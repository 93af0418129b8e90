"""ONNX's reductions and running sum, in terms of the catalogue."""

import numpy as np

from host import Unmapped


def reduction(op, before=None, after=None):
    """`op` over the node's axes, between two optional unary ops."""

    def mapping(run, inputs, attrs):
        x = run(before, inputs[0]) if before else inputs[0]
        axes = [int(axis) for axis in (inputs[1] if len(inputs) > 1 else attrs.get("axes", []))]
        if not axes and not attrs.get("noop_with_empty_axes"):
            axes = list(range(x.ndim))
        y = run(op, x, axes=axes, keepdims=bool(attrs.get("keepdims", 1)))
        return [run(after, y) if after else y]

    return mapping


def position(op):
    def mapping(run, inputs, attrs):
        if attrs.get("select_last_index"):
            raise Unmapped(f"{op} takes the first tie, never the last")
        axis, keepdims = attrs.get("axis", 0), bool(attrs.get("keepdims", 1))
        return [run(op, inputs[0], axis=axis, keepdims=keepdims)]

    return mapping


def global_pool(op):
    return lambda run, inputs, attrs: [
        run(op, inputs[0], axes=list(range(2, inputs[0].ndim)), keepdims=True)
    ]


def cumsum(run, inputs, attrs):
    if attrs.get("exclusive"):
        raise Unmapped("cumsum is inclusive")
    axis = int(inputs[1])
    backwards = axis if attrs.get("reverse") else ()
    return [np.flip(run("cumsum", np.flip(inputs[0], backwards), axis=axis), backwards)]


MAPPINGS = {
    "ArgMax": position("argmax"),
    "ArgMin": position("argmin"),
    "CumSum": cumsum,
    "GlobalAveragePool": global_pool("reduce_mean"),
    "GlobalMaxPool": global_pool("reduce_max"),
    "ReduceL1": reduction("reduce_sum", before="abs"),
    "ReduceL2": reduction("reduce_sum", before="sqr", after="sqrt"),
    "ReduceLogSum": reduction("reduce_sum", after="log"),
    "ReduceLogSumExp": reduction("reduce_sum", before="exp", after="log"),
    "ReduceMax": reduction("reduce_max"),
    "ReduceMean": reduction("reduce_mean"),
    "ReduceMin": reduction("reduce_min"),
    "ReduceSum": reduction("reduce_sum"),
    "ReduceSumSquare": reduction("reduce_sum", before="sqr"),
}
