"""examples/train, against the same model in PyTorch."""

import math

import numpy as np
import torch
from torch.nn import functional as nn

MODULUS, WIDTH, HIDDEN = 23, 16, 128


def minstd_rand():
    state = 1
    while True:
        state = state * 48271 % (2**31 - 1)
        yield state / (2**31 - 1)


def torch_losses(steps):
    uniform = minstd_rand()

    def parameter(shape, bound):
        values = bound * (2 * np.fromiter(uniform, float, math.prod(shape)) - 1)
        return torch.tensor(values.reshape(shape), dtype=torch.float32, requires_grad=True)

    def linear(inputs, outputs):
        return parameter([outputs, inputs], inputs**-0.5), parameter([outputs], inputs**-0.5)

    table = parameter([MODULUS, WIDTH], 1)
    first, second = linear(2 * WIDTH, HIDDEN), linear(HIDDEN, MODULUS)
    optimizer = torch.optim.AdamW([table, *first, *second], 0.01, (0.9, 0.99), weight_decay=0.1)
    pairs = torch.cartesian_prod(*[torch.arange(MODULUS)] * 2)
    for _ in range(steps):
        hidden = nn.layer_norm(nn.gelu(nn.linear(table[pairs].flatten(1), *first)), [HIDDEN])
        loss = nn.cross_entropy(nn.linear(hidden, *second), pairs.sum(1) % MODULUS)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def test_its_loss_curve_follows_pytorchs(shell, build_project, source_dir):
    printed = shell(build_project(source_dir / "examples" / "train") / "train").stdout
    losses = [float(line.split()[-1]) for line in printed.splitlines()]
    assert losses[-1] < losses[0] / 100
    # Both run in f32, and each step carries the last one's roundings on.
    np.testing.assert_allclose(losses, list(torch_losses(len(losses))), rtol=1e-3, atol=1e-6)
