"""The gradients of a whole transformer block, against PyTorch's."""

import numpy as np
import pytest
import torch
from gradient_cases import RANDOM, real
from graphs import PARAMETER
from torch.nn import functional as nn

BATCH, LENGTH, HEADS, HEAD, HIDDEN, WORDS = 2, 7, 3, 8, 40, 19
WIDTH = HEADS * HEAD
SHAPES = {
    "table": (WORDS, WIDTH),
    "norm1": (WIDTH,),
    "qkv": (3 * WIDTH, WIDTH),
    "out": (WIDTH, WIDTH),
    "norm2": (WIDTH,),
    "shift": (WIDTH,),
    "gate": (HIDDEN, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
    "bias": (WIDTH,),
}
TOKENS, TARGETS = RANDOM.integers(0, WORDS, (2, BATCH, LENGTH))
TARGETS[0, :2] = -100
ANGLES = np.tile(np.outer(np.arange(LENGTH), 0.3 ** np.arange(HEAD // 2)), 2)


def torch_loss(w):
    def rope(x):
        low, high = x.chunk(2, -1)
        angles = torch.tensor(ANGLES)
        return x * angles.cos() + torch.cat([-high, low], -1) * angles.sin()

    x = w["table"][TOKENS]
    qkv = nn.linear(nn.rms_norm(x, [WIDTH], w["norm1"], 1e-5), w["qkv"])
    q, k, v = qkv.view(BATCH, LENGTH, 3, HEADS, HEAD).permute(2, 0, 3, 1, 4)
    mixed = nn.scaled_dot_product_attention(rope(q), rope(k), v, is_causal=True)
    x = x + nn.linear(mixed.transpose(1, 2).flatten(2), w["out"])
    h = nn.layer_norm(x, [WIDTH], w["norm2"], w["shift"])
    x = x + nn.linear(nn.silu(h @ w["gate"].T) * (h @ w["up"].T), w["down"], w["bias"])
    return nn.cross_entropy((x @ w["table"].T).flatten(0, 1), torch.tensor(TARGETS).flatten())


class FusedOps:
    def __init__(self, g, dtype):
        self.g, self.dtype = g, dtype

    def __getattr__(self, op):
        return getattr(self.g, op)

    def constant(self, array):
        return self.g.leaf(array.astype(self.dtype))

    def attention(self, q, k, v):
        return self.flash_attn(q, k, v, causal=True)

    def swiglu(self, gate, up):
        return self.glu(gate, up, kind="silu")


class Primitives(FusedOps):
    def linear(self, x, w, bias=None):
        y = self.matmul(x, self.transpose(w))
        return self.add(y, bias) if bias else y

    def mean(self, x):
        return self.reduce_mean(x, axes=[-1], keepdims=True)

    def rms_norm(self, x, weight):
        return self.mul(
            self.mul(x, self.rsqrt(self.affine(self.mean(self.sqr(x)), add=1e-5))), weight
        )

    def layer_norm(self, x, weight, bias):
        return self.add(self.rms_norm(self.sub(x, self.mean(x)), weight), bias)

    def attention(self, q, k, v):
        scores = self.affine(self.matmul(q, self.transpose(k)), mul=HEAD**-0.5)
        scores = self.add(scores, self.constant(np.triu(np.full((LENGTH, LENGTH), -np.inf), 1)))
        powers = self.exp(self.sub(scores, self.reduce_max(scores, axes=[-1], keepdims=True)))
        return self.matmul(self.div(powers, self.reduce_sum(powers, axes=[-1], keepdims=True)), v)

    def swiglu(self, gate, up):
        return self.mul(self.mul(gate, self.sigmoid(gate)), up)


def keyway_loss(g, w):
    x = g.index_select(w["table"], g.leaf(TOKENS.ravel()), axis=0)
    x = g.reshape(x, shape=[BATCH, LENGTH, WIDTH])
    qkv = g.linear(g.rms_norm(x, w["norm1"]), w["qkv"])
    qkv = g.permute(g.reshape(qkv, shape=[BATCH, LENGTH, 3 * HEADS, HEAD]), axes=[0, 2, 1, 3])
    q, k, v = (g.slice(qkv, axis=1, start=i * HEADS, stop=(i + 1) * HEADS) for i in range(3))
    tables = g.constant(np.cos(ANGLES)), g.constant(np.sin(ANGLES))
    mixed = g.permute(g.attention(g.rope(q, *tables), g.rope(k, *tables), v), axes=[0, 2, 1, 3])
    mixed = g.reshape(g.contiguize(mixed), shape=[BATCH, LENGTH, WIDTH])
    x = g.add(x, g.linear(mixed, w["out"]))
    h = g.layer_norm(x, w["norm2"], w["shift"])
    h = g.swiglu(g.linear(h, w["gate"]), g.linear(h, w["up"]))
    x = g.add(x, g.linear(h, w["down"], w["bias"]))
    return g.softmax_cross_entropy(g.linear(x, w["table"]), g.leaf(TARGETS))


@pytest.mark.parametrize("ops", [FusedOps, Primitives])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_every_weight_gets_pytorchs_gradient(g, ops, dtype, tolerance):
    arrays = {name: (real(*shape) / 4).astype(dtype) for name, shape in SHAPES.items()}
    tensors = {name: torch.tensor(x).double().requires_grad_() for name, x in arrays.items()}
    expected = torch_loss(tensors)
    expected.backward()

    weights = {name: g.leaf(x, name, PARAMETER) for name, x in arrays.items()}
    loss = keyway_loss(ops(g, dtype), weights)
    g.backward(loss)
    value, *gradients = g.evaluate(loss, *map(g.gradient, weights.values()))
    assert value == pytest.approx(expected.item(), rel=tolerance)
    for (name, tensor), gradient in zip(tensors.items(), gradients, strict=True):
        bound = tolerance * tensor.grad.abs().max().item()
        np.testing.assert_allclose(gradient, tensor.grad, rtol=0, atol=bound, err_msg=name)
