"""matmul_id and lightning_indexer on blocks, against NumPy on what the gguf package decodes."""

import gguf
import numpy as np
import pytest
from products import assert_product, draw

from host import Blocks

TYPES = ["q4_0", "q8_0", "q4_K", "q6_K", "iq2_xs", "tq1_0"]


def some_blocks(name, *shape):
    """Blocks with gaps between their rows, and their values."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    length, size = gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(0)
    pool = rng.integers(0, 256, (512, size), np.uint8)
    with np.errstate(all="ignore"):
        pool = pool[np.abs(gguf.dequantize(pool, kind)).max(axis=1) < 100]
    rows = rng.choice(pool, (*shape[:-1], shape[-1] // length + 1)).reshape(*shape[:-1], -1)
    return Blocks(name, rows[..., size:]), gguf.dequantize(rows[..., size:].copy(), kind)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(("tokens", "inputs"), [(1, 1), (5, 2), (60, 1)])
def test_matmul_id(run, provider, name, tokens, inputs):
    x, (blocks, w) = draw((tokens, inputs, 768)), some_blocks(name, 3, 261, 768)
    ids = np.random.default_rng(0).choice([0, 2], (tokens, 2))

    def oracle(x, w):
        every = np.einsum("trk,enk->tren", x, w, optimize=True)
        return every[np.arange(tokens)[:, None], np.arange(2) % inputs, ids]

    assert_product(run("matmul_id", x, blocks, ids, provider=provider), oracle, x, w)


@pytest.mark.parametrize("name", TYPES)
def test_lightning_indexer(run, provider, name):
    q, (blocks, k) = draw((2, 3, 5, 256)), some_blocks(name, 2, 150, 256)
    w, mask = draw((2, 3, 5)), draw((1, 3, 150))

    def oracle(q, k, w, mask):
        return np.einsum("bth,bths->bts", w, np.einsum("bthd,bsd->bths", q, k).clip(0)) + mask

    y = run("lightning_indexer", q, blocks, w, mask, provider=provider)
    assert_product(y, oracle, q, k, w, mask)
