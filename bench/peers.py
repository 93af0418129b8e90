#!/usr/bin/env python3
"""Times the cpu provider beside PyTorch, on the same data and the same number of threads.

    bench/peers.py
    bench/peers.py argmax "reduce_sum f32[4096,3072] axes=0" --threads 1

The two take turns, and each is credited with its best call. Times include one call from Python,
a microsecond or two on either side. A ratio above 1 means that Keyway is the faster.
"""

import argparse
import json
import math
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_peers import PEERS

sys.path.append(str(Path(__file__).parents[1] / "tests" / "ops"))
from host import DTYPES, Array, Host, KeywayError

DEFAULT_CALLS = [
    "softmax f32[64,4096]",
    "layer_norm f32[64,4096] f32[4096] f32[4096]",
    "gelu_tanh f32[64,4096]",
]
TURNS = 12
# Long enough for the other library's idle threads to stop spinning.
TURN_SECONDS = 0.02
OPERAND = re.compile(r"(\w+)\[([\d,]*)\](:t)?(:const)?")


class BenchError(Exception):
    pass


def as_tensor(array: Array) -> torch.Tensor:
    if array.dtype == DTYPES["bf16"]:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def aligned(array: Array) -> Array:
    """A copy that starts on a cache line, as PyTorch's own tensors do."""
    memory = torch.empty(array.nbytes, dtype=torch.uint8).numpy()
    copy = memory.view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def attribute(text: str) -> Any:
    try:
        return json.loads(f"[{text}]" if "," in text or not text else text)
    except ValueError:
        return text


@dataclass
class Call:
    """A call written as `keyway explain` takes it, with random operands."""

    op: str
    operands: list[Array | None]
    attrs: dict[str, str]
    constants: int = 0

    @staticmethod
    def parse(text: str) -> "Call":
        op, *words = text.split()
        call = Call(op, [], dict(word.split("=", 1) for word in words if "=" in word))
        for word in words:
            if word == "-":
                call.operands.append(None)
            elif "=" not in word:
                call.add_operand(word)
        return call

    def add_operand(self, word: str) -> None:
        match = OPERAND.fullmatch(word)
        if not match or match[1] not in DTYPES:
            raise BenchError(
                f"cannot read {word}; write an operand as f32[8,64], then :t or :const"
            )
        name, dims, transposed, constant = match.groups()
        shape = [int(dim) for dim in dims.split(",") if dim]
        if transposed:
            shape[-2:] = shape[:-3:-1]
        random = np.random.default_rng(len(self.operands))
        # Small integers are valid indices and targets for any real workload.
        integers = DTYPES[name].kind in "iub"
        values = random.integers(0, 4, shape) if integers else random.standard_normal(shape, "f4")
        array = aligned(np.asarray(values).astype(DTYPES[name]))
        self.constants |= bool(constant) << len(self.operands)
        self.operands.append(array.swapaxes(-1, -2) if transposed else array)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def check_agreement(ours: Sequence[Array], theirs: Sequence[torch.Tensor], narrow: bool) -> None:
    """Shows that both computed the same thing. Accuracy is for `keyway verify` to judge."""
    for array, want in zip(ours, theirs, strict=True):
        got, want = as_tensor(array).double(), want.double().reshape(array.shape)
        scale = float(want.nan_to_num(0, 0, 0).abs().max()) if want.numel() else 0
        share = 0 if array.dtype.kind in "iub" else 0.05 if narrow else 1e-4
        if not torch.allclose(got, want, rtol=0, atol=share * scale, equal_nan=True):
            raise BenchError(f"outputs differ by up to {float((got - want).abs().max()):.3g}")


def best_seconds(rivals: Sequence[Callable[[], Any]]) -> list[float]:
    best = [math.inf] * len(rivals)
    for _ in range(TURNS):
        for i, rival in enumerate(rivals):
            end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end:
                rival()
                best[i] = min(best[i], time.perf_counter() - start)
    return best


def compare(host: Host, call: Call) -> list[float]:
    """Seconds for Keyway, then for PyTorch."""
    if call.op not in PEERS:
        raise BenchError(f"bench/torch_peers.py has no peer for {call.op}")
    options: dict[str, Any] = {"provider": "cpu", **call.attrs}
    outputs = [aligned(y) for y in as_tuple(host.run(call.op, *call.operands, **options))]
    ours = host.prepare(call.op, *call.operands, out=outputs, constants=call.constants, **options)
    theirs = PEERS[call.op](
        torch.empty_like(as_tensor(outputs[0])),
        *(None if operand is None else as_tensor(operand) for operand in call.operands),
        **{name: attribute(text) for name, text in call.attrs.items()},
    )
    narrow = any(x is not None and x.itemsize == 2 for x in call.operands)
    check_agreement(as_tuple(ours()), as_tuple(theirs()), narrow)
    return best_seconds([ours, theirs])


def with_workloads(host: Host, text: str) -> list[str]:
    if len(text.split()) > 1:
        return [text]
    return [f"{text} {workload['call']}" for workload in host.query("ops", text)[0]["workloads"]]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "calls", nargs="*", default=DEFAULT_CALLS, help='"OP CALL", or an op for its workloads'
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()

    status = 0
    print(f"threads  keyway us  torch us  ratio  call (PyTorch {torch.__version__})")
    for threads in arguments.threads:
        host = Host(threads=threads, ungated=True)
        torch.set_num_threads(threads)
        for given in arguments.calls:
            text = given
            try:
                for text in with_workloads(host, given):
                    ours, theirs = compare(host, Call.parse(text))
                    times = f"{ours * 1e6:9.1f} {theirs * 1e6:9.1f}"
                    print(f"{threads:7}  {times} {theirs / ours:6.2f}  {text}", flush=True)
            except (BenchError, KeywayError) as error:
                print(f"{text}: {error}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
