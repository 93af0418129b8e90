"""The rows of docs/ggml.md that take more than one op, against their formulas in NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest

rng = np.random.default_rng(2)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def permute(g):
    a, destinations = normal(2, 3, 4), [2, 0, 1]
    y = g.permute(g.leaf(a), axes=np.argsort(destinations).tolist())
    return y, np.moveaxis(a, [0, 1, 2], destinations)


def cpy(g):
    a, b = normal(2, 6), np.zeros((4, 6), np.float16)
    target = g.slice(g.leaf(b), axis=1, step=2)
    g.cast(g.reshape(g.leaf(a), shape=[4, 3]), into=target)
    return target, a.reshape(4, 3).astype(np.float16)


def add_repeating(g):
    a, b = normal(4, 6), normal(2, 3)
    return g.add(g.leaf(a), g.tile(g.leaf(b), shape=[4, 6])), a + np.tile(b, (2, 2))


def add1_on_blocks(g):
    a = np.float32([[-127, 126, *range(-15, 15)]])
    total = g.add(g.dequantize(g.quantize(g.leaf(a), to="q8_0")), g.leaf(np.float32([1])))
    return g.quantize(total, to="q8_0"), a + 1


def add_id(g):
    a, b, ids = normal(3, 2, 4), normal(5, 4), np.int32([[4, 0], [1, 1], [2, 3]])
    rows = g.index_select(g.leaf(b), g.reshape(g.leaf(ids), shape=[-1]), axis=0)
    return g.add(g.leaf(a), g.reshape(rows, shape=[3, 2, 4])), a + b[ids]


def acc(g):
    a, b = normal(4, 6), normal(2, 2)
    y = g.contiguize(g.leaf(a))
    window = g.view(y, shape=[2, 2], strides=[48, 8], offset=4)
    g.add(window, g.leaf(b), into=window)
    expected = a.copy()
    expected[::2, 1:4:2] += b
    return y, expected


def argmax_last_tie(g):
    a = np.float32([[1, 3, 3, 0], [2, 2, 2, 2]])
    from_end = g.cast(g.argmax(g.slice(g.leaf(a), axis=1, step=-1), axis=1), to="f32")
    return g.cast(g.affine(from_end, mul=-1, add=3), to="i32"), [2, 3]


def soft_max_back(g):
    y, dy = np.abs(normal(3, 5)), normal(3, 5)
    dx = g.affine(g.softmax_backward(g.leaf(y), g.leaf(dy)), mul=0.5)
    return dx, 0.5 * y * (dy - (y * dy).sum(-1, keepdims=True))


def mul_mat_shared_batches(g):
    w, x = normal(2, 5, 4), normal(6, 3, 4)
    shared = g.transpose(g.reshape(g.leaf(w), shape=[2, 1, 5, 4]))
    y = g.matmul(g.reshape(g.leaf(x), shape=[2, 3, 3, 4]), shared)
    return g.reshape(y, shape=[6, 3, 5]), [x[i] @ w[i // 3].T for i in range(6)]


def out_prod(g):
    a, b = normal(4, 5), normal(4, 3)
    return g.matmul(g.transpose(g.leaf(b)), g.leaf(a)), np.einsum("kn,km->mn", a, b)


def get_rows_back(g):
    dy, ids = normal(3, 4), np.int32([2, 0, 2])
    y = g.index_add(g.fill(shape=[3, 4], value=0.0), g.leaf(ids), g.leaf(dy), axis=0)
    return y, [dy[1], np.zeros(4), dy[0] + dy[2]]


def diag_mask_inf(g):
    a, n_past = normal(3, 5), 2
    future = g.triu(g.fill(shape=[3, 5], value=1, to="bool"), diagonal=n_past + 1)
    row, col = np.indices(a.shape)
    return g.masked_fill(g.leaf(a), future, value=-np.inf), np.where(col > row + n_past, -np.inf, a)


def conv_transpose_1d(g):
    x, w = normal(5), normal(3)
    as_image = [g.reshape(g.leaf(array), shape=[1, 1, 1, -1]) for array in (x, w)]
    return g.reshape(g.conv_transpose2d(*as_image), shape=[-1]), np.convolve(x, w)


def pad_circular(g):
    a = normal(2, 4)
    y = g.index_select(g.leaf(a), g.leaf(np.arange(-1, 6) % 4), axis=1)
    return y, np.pad(a, [(0, 0), (1, 2)], "wrap")


def flash_attn_ext(g):
    q, k, v, mask = normal(1, 2, 3, 8), normal(1, 1, 5, 8), normal(1, 1, 5, 8), normal(3, 5)
    slopes = np.float32([0.25, 0.0625]).reshape(2, 1, 1)
    by_head = g.mul(g.leaf(slopes), g.leaf(mask))
    y = g.flash_attn(g.leaf(q), g.leaf(k), g.leaf(v), None, by_head, scale=0.5)
    weights = np.exp(0.5 * q @ k.mT + slopes * mask)
    return g.permute(y, axes=[0, 2, 1, 3]), (weights / weights.sum(-1)[..., None] @ v).swapaxes(
        1, 2
    )


def ssm_conv(g):
    x, w = normal(1, 2, 7), normal(2, 3)
    y = g.causal_conv1d(g.leaf(x), g.reshape(g.leaf(w), shape=[2, 1, 3]))
    return g.transpose(y), np.stack([np.correlate(x[0, c], w[c]) for c in range(2)], -1)[None]


@pytest.mark.parametrize(
    "row",
    [
        *(permute, cpy, add_repeating, add1_on_blocks, add_id, acc, argmax_last_tie),
        *(soft_max_back, mul_mat_shared_batches, out_prod, get_rows_back, diag_mask_inf),
        *(conv_transpose_1d, pad_circular, flash_attn_ext, ssm_conv),
    ],
)
def test_row(g, row):
    y, expected = row(g)
    np.testing.assert_allclose(g.evaluate(y), expected, rtol=1e-5, atol=1e-5)


def test_the_page_names_only_ops_that_exist(host):
    page = (Path(__file__).parents[2] / "docs" / "ggml.md").read_text()
    views = {"reshape", "permute", "transpose", "slice", "broadcast", "view"}
    named = set(re.findall(r"`([a-z][a-z0-9_]*)`", page))
    assert len(named) > 90
    assert named <= views | {op["name"] for op in host.query("ops")}
