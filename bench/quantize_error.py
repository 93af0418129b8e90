#!/usr/bin/env python3
"""Compares quantize with llama.cpp's quantizer on the trained weights of distilgpt2.

    bench/quantize_error.py path/to/libggml-base.so
    bench/quantize_error.py path/to/libggml-base.so q4_K q6_K --provider reference --rows 64

Errors are root-mean-square, and the worst ratio is that of a single matrix. Each side runs once on
one thread. The exit status is 1 if a ratio is above 1.01.
"""

import argparse
import ctypes
import sys
import time
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

sys.path.append(str(Path(__file__).parents[1] / "tests" / "ops"))
from host import Array, Blocks, Host

TYPES = "q2_K q3_K q4_K q5_K q6_K iq4_nl iq4_xs nvfp4".split()
TYPES += "q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q8_K mxfp4 q1_0 tq1_0 tq2_0".split()
MOST = 1.01


def matrices(rows: int) -> list[Array]:
    """Evenly spaced rows of each, with the axis that a product sums over last."""
    tensors = load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    weights = [w.T if ".h." in name else w for name, w in tensors.items() if w.ndim == 2]
    return [np.ascontiguousarray(w[:: max(len(w) // rows, 1)][:rows]) for w in weights]


def llama_cpp(lib: ctypes.CDLL, name: str, x: Array, out: Array) -> None:
    source, target = ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(out.ctypes.data)
    if name in ("q8_1", "q8_K"):
        # These are for activations, so the tools never write them.
        getattr(lib, f"quantize_row_{name}_ref")(source, target, ctypes.c_int64(x.size))
        return
    kind = int(GGMLQuantizationType[name.upper()])
    lib.ggml_quantize_chunk(kind, source, target, *map(ctypes.c_int64, (0, *x.shape)), None)


def compare(host: Host, lib: ctypes.CDLL, name: str, provider: str, weights: list[Array]) -> float:
    """Prints a line of the table, and returns the worst ratio."""
    errors, seconds, same = [], np.zeros(2), True
    for x in weights:
        ours = host.run("quantize", x, to=name, provider=provider)
        theirs = Blocks(name, ours.data.copy())
        start = time.perf_counter()
        host.run("quantize", x, out=ours, provider=provider)
        middle = time.perf_counter()
        llama_cpp(lib, name, x, theirs.data)
        seconds += middle - start, time.perf_counter() - middle
        same &= np.array_equal(ours.data, theirs.data)
        errors.append([np.sum((host.run("dequantize", q) - x) ** 2) for q in (ours, theirs)])
    squares = np.array(errors, float)
    own, other = np.sqrt(squares.sum(0) / sum(x.size for x in weights))
    worst = float(np.sqrt(squares[:, 0] / squares[:, 1]).max())
    print(
        f"{name:8}{own:10.6f}{other:11.6f}{own / other:8.3f}{worst:8.3f}"
        f"{'same' if same else 'differ':>8}{seconds[1] / seconds[0]:9.1f}x"
    )
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", help="llama.cpp's libggml-base")
    parser.add_argument("types", nargs="*", default=TYPES)
    parser.add_argument("--provider", default="cpu")
    parser.add_argument("--rows", type=int, default=256, help="how many of each matrix to take")
    args = parser.parse_args()
    host, lib, weights = Host(1, ungated=True), ctypes.CDLL(args.library), matrices(args.rows)
    print(f"{len(weights)} matrices, {sum(x.size for x in weights):,} weights")
    print("type        Keyway  llama.cpp   ratio   worst   bytes     speed")
    return int(max(compare(host, lib, name, args.provider, weights) for name in args.types) > MOST)


if __name__ == "__main__":
    sys.exit(main())
