"""ONNX's elementwise ops, in terms of the catalogue."""

from functools import reduce

import numpy as np

from host import DTYPES, Unmapped

FLOATS = (np.float32, np.float64, np.float16)
INDICES = (np.int64, np.int32, np.uint32)
# By their numbers in TensorProto.DataType.
CAST_TARGETS = {1: "f32", 10: "f16", 11: "f64", 16: "bf16"}


def require(inputs, dtypes=FLOATS):
    for x in inputs:
        if x is not None and x.dtype not in dtypes:
            raise Unmapped("arithmetic on integers")


def direct(op, dtypes=FLOATS):
    def mapping(run, inputs, attrs):
        require(inputs, dtypes)
        return [run(op, *inputs)]

    return mapping


def folded(op):
    def mapping(run, inputs, attrs):
        require(inputs)
        return [reduce(lambda a, b: run(op, a, b), inputs)]

    return mapping


def mean(run, inputs, attrs):
    return [run("affine", *folded("add")(run, inputs, attrs), mul=1 / len(inputs))]


def mod(run, inputs, attrs):
    require(inputs)
    # Floats always have fmod set, and so take the dividend's sign.
    a, b = inputs
    return [run("mul", run("rem", run("abs", a), run("abs", b)), run("sign", a))]


def clip(run, inputs, attrs):
    require(inputs)
    bounds = zip(("min", "max"), inputs[1:], strict=False)
    return [run("clamp", inputs[0], **{name: float(x) for name, x in bounds if x is not None})]


def elu(run, inputs, attrs):
    return [run("leaky_relu", run("elu", *inputs), slope=attrs.get("alpha", 1.0))]


def hard_sigmoid(run, inputs, attrs):
    # alpha * x + beta is (u + 3) / 6.
    u = run("affine", *inputs, mul=6 * attrs.get("alpha", 0.2), add=6 * attrs.get("beta", 0.5) - 3)
    return [run("hardsigmoid", u)]


def leaky_relu(run, inputs, attrs):
    return [run("leaky_relu", *inputs, slope=attrs.get("alpha", 0.01))]


def converted(run, x, to):
    if to == "bf16":
        raise Unmapped("the expected bf16 is truncated, not rounded")
    return [run("cast", x, to=to)]


def cast(run, inputs, attrs):
    return converted(run, inputs[0], CAST_TARGETS[attrs["to"]])


def cast_like(run, inputs, attrs):
    (to,) = (name for name, dtype in DTYPES.items() if dtype == inputs[1].dtype)
    return converted(run, inputs[0], to)


SAME_NAME = "Add Sub Mul Div Pow Neg Abs Sign Floor Ceil Round Sqrt Exp Log Sin Cos Tanh Erf Relu"
SAME_NAME += " Sigmoid Softplus HardSwish"
COMPARISONS = {
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
}

MAPPINGS = {
    **{name: direct(name.lower()) for name in SAME_NAME.split()},
    **{name: direct(op, FLOATS + INDICES) for name, op in COMPARISONS.items()},
    "Where": direct("where", (*FLOATS, *INDICES, np.bool_)),
    "Reciprocal": direct("recip"),
    "Max": folded("maximum"),
    "Min": folded("minimum"),
    "Sum": folded("add"),
    "Mean": mean,
    "Mod": mod,
    "Clip": clip,
    "Elu": elu,
    "HardSigmoid": hard_sigmoid,
    "LeakyRelu": leaky_relu,
    "Cast": cast,
    "CastLike": cast_like,
}
