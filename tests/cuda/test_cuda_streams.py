"""Streams, CUDA graphs and errors."""

import ctypes

import pytest
import torch
from gpu_host import CUDA

from host import KeywayError

OUT_OF_RANGE, OUT_OF_MEMORY = 3, 4


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def test_a_kernel_queues_behind_the_streams_work_and_does_not_wait_for_it(host):
    x, y = randn(64, 512).zero_(), randn(64, 512)
    relu = host.plan("relu", x, out=y)
    relu()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        x.fill_(2)
        torch.cuda._sleep(10**9)
        x.fill_(3)
        relu()
        assert not stream.query()
    stream.synchronize()
    assert (y == 3).all()


def test_own_kernels_cublas_and_cudnn_replay_in_a_cuda_graph(host):
    table, index = randn(100, 128), torch.zeros(256, dtype=torch.int64, device="cuda")
    w, filters = randn(128, 128) / 11, randn(4, 4, 3, 3) / 6
    rows, product = randn(256, 128), randn(256, 128)
    heads, image, y = product.view(1, 4, 64, 128), randn(1, 4, 64, 128), randn(1, 4, 64, 128)
    plans = [
        host.plan("index_select", table, index, out=rows, axis=0),
        host.plan("linear", rows, w, out=product),
        host.plan("flash_attn", heads, heads, heads, out=image, causal=True),
        host.plan("conv2d", image, filters, out=y, padding=[1, 1]),
    ]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for plan in plans:
            plan()

    index.random_(100)
    graph.replay()
    x = (table[index].double() @ w.double().T).view(1, 4, 64, 128)
    attended = torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    expected = torch.conv2d(attended, filters.double(), padding=1)
    assert (y - expected).norm() < 0.01 * expected.norm()


def test_a_bad_index_is_reported_once_and_leaves_the_destination_as_it_was(host):
    dest, src = randn(10, 64), randn(3, 64)
    index, before = torch.tensor([2, 10, 4], device="cuda"), dest.clone()
    set_rows = host.plan("set_rows", dest, src, index, out=dest)
    set_rows()
    with pytest.raises(KeywayError, match="out of range") as raised:
        host.synchronize()
    assert raised.value.code == OUT_OF_RANGE
    assert torch.equal(dest, before)

    index[1] = 9
    set_rows()
    host.synchronize()
    assert torch.equal(dest[index], src)


def test_the_gpu_works_on_after_memory_has_run_out(host):
    create = host.host.lib.kw_buffer_create
    create.restype = ctypes.c_void_p
    words = ctypes.c_uint64(CUDA), ctypes.c_size_t(2**45), ctypes.byref(ctypes.c_void_p())
    with pytest.raises(KeywayError) as raised:
        host.host.check(create(host.host.handle, *words))
    assert raised.value.code == OUT_OF_MEMORY
    x, y = randn(100), randn(100)
    host.plan("neg", x, out=y)()
    host.synchronize()
    assert torch.equal(y, -x)
