"""Paths that only the sizes of real models reach, against PyTorch in f64."""

import math

import pytest
import torch
import torch.nn.functional as nn
from gpu_host import Weights

NARROW = [torch.float16, torch.bfloat16]
EPSILON = 2.0**-23


def uniform(*shape, dtype):
    return (2 * torch.rand(shape, device="cuda") - 1).to(dtype)


def run(host, op, *inputs, like, **attrs):
    y = torch.full(like.shape, torch.nan, dtype=inputs[0].dtype, device="cuda")
    host.plan(op, *inputs, out=y, **attrs)()
    host.synchronize()
    return y


def assert_within(y, exact, slack):
    """As verification judges: one rounding to y's dtype, and `slack` before it."""
    info = torch.finfo(y.dtype)
    half_unit = exact.abs().clamp(min=info.tiny).log2().floor().exp2() * info.eps / 2
    assert ((y - exact).abs() <= half_unit + slack).all()


def attend(q, k, v, lengths, window=10**9, bias=0):
    q, k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    keys, ends = torch.arange(k.shape[2], device="cuda"), lengths.view(-1, 1, 1, 1)
    places = torch.arange(q.shape[2], device="cuda")[:, None] + ends - q.shape[2]
    scores = q @ k.mT / q.shape[3] ** 0.5 + bias
    seen = (keys <= places) & (keys >= places - window)
    return scores.masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num(0) @ v


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
@pytest.mark.parametrize(("queries", "depth"), [(1, 128), (5, 64), (300, 128), (700, 64), (3, 80)])
def test_attention_with_lengths_a_window_and_a_mask(host, dtype, queries, depth):
    q = 2 * uniform(3, queries, 8, depth, dtype=dtype).transpose(1, 2)
    k, v = (
        2 * uniform(3, 2, 3000, depth, dtype=dtype),
        uniform(3, 2, 3000, depth, dtype=dtype).abs(),
    )
    lengths = torch.tensor([3000, 1111, 2], dtype=torch.int32, device="cuda")
    mask = 3 * uniform(queries, 3000, dtype=dtype)
    exact = attend(q, k, v, lengths)
    windowed = attend(q, k, v, lengths, 500, mask.double())
    for cache in k, v:
        cache[1, :, 1111:] = torch.nan
    y = run(host, "flash_attn", q, k, v, lengths, like=q, causal=True)
    assert_within(y, exact, 32 * EPSILON)
    y = run(host, "flash_attn", q, k, v, lengths, mask, like=q, causal=True, window_left=500)
    assert_within(y, windowed, 32 * EPSILON)


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
@pytest.mark.parametrize("peak", [0, 17.5])
def test_attention_over_many_equal_keys(host, dtype, peak):
    """Their terms round the same way, and beside a peak each weight is below f16's range."""
    q = torch.zeros(1, 32, 512, 128, dtype=dtype, device="cuda")
    k = torch.zeros(1, 8, 8192, 128, dtype=dtype, device="cuda")
    v = torch.full_like(k, 0.9)
    q[..., 0], k[:, :, 0, 0], v[:, :, 0] = 1, peak, 0
    exact = v[0, 0, 1, 0].double() * 8191 / (8191 + math.exp(peak))
    assert_within(run(host, "flash_attn", q, k, v, like=q, scale=1.0), exact, 32 * EPSILON)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_paged_attention(host, dtype):
    q = uniform(4, 8, 1, 128, dtype=dtype)
    k, v = uniform(400, 16, 2, 128, dtype=dtype), uniform(400, 16, 2, 128, dtype=dtype)
    table = torch.randperm(400, device="cuda").view(4, 100)
    lengths = torch.tensor([1600, 777, 1, 0], device="cuda")
    exact = attend(q, *(cache[table].flatten(1, 2).transpose(1, 2) for cache in (k, v)), lengths)
    table[1, 49:] = -1
    assert_within(run(host, "paged_attn", q, k, v, table, lengths, like=q), exact, 32 * EPSILON)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(
    "shape", [(1, 4096, 4096), (64, 64, 64), (64, 128, 16384), (512, 768, 3072)]
)
def test_linear_rounds_once(host, dtype, shape):
    m, n, k = shape
    x, w, bias = uniform(m, k, dtype=dtype), uniform(n, k, dtype=dtype), 9 * uniform(n, dtype=dtype)
    exact = nn.linear(x.double(), w.double(), bias.double())
    # Far less than the op admits, so that a second rounding shows.
    slack = 4 * EPSILON * nn.linear(x.double().abs(), w.double().abs())
    assert_within(run(host, "linear", x, w, bias, like=exact), exact, slack)


