"""The cuda provider beside PyTorch, and beside a copy:  python bench/gpu.py [PATTERN]

Each call is captured as a CUDA graph, which keeps Python out of the figures. The sides take turns,
their results are compared, and the table gives the median of each. PATTERN picks rows by name.
"""

import argparse
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as nn
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "ops"))
from gpu_host import GpuHost, Weights  # noqa: E402

ROUNDS, CALLS = 9, 10
BF16, SHAPE = torch.bfloat16, (16384, 4096)


@dataclass
class Match:
    """`ours` writes `out`, and `theirs` returns the same. A row counts bytes, or else flops."""

    ours: Callable[[], Any]
    out: Tensor
    theirs: Callable[[], Tensor]
    bytes: int = 0
    flops: float = 0
    note: str = ""


Rows = Iterator[tuple[str, Callable[[GpuHost], Match]]]


def randn(*shape: int, dtype: torch.dtype = BF16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def capture(call: Callable[[], Any]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    return graph


def race(*calls: Callable[[], Any]) -> list[float]:
    """The seconds that each call takes."""
    graphs = [capture(call) for call in calls]
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for graph, own in zip(graphs, times, strict=True):
            graph.replay()
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            own.append(start.elapsed_time(end) / 1e3 / CALLS)
    return [statistics.median(own) for own in times]


def simple(
    op: str, peer: Callable[..., Any], *inputs: Any, flops: float = 0, **options: Any
) -> Callable[[GpuHost], Match]:
    """Each input is a shape, or a function that makes it."""

    def make(host: GpuHost) -> Match:
        tensors = [x() if callable(x) else randn(*x) for x in inputs]
        out = torch.empty_like(peer(*tensors), memory_format=torch.contiguous_format)
        plan = host.plan(op, *tensors, out=out, **options)
        moved = 0 if flops else sum(x.nbytes for x in (*tensors, out))
        return Match(plan, out, partial(peer, *tensors), moved, flops, plan.kernel)

    return make


def xielu(x: Tensor, alpha_n: float, alpha_p: float, beta: float, eps: float) -> Tensor:
    below = alpha_n * (x.clamp(max=eps).expm1() - x)
    return beta * x + torch.where(x > 0, alpha_p * x * x, below)


def add_rel_pos(x: Tensor, pw: Tensor, ph: Tensor) -> Tensor:
    return x + (ph[..., :, None] + pw[..., None, :]).flatten(-2)


def positive() -> Tensor:
    return randn(*SHAPE).abs() + 0.01


def nonzero() -> Tensor:
    x = randn(*SHAPE)
    return x.masked_fill(x == 0, 1)


def flags() -> Tensor:
    return randn(*SHAPE) > 0


# An op that these leave out has PyTorch's name, normal inputs of SHAPE, and no attributes.
PEERS: dict[str, Callable[..., Any]] = {
    "add_rel_pos": add_rel_pos,
    "affine": lambda x, mul, add: x * mul + add,
    "cast": lambda x, to: x.float(),
    "gelu_erf": nn.gelu,
    "gelu_quick": lambda x: x * torch.sigmoid(1.702 * x),
    "gelu_tanh": partial(nn.gelu, approximate="tanh"),
    "glu": lambda gate, up, kind: nn.silu(gate) * up,
    "powi": lambda x, exp: x**exp,
    "powi_backward": lambda x, dy, exp: exp * x ** (exp - 1) * dy,
    "recip": torch.reciprocal,
    "rem": torch.remainder,
    "silu_backward": lambda x, dy: torch.ops.aten.silu_backward(dy, x),
    "sqr": torch.square,
    "step": lambda x: (x > 0).to(x.dtype),
    "xielu": xielu,
}
INPUTS: dict[str, list[Any]] = {
    **{op: [positive] for op in ("log", "recip", "rsqrt", "sqrt")},
    "add_rel_pos": [(4, 4096, 4096), (4, 4096, 64), (4, 4096, 64)],
    "div": [SHAPE, positive],
    "masked_fill": [SHAPE, flags],
    "pow": [positive, SHAPE],
    "rem": [SHAPE, nonzero],
    "where": [flags, SHAPE, SHAPE],
}
ATTRIBUTES: dict[str, dict[str, Any]] = {
    "affine": {"mul": 0.5, "add": 1},
    "cast": {"to": "f32"},
    "clamp": {"min": -1, "max": 1},
    "glu": {"kind": "silu"},
    "masked_fill": {"value": 0},
    "powi": {"exp": 3},
    "powi_backward": {"exp": 3},
    "xielu": {"alpha_n": 0.8, "alpha_p": 0.8, "beta": 0.5, "eps": -1e-6},
}


def elementwise(host: GpuHost) -> Rows:
    """Each op of the provider that maps bf16 tensors, element by element."""
    kernels = host.host.query("kernels")
    served = {k["op"] for k in kernels if k["provider"] == "cuda" and "bf16" in k["dtypes"]}
    for contract in host.host.query("ops"):
        op, maps = contract["name"], contract["family"] not in ("creation", "rope")
        if op in served and maps and contract["kernel_class"] == "elementwise":
            peer = PEERS.get(op) or getattr(torch, op, None) or getattr(nn, op)
            inputs = INPUTS.get(op, [SHAPE] * len(contract["inputs"]))
            attributes = ATTRIBUTES.get(op, {})
            yield op, simple(op, partial(peer, **attributes), *inputs, **attributes)


def memory_bound() -> Rows:
    x, row = SHAPE, SHAPE[1:]
    yield "add of a row", simple("add", torch.add, x, row)
    yield "softmax", simple("softmax", partial(torch.softmax, dim=-1), x)
    yield "rms_norm", simple("rms_norm", lambda x, w: nn.rms_norm(x, row, w, 1e-5), x, row)
    yield "layer_norm", simple("layer_norm", lambda x, *p: nn.layer_norm(x, row, *p), x, row, row)
    for axis in 0, 1:
        yield (
            f"reduce_sum axis {axis}",
            simple("reduce_sum", partial(torch.sum, dim=axis), x, axes=[axis]),
        )
    yield "transpose", simple("contiguize", Tensor.contiguous, lambda: randn(*x).T)


def cross_entropy(host: GpuHost) -> Match:
    logits = randn(16384, 32000, dtype=torch.float32)
    targets = torch.randint(32000, (16384,), device="cuda")
    leaf, loss, one = logits.clone().requires_grad_(), logits.new_empty(()), logits.new_ones(())
    forward = host.plan("softmax_cross_entropy", logits, targets, out=loss)
    backward = host.plan("softmax_cross_entropy_backward", logits, targets, one, out=logits)

    def ours() -> None:
        forward()
        backward()

    def theirs() -> Tensor:
        return torch.autograd.grad(nn.cross_entropy(leaf, targets), leaf)[0]

    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    theirs()
    peak = torch.cuda.max_memory_allocated() - before
    extra = forward.workspace.nbytes + backward.workspace.nbytes
    note = f"{extra / 1e3:.0f} kB beyond the logits, and PyTorch {peak / 2**30:.2f} GiB"
    return Match(ours, logits, theirs, 3 * logits.nbytes, note=note)


def qmatmul(dtype: str, rows: int, n: int, k: int, host: GpuHost) -> Match:
    """PyTorch has no such op, so its side is the same weights in bf16."""
    blocks = host.host.run("quantize", torch.randn(512, k).numpy(), to=dtype)
    w = Weights(dtype, torch.from_numpy(blocks.data).cuda().repeat(n // 512, 1))
    dense = torch.from_numpy(host.host.run("dequantize", blocks)).cuda().to(BF16)
    x, out = randn(rows, k), randn(rows, n)
    plan = host.plan("qmatmul", x, w, out=out)
    theirs = partial(nn.linear, x, dense.repeat(n // 512, 1))
    if rows == 1:
        return Match(plan, out, theirs, w.data.nbytes, note=plan.kernel)
    return Match(plan, out, theirs, flops=2.0 * rows * n * k, note=plan.kernel)


def products() -> Rows:
    square = (8192, 8192)
    yield "matmul 8192^3", simple("matmul", torch.matmul, square, square, flops=2.0 * 8192**3)
    for dtype in "q4_0", "q8_0", "q4_K", "q6_K":
        yield f"qmatmul {dtype} [1,8192] [28672,8192]", partial(qmatmul, dtype, 1, 28672, 8192)
    for dtype in "q4_0", "q8_0":
        yield f"qmatmul {dtype} [1,4096] [128000,4096]", partial(qmatmul, dtype, 1, 128000, 4096)
    yield "qmatmul q4_K [2048,4096] [14336,4096]", partial(qmatmul, "q4_K", 2048, 14336, 4096)
    image, filters = (32, 256, 56, 56), (256, 256, 3, 3)
    flops = 2.0 * 32 * 56 * 56 * 256 * 256 * 9
    peer = partial(nn.conv2d, padding=1)
    yield "conv2d 3x3", simple("conv2d", peer, image, filters, flops=flops, padding=[1, 1])


def attention() -> Rows:
    heads, flops = (4, 32, 4096, 128), 2.0 * 4 * 32 * 4096**2 * 128
    peer = partial(nn.scaled_dot_product_attention, is_causal=True)
    for tier in "fast", "standard":
        yield (
            f"causal attention, {tier}",
            simple(
                "flash_attn", peer, heads, heads, heads, flops=flops, causal=True, precision=tier
            ),
        )
    cache = (32, 8, 4096, 128)
    peer = partial(nn.scaled_dot_product_attention, enable_gqa=True)
    yield "decode attention", simple("flash_attn", peer, (32, 32, 1, 128), cache, cache)


def report(name: str, match: Match, copy: Callable[[], Any], copied: int) -> str:
    match.ours()
    expected = match.theirs().float()
    error = ((match.out.float() - expected).norm() / expected.norm()).item()
    del expected
    if not error < 0.01:
        raise RuntimeError(f"{name}: the results differ by {error:.2g} of their norm")
    ours, theirs, copying = race(match.ours, match.theirs, copy)
    rate = f"{match.flops / ours / 1e12:.0f} TFLOP/s"
    if match.bytes:
        rate = f"{match.bytes / ours / (copied / copying):.0%} of a copy"
    figures = f"{ours * 1e6:.1f} | {theirs * 1e6:.1f} | {theirs / ours:.2f}"
    return f"| {name} | {figures} | {rate} | {match.note} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    arguments = parser.parse_args()
    host = GpuHost()
    source, target = randn(*SHAPE), randn(*SHAPE)
    copy, copied = partial(target.copy_, source), 2 * source.nbytes
    (seconds,) = race(copy)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(
        f"A copy of bf16[16384,4096]: {seconds * 1e6:.1f} us, {copied / seconds / 1e9:.0f} GB/s\n"
    )
    print("| call | Keyway, us | PyTorch, us | speed-up | rate | note |\n" + "| --- " * 6 + "|")
    rows = [*elementwise(host), *memory_bound(), ("cross-entropy", cross_entropy)]
    for name, make in *rows, *products(), *attention():
        if re.search(arguments.pattern, name):
            print(report(name, make(host), copy, copied), flush=True)


if __name__ == "__main__":
    main()
