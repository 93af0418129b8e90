"""Tensors on a GPU."""

import keyway
import keyway.torch
import pytest
import torch

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.usefixtures("gpu"),
]


def test_work_goes_on_pytorchs_current_stream():
    g = keyway.Graph()
    x = g.input("f32", [1000], device="cuda")
    program = g.compile([x], [g.apply("add", x, x)])
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1.0, 2.0):  # The first round waits for verification.
            late = torch.zeros(1000, device="cuda")
            torch.cuda._sleep(100_000_000)
            late += value
            for y in (keyway.ops.add(late, late), *program.run([late])):
                assert y.device == late.device
                assert y.tolist() == [2 * value] * 1000


def test_gradients():
    x = torch.randn(5, 64, device="cuda", requires_grad=True)
    ours, theirs = torch.ops.keyway.softmax(x), x.softmax(-1)
    torch.testing.assert_close(*(torch.autograd.grad(y[:, 0].sum(), x) for y in (ours, theirs)))


def test_a_bad_index_is_raised_by_synchronize():
    x, index = torch.ones(4, 8, device="cuda"), torch.tensor([4], device="cuda")
    keyway.ops.index_select(x, index, axis=0)
    with pytest.raises(IndexError):
        keyway.synchronize(x.device)
    keyway.synchronize(x.device)


def test_a_compiled_graph_replays_as_a_cuda_graph():
    x, w = torch.zeros(32, 256, device="cuda"), torch.randn(128, 256, device="cuda")
    graph = keyway.Graph()
    leaf = graph.input_like(x)
    hidden = graph.apply("linear", graph.apply("rms_norm", leaf), graph.constant(w))
    program = graph.compile([leaf], [graph.apply("gelu_tanh", hidden)])
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        (y,) = program.run([x])

    x.normal_()
    captured.replay()
    hidden = torch.rms_norm(x.double(), (256,), eps=1e-5) @ w.double().T
    expected = torch.nn.functional.gelu(hidden, approximate="tanh")
    torch.testing.assert_close(y.double(), expected, rtol=0, atol=1e-4)