@pytest.mark.parametrize("block", ["q4_0", "q8_0", "q4_K", "q6_K"])
@pytest.mark.parametrize("rows", [1, 8, 40])
@pytest.mark.parametrize(("tier", "epsilons"), [("exact", 64), ("standard", 8192)])
def test_qmatmul_across_slabs(host, block, rows, tier, epsilons):
    blocks = host.host.run("quantize", torch.randn(37, 4096).numpy(), to=block)
    order = torch.randint(37, (20001,), device="cuda")
    w = Weights(block, torch.from_numpy(blocks.data).cuda()[order])
    values = torch.from_numpy(host.host.run("dequantize", blocks)).cuda().double()
    x = uniform(rows, 4096, dtype=torch.float32)
    exact = (x.double() @ values.T)[:, order]
    slack = epsilons * EPSILON * (x.double().abs() @ values.abs().T)[:, order]
    assert_within(run(host, "qmatmul", x, w, like=exact, precision=tier), exact, slack)


@pytest.mark.parametrize("length", [260, 4096, 8192, 8196, 50257])
@pytest.mark.parametrize("mean", [0, 2.5, 1000])
def test_rows_of_every_regime(host, length, mean):
    x, w = mean + 8 * uniform(70, length, dtype=torch.float32), uniform(length, dtype=torch.float32)
    exact = x.double().softmax(-1)
    slack = 32 * EPSILON * exact.amax(-1, keepdim=True)
    assert_within(run(host, "softmax", x, like=x), exact, slack)
    exact = nn.layer_norm(x.double(), (length,), w.double(), w.double())
    assert_within(run(host, "layer_norm", x, w, w, like=x), exact, 32 * EPSILON)


def test_cross_entropy_in_place(host):
    logits = 8 * uniform(300, 32000, dtype=torch.float32)
    targets = torch.randint(32000, (300,), device="cuda")
    targets[::7] = -100
    leaf, loss = logits.double().requires_grad_(), logits.new_empty(())
    exact = nn.cross_entropy(leaf, targets)
    exact.backward()
    host.plan("softmax_cross_entropy", logits, targets, out=loss)()
    host.plan("softmax_cross_entropy_backward", logits, targets, loss.new_ones(()), out=logits)()
    assert_within(loss, exact.detach(), 32 * EPSILON * exact.detach())
    assert_within(logits, leaf.grad, 32 * EPSILON * 2 / 300)


def test_more_than_2_to_the_31_elements(host):
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("it needs 20 GiB of the GPU's memory")
    x = torch.ones(2**19 + 1, 4096, dtype=torch.bfloat16, device="cuda")
    x[-1, -1] = 2
    assert run(host, "neg", x, like=x)[-1, -2:].tolist() == [-1, -2]
    assert run(host, "softmax", x, like=x)[-1].argmax() == 4095
    assert run(host, "flip", x, like=x, axes=[0, 1])[0, :2].tolist() == [2, 1]
    place = torch.empty((), dtype=torch.int64, device="cuda")
    host.plan("argmax", x.view(-1), out=place, axis=0)()
    assert place == x.numel() - 1


# The last grid has more positions than 31 bits count.
@pytest.mark.parametrize(("queries", "n"), [(99, 64), (99, 37), (1, 46344)])
def test_add_rel_pos_on_wide_grids(host, queries, n):
    def whole(length):
        return torch.randint(80, (1, queries, length), device="cuda", dtype=torch.bfloat16)

    x, pw, ph = whole(n * n), whole(n), whole(n)
    y = run(host, "add_rel_pos", x, pw, ph, like=x)
    x.view(1, queries, n, n).add_(ph[..., None]).add_(pw[..., None, :])
    assert torch.equal(y, x)
