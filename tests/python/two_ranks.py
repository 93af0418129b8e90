"""What each rank of test_distributed.py's job does:  two_ranks.py PACK_FOLDER"""

import math
import os
import sys

import keyway
import pytest
import torch
import torch.distributed as dist
from keyway.torch.distributed import check_kernels, cross_entropy
from torch.nn import functional

ROWS, VOCABULARY = 12, 101
RANK = int(os.environ["RANK"])
MINE = [slice(0, 37), slice(37, VOCABULARY)][RANK]


def train():
    x, whole = torch.randn(3, 4, 8), torch.randn(VOCABULARY, 8, requires_grad=True)
    targets = torch.randint(VOCABULARY, (3, 4))
    targets[0] = torch.tensor([-100, 36, 37, 100])
    part = whole[MINE].detach().clone().requires_grad_()
    optimizer, losses = torch.optim.SGD([whole, part], lr=0.5), []
    for _ in range(5):
        optimizer.zero_grad()
        loss = cross_entropy(torch.ops.keyway.linear(x, part), targets)
        expected = functional.cross_entropy((x @ whole.T).flatten(0, 1), targets.flatten())
        (loss + expected).backward()
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(part.grad, whole.grad[MINE])
        optimizer.step()
        losses.append(loss.item())
    assert losses == sorted(losses, reverse=True)


def compare_awkward_rows(dtype, reduction):
    whole, targets = 3 * torch.randn(ROWS, VOCABULARY), torch.randint(VOCABULARY, (ROWS,))
    whole[0] += 1e4
    whole[1, :37], targets[1] = -math.inf, 50
    whole[2, 37:], targets[2] = -math.inf, 0
    whole[3, 5], targets[3] = 40, 5
    targets[4] = 7
    whole = whole.to(dtype)
    part, exact = whole[:, MINE].requires_grad_(), whole.double().requires_grad_()
    loss = cross_entropy(part, targets, reduction=reduction, ignore_index=7)
    expected = functional.cross_entropy(exact, targets, reduction=reduction, ignore_index=7)
    seed = torch.rand_like(loss)
    torch.autograd.backward([loss, expected], [seed, seed.double()])
    torch.testing.assert_close(loss, expected.detach().to(loss.dtype))
    torch.testing.assert_close(part.grad, exact.grad[:, MINE].to(dtype))


def count_what_is_sent():
    logits = torch.randn(ROWS, 5000, requires_grad=True)
    with torch.profiler.profile(record_shapes=True) as profile:
        cross_entropy(logits, torch.arange(ROWS)).backward()
    sent = [event.input_shapes[0] for event in profile.events() if event.name.startswith("gloo:")]
    assert sum(map(math.prod, sent)) == 2 * ROWS + 1


def differ(pack):
    call = "relu f32[64]"
    check_kernels([call])
    with keyway.policy(prefer="reference" if RANK else ""):
        with pytest.raises(keyway.Error, match=r"^rank 1 on .* is reference:\w+, against cpu:"):
            check_kernels([call])
    keyway.configure(plugin_dirs=[pack] * RANK)
    with pytest.raises(
        keyway.Error, match="^rank 1 on .* provider probe is version 1.0.0, against"
    ):
        check_kernels()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(8)
    train()
    for case in [(torch.float32, "none"), (torch.bfloat16, "sum"), (torch.float64, "mean")]:
        compare_awkward_rows(*case)
    count_what_is_sent()
    with pytest.raises(IndexError, match="the target 8 is outside the vocabulary of 8"):
        cross_entropy(torch.ones(1, 4), torch.tensor([8]))
    (plan,) = (row for row in keyway.explain("relu f32[4096,4096]") if row["chosen"])
    assert plan["threads"] <= max(len(os.sched_getaffinity(0)) // 2, 1)
    differ(sys.argv[1])
    dist.destroy_process_group()
    print(f"rank {RANK} is done")
