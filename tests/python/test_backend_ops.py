"""Each family of ATen ops gives eager's results and layouts, on the side where it should run."""

import keyway.torch
import pytest
import torch
import torch.nn.functional as F


def draw(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def compiled_report(function, *args):
    torch.compiler.reset()
    report = keyway.torch.report(torch.compile(function, backend="keyway", fullgraph=True), *args)
    torch.testing.assert_close(report.result, function(*args), check_stride=True, equal_nan=True)
    return report


def unary(x):
    names = "neg abs sign floor ceil round trunc sqrt rsqrt reciprocal exp expm1 log sin cos tanh"
    activations = [F.relu, F.silu, F.gelu, F.hardswish, F.hardsigmoid, F.elu, F.relu6, F.sigmoid]
    return (
        [getattr(x, name)() for name in names.split()]
        + [function(3 * x) for function in activations]
        + [F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.3), x.clamp(max=0.2), x.erf()]
    )


def arithmetic(x, y):
    return (
        [x + y, x.sub(y, alpha=2), x * y, x / y, x % y, x.abs() ** y, x.maximum(y), x.minimum(y)]
        + [x + 2, x - 2, 2 - x, x * -3, x / 3, 3 / x, 2**x, x**3, x**-0.5, x**1.7, x * torch.inf]
        + [x > y, x <= 0.5, torch.where(x < 0, y, 1.0), x.masked_fill(y > 0, -torch.inf)]
    )


def promotion(x, half, whole, scalar):
    return x + half, half * scalar, half / 0.37, whole * 0.5, whole / whole, x.double() - whole


def movement(x, index):
    y = x.sin()
    return [
        torch.cat([y[:, 1::2], x[:, -1:], x.new_empty(0)], 1),
        torch.stack(y.unbind(0), -1),
        sum(y.split(2, -1)),
        y[-1].t().reshape(-1) * 2,
        y.permute(2, 0, 1).contiguous(),
        y[:, None].expand(-1, 2, -1, -1).flip(0),
        F.pad(y, (1, 2, 0, 3), value=7.0),
        y.repeat(2, 1, 1, 3).roll((1, -2), (0, 3)).tril(1),
        y.index_select(2, index[0]),
        y[0].gather(1, index),
        F.embedding(index, y[1]),
    ]


def rows(x, w):
    return (
        [x.sum(), x.mean((0, -1), keepdim=True), x.amax(1), x.min(), x.argmax(1), x.argmin()]
        + [x.cumsum(1), x.softmax(1), x.log_softmax(-1), F.rms_norm(x, [6], w)]
        + [F.layer_norm(x, [6], w, w), F.layer_norm(x, [4, 6]), F.group_norm(x.mT, 3, w, w)]
        + [F.batch_norm(x[:, 0], w, w.exp(), w, w), F.batch_norm(x, w[:4], w[:4].exp())]
    )


def products(x, w):
    square = x.mT @ x
    return [
        F.linear(x, w),
        F.linear(x, w, w[:, 0]),
        x[0] @ w.T.contiguous(),
        torch.baddbmm(square, x.mT, x, beta=0.5, alpha=-2),
        torch.addmm(x[0, :, :1], x[1], w.T),
    ]


def attention(q, k, mask):
    lowest = torch.where(mask, 0, torch.finfo().min)
    return [
        F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(q, q, q, mask, scale=0.3),
        F.scaled_dot_product_attention(q, q, q, lowest),
    ]


def images(x, w):
    last = x.contiguous(memory_format=torch.channels_last)
    return [
        F.conv2d(x, w, w[:, 0, 0, 0], stride=2, padding=(1, 2), dilation=(2, 1)),
        F.conv1d(x[0, :, :4], w[0, :, :2], stride=2, padding=1, groups=2),
        F.conv_transpose2d(x, w.transpose(0, 1), stride=2, output_padding=1),
        F.max_pool2d(x, 3, 2, 1),
        F.avg_pool2d(last.tanh() * x[0, :, :1, :1], 2, padding=1, count_include_pad=False),
        F.adaptive_avg_pool2d(x, (2, 4)),
    ]


def own_ops(x, w):
    return torch.ops.keyway.concat([torch.ops.keyway.rms_norm(x + 1, w, eps=0.1), x], axis=0) * 2


MASK = torch.ones(5, 5, dtype=torch.bool).tril(-1)
IN_KEYWAY = {
    unary: [draw(3, 37).T],
    arithmetic: [draw(3, 37), draw(37)],
    promotion: [draw(5), draw(5, dtype=torch.bfloat16), torch.arange(1, 6), torch.tensor(0.5)],
    movement: [draw(3, 4, 6), torch.tensor([[3, 0], [1, 1]])],
    rows: [draw(3, 4, 6), draw(6)],
    own_ops: [draw(3, 6), draw(6)],
    products: [draw(3, 4, 6), draw(40, 6)],
    attention: [draw(2, 5, 4, 8).transpose(1, 2), draw(2, 2, 5, 8), MASK],
    images: [draw(2, 4, 8, 8), draw(5, 4, 3, 3)],
}


@pytest.mark.parametrize("function", IN_KEYWAY)
def test_runs_as_one_program(function):
    report = compiled_report(function, *IN_KEYWAY[function])
    assert [node for node in report.nodes if node.reason] == []
    assert len(report.programs) == 1
    assert not any(kernel.startswith("reference") for _, kernel in report.kernels)


def test_what_would_differ_or_be_slow_is_left_to_pytorch():
    def function(x, q):
        return [
            torch.lgamma(x),
            F.max_pool2d(x.double(), 2),
            F.max_pool2d(x, 2, return_indices=True),
            F.avg_pool2d(x, 3, ceil_mode=True),
            F.scaled_dot_product_attention(q, x, x, is_causal=True),
            x.long() + 1,
            x.to(torch.complex64).abs(),
        ]

    report = compiled_report(function, draw(1, 2, 8, 8), draw(1, 2, 3, 8))
    reasons = " ".join(node.reason for node in report.nodes if node.reason)
    for words in ("no such op", "only the reference", "result 1", "shape", "causal", "indices"):
        assert words in reasons
        assert words in str(report)
