"""nf4_matmul against bitsandbytes, and int4_matmul against its formula."""

import numpy as np
import pytest
import torch
from arrays import BF16, noise
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from products import assert_product, draw

from host import KeywayError

DTYPES = [np.float32, np.float16, BF16]
# Rows: one, each register tile, a few, many, and more than one task's.
BATCHES = [(), (2,), (3,), (7,), (2, 4), (9,), (40,), (500,)]


def times_transpose(x, w):
    return x @ w.T


def nf4(n, k, block_size):
    """The operands that bitsandbytes makes, and the weights that it decodes them to."""
    w = torch.from_numpy(draw((n, k)))
    packed, state = quantize_4bit(w, blocksize=block_size, quant_type="nf4")
    decoded = dequantize_4bit(packed, state).numpy().reshape(n, k)
    return packed.numpy().reshape(n, -1), state.absmax.numpy().reshape(n, -1), decoded


@pytest.mark.parametrize("block_size", [64, 128, 256])
def test_nf4_weights_are_those_of_bitsandbytes(run, provider, block_size):
    packed, absmax, w = nf4(19, 768, block_size)
    assert len(np.unique(packed >> 4)) == 16
    for rows in (4, 768):
        x = np.eye(rows, 768, dtype=np.float32)
        y = run("nf4_matmul", x, packed, absmax, block_size=block_size, provider=provider)
        np.testing.assert_array_equal(y, w.T[:rows])


def test_nf4_takes_the_high_nibble_first(run, provider):
    x, packed = np.eye(4, dtype=np.float32), np.uint8([[0xF0, 0x7A]])
    y = run("nf4_matmul", x, packed, np.float32([[2]]), block_size=4, provider=provider)
    np.testing.assert_array_equal(y[:, 0], np.float32([2, -2, 0, 0.4922246]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", BATCHES)
def test_nf4_matmul(run, provider, dtype, batch):
    packed, absmax, w = nf4(70, 576, 64)
    x = draw((*batch, 576), dtype)
    assert_product(run("nf4_matmul", x, packed, absmax, provider=provider), times_transpose, x, w)


def check_int4(run, provider, x, n, group_size, has_zeros):
    k = x.shape[-1]
    packed, scales = noise((n, k // 2), np.uint8), draw((n, k // group_size), x.dtype, seed=1) / 8
    zeros = noise(scales.shape, np.uint8, seed=2) % 17 if has_zeros else None
    nibbles = np.stack([packed & 15, packed >> 4], axis=-1).reshape(n, k).astype(float)
    w = nibbles - (np.repeat(zeros, group_size, axis=1) if has_zeros else 8)
    w *= np.repeat(scales.astype(float), group_size, axis=1)
    y = run(
        "int4_matmul",
        x,
        packed,
        scales.astype(x.dtype),
        zeros,
        group_size=group_size,
        provider=provider,
    )
    assert_product(y, times_transpose, x, w)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", BATCHES)
def test_int4_matmul(run, provider, dtype, batch, has_zeros):
    check_int4(run, provider, draw((*batch, 640), dtype), 70, 128, has_zeros)


@pytest.mark.parametrize("rows", [0, 1, 9, 40])
@pytest.mark.parametrize(
    ("n", "k", "group_size"),
    [
        (5, 0, 8),
        (1, 2, 1),
        (3, 570, 5),
        (3, 544, 16),
        (3, 672, 96),
        (2, 33024, 33024),
        (2100, 32, 32),
    ],
)
def test_int4_sizes(run, provider, rows, n, k, group_size):
    check_int4(run, provider, draw((rows, k)), n, group_size, has_zeros=True)


@pytest.mark.parametrize(
    ("k", "group_size", "rule"),
    [(9, 3, "K % 2"), (12, 8, "K % group_size"), (8, 0, "group_size >= 1")],
)
def test_int4_refuses_ragged_weights(run, k, group_size, rule):
    with pytest.raises(KeywayError, match=rule):
        run(
            "int4_matmul",
            draw((k,)),
            noise((2, k // 2), np.uint8),
            draw((2, 1)),
            group_size=group_size,
        )
