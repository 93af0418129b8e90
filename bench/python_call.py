#!/usr/bin/env python3
"""Times a one-element add from Python, beside PyTorch's and NumPy's.

    PYTHONPATH=build/python bench/python_call.py

The calls take turns, and each is credited with its best batch. A ratio above 1 means that the call
is faster than torch.add.
"""

import timeit

import keyway
import keyway.torch
import numpy as np
import torch

TURNS, BATCH = 200, 500
PEER = "torch.add(tensor, tensor)"
CALLS = [
    PEER,
    "keyway.ops.add(array, array)",
    "keyway.ops.add(array, array, out=result)",
    "keyway.ops.add(tensor, tensor)",
    "torch.ops.keyway.add(tensor, tensor)",
    "np.add(array, array)",
]


def main() -> None:
    names = {"keyway": keyway, "np": np, "torch": torch, "tensor": torch.ones(1)}
    names |= {"array": np.ones(1, np.float32), "result": np.ones(1, np.float32)}
    timers = [timeit.Timer(call, globals=names) for call in CALLS]
    turns = [[timer.timeit(BATCH) / BATCH for timer in timers] for _ in range(TURNS)]
    best = dict(zip(CALLS, np.min(turns, axis=0), strict=True))
    for call, seconds in best.items():
        print(f"{call:<44}{seconds * 1e9:7.0f} ns{best[PEER] / seconds:7.2f}")


if __name__ == "__main__":
    main()
