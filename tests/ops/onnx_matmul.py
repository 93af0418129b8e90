"""ONNX's matrix products, in terms of the catalogue."""

import numpy as np

from host import Unmapped


def gemm(run, inputs, attrs):
    a, b, *c = inputs
    if attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        raise Unmapped("linear has no alpha or beta")
    x, w = a.T if attrs.get("transA") else a, b if attrs.get("transB") else b.T
    if c and c[0].ndim == 2 and len(c[0]) > 1:
        raise Unmapped("linear's bias is the same for every row")
    return [run("linear", x, w, *(np.broadcast_to(bias.ravel(), len(w)) for bias in c))]


def matmul_integer(run, inputs, attrs):
    # Zero points come out of the product as sums of rows and of columns.
    a, b, a_zero, b_zero = inputs
    a_zeros, b_zeros = np.broadcast_to(a_zero, a.shape), np.broadcast_to(b_zero, b.shape)
    plus = run("matmul", a, b) + run("matmul", a_zeros, b_zeros)
    return [plus - run("matmul", a, b_zeros) - run("matmul", a_zeros, b)]


MAPPINGS = {
    "MatMul": lambda run, inputs, attrs: [run("matmul", *inputs)],
    "MatMulInteger": matmul_integer,
    "Gemm": gemm,
}
