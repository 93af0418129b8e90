"""ONNX ops that map onto pool2d and interpolate."""

from functools import partial

import numpy as np

from host import Unmapped


def pool(kind, run, inputs, attrs):
    x = inputs[0]
    kernel = np.array(attrs.get("kernel_shape", x.shape[2:]))
    n = len(kernel)
    if n > 2 or x.dtype.kind != "f" or attrs.get("ceil_mode") or "dilations" in attrs:
        raise Unmapped("pool2d takes floats and two axes, rounds down, and does not dilate")
    stride = np.array(attrs.get("strides", [1] * n))
    before, after = np.reshape(attrs.get("pads", [0] * 2 * n), (2, n))
    if attrs.get("auto_pad", "").startswith("SAME"):
        size = np.array(x.shape[2:])
        total = (size - 1) // stride * stride + kernel - size
        before, after = total // 2, total - total // 2
    if (before != after).any():
        raise Unmapped("pool2d pads both sides alike")
    y = run(
        "pool2d",
        x if n == 2 else x[:, :, None],
        kind=kind,
        kernel=[1, *kernel.tolist()][-2:],
        stride=[1, *stride.tolist()][-2:],
        padding=[0, *before.tolist()][-2:],
        count_pad=bool(attrs.get("count_include_pad")),
    )
    return [y if n == 2 else y[:, :, 0]]


def resize(run, inputs, attrs):
    x, _, scales, sizes = [*inputs, None][:4]
    shape = x.shape * scales.astype(np.float64) if sizes is None else sizes
    if (shape % 1 != 0).any():
        raise Unmapped("the scale is always the ratio of the sizes")
    mode = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}[attrs["mode"]]
    grid = attrs.get("coordinate_transformation_mode", "half_pixel")
    if mode == "nearest":
        # When enlarging a whole number of times, ONNX's default rounding reads the same elements.
        fits = grid == "half_pixel" and "nearest_mode" not in attrs and not (shape % x.shape).any()
    else:
        fits = grid in ("half_pixel", "align_corners") and "cubic_coeff_a" not in attrs
    if not fits:
        raise Unmapped("interpolate lacks this grid, rounding or filter")
    shape = shape.astype(int).tolist()
    return [run("interpolate", x, shape=shape, mode=mode, align_corners=grid == "align_corners")]


def upsample(run, inputs, attrs):
    x, scales = inputs
    return [run("interpolate", x, shape=(x.shape * scales).astype(int).tolist())]


MAPPINGS = {
    "AveragePool": partial(pool, "avg"),
    "GlobalAveragePool": partial(pool, "avg"),
    "GlobalMaxPool": partial(pool, "max"),
    "MaxPool": partial(pool, "max"),
    "Resize": resize,
    "Upsample": upsample,
}
