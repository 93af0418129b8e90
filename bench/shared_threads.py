#!/usr/bin/env python3
"""Times PyTorch's ops and Keyway's in alternation, beside the sum of each side on its own.

    PYTHONPATH=build/python bench/shared_threads.py

Two pools that spin for the same cores would make the ratio far more than 1.
"""

import timeit

import keyway
import numpy as np
import torch

TURNS, BATCH = 15, 100
THEIRS, OURS = "torch.sin(x, out=y)", "keyway.ops.softmax(x, out=y)"


def main() -> None:
    print(f"{torch.get_num_threads()} threads")
    for rows in (32, 512):
        x = torch.randn(rows, 4096)
        names = {"keyway": keyway, "torch": torch, "x": x, "y": torch.empty_like(x)}
        timers = [timeit.Timer(code, globals=names) for code in (THEIRS, OURS, f"{THEIRS}; {OURS}")]
        turns = [[timer.timeit(BATCH) / BATCH for timer in timers] for _ in range(TURNS)]
        theirs, ours, both = np.min(turns, axis=0) * 1e6
        print(
            f"f32[{rows},4096]: {theirs:.0f} us and {ours:.0f} us apart, "
            f"{both:.0f} us in alternation, ratio {both / (theirs + ours):.2f}"
        )


if __name__ == "__main__":
    main()
