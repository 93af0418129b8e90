"""ONNX ops that map onto the ops that create, rearrange and index tensors."""

import numpy as np

from host import Unmapped

DTYPE_NAMES = {"float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64"}


def from_the_front(index):
    if (index < 0).any():
        raise Unmapped("a negative index is an error")
    return index


def identity(run, inputs, attrs):
    return [run("contiguize", inputs[0])]


def transpose(run, inputs, attrs):
    return [run("contiguize", inputs[0].transpose(attrs.get("perm")))]


def expand(run, inputs, attrs):
    x, shape = inputs
    return [run("contiguize", np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))))]


def slice_(run, inputs, attrs):
    x, starts, ends, axes, steps = [*inputs, None, None][:5]
    box = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        box[axis] = slice(starts[i], ends[i], None if steps is None else steps[i])
    return [run("contiguize", x[tuple(box)])]


def depth_to_space(run, inputs, attrs):
    (n, _, h, w), b = inputs[0].shape, attrs["blocksize"]
    if attrs.get("mode", "DCR") == "DCR":
        view = inputs[0].reshape(n, b, b, -1, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        view = inputs[0].reshape(n, -1, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return [run("contiguize", view).reshape(n, -1, h * b, w * b)]


def space_to_depth(run, inputs, attrs):
    (n, c, h, w), b = inputs[0].shape, attrs["blocksize"]
    view = inputs[0].reshape(n, c, h // b, b, w // b, b).transpose(0, 3, 5, 1, 2, 4)
    return [run("contiguize", view).reshape(n, -1, h // b, w // b)]


def pad(run, inputs, attrs):
    x, pads, *value = inputs
    mode = attrs.get("mode", "constant").replace("edge", "replicate")
    pads = pads.reshape(2, -1).T.ravel().tolist()
    return [run("pad", x, pads=pads, mode=mode, value=value[0].item() if value else 0)]


def concat(run, inputs, attrs):
    return [run("concat", *inputs, axis=attrs["axis"])]


def trilu(run, inputs, attrs):
    op = "triu" if attrs.get("upper", 1) else "tril"
    return [run(op, inputs[0], diagonal=inputs[1].item() if len(inputs) > 1 else 0)]


def tile(run, inputs, attrs):
    x, repeats = inputs
    return [run("tile", x, shape=(repeats * x.shape).tolist())]


def constant_of_shape(run, inputs, attrs):
    value = attrs["value"]
    to = DTYPE_NAMES[value.dtype.name]
    return [run("fill", shape=inputs[0].tolist(), value=value.item(), to=to)]


def range_(run, inputs, attrs):
    if inputs[0].dtype.kind != "f":
        raise Unmapped("arange makes floats")
    start, stop, step = (bound.item() for bound in inputs)
    return [run("arange", start=start, stop=stop, step=step)]


def gather(run, inputs, attrs):
    (x, index), axis = inputs, attrs.get("axis", 0)
    y = run("index_select", x, from_the_front(index).ravel(), axis=axis)
    return [y.reshape(x.shape[:axis] + index.shape + x.shape[axis:][1:])]


def gather_elements(run, inputs, attrs):
    return [run("gather", inputs[0], from_the_front(inputs[1]), axis=attrs.get("axis", 0))]


def scatter_elements(run, inputs, attrs):
    if attrs.get("reduction") != "add":
        raise Unmapped("single elements can only be added")
    base, index, src = inputs
    return [run("scatter_add", base, from_the_front(index), src, axis=attrs.get("axis", 0))]


def scatter_nd(run, inputs, attrs):
    base, index, src = inputs
    reduction = attrs.get("reduction", "none")
    if index.shape[1:] != (1,) or reduction not in ("none", "add"):
        raise Unmapped("only slices of one axis can be set or added")
    if reduction == "add":
        return [run("index_add", base, index[:, 0], src, axis=0)]
    rows = base.reshape(len(base), -1).copy()
    return [run("set_rows", rows, src.reshape(len(src), -1), index[:, 0]).reshape(base.shape)]


MAPPINGS = {
    "Concat": concat,
    "ConstantOfShape": constant_of_shape,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Gather": gather,
    "GatherElements": gather_elements,
    "Identity": identity,
    "Pad": pad,
    "Range": range_,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Tile": tile,
    "Transpose": transpose,
    "Trilu": trilu,
}
