"""ONNX's convolutions, in terms of the catalogue."""

from host import Unmapped


def convolution(op):
    def mapping(run, inputs, attrs):
        pads = list(attrs.get("pads", [0] * 4))
        if inputs[0].ndim != 4:
            raise Unmapped(f"{op} takes images")
        if "auto_pad" in attrs or "output_shape" in attrs or pads[:2] != pads[2:]:
            raise Unmapped("padding is explicit, and the same on both sides")
        names = {"strides": "stride", "dilations": "dilation", "output_padding": "output_padding"}
        given = {ours: list(attrs[theirs]) for theirs, ours in names.items() if theirs in attrs}
        return [run(op, *inputs, padding=pads[:2], groups=attrs.get("group", 1), **given)]

    return mapping


MAPPINGS = {"Conv": convolution("conv2d"), "ConvTranspose": convolution("conv_transpose2d")}
