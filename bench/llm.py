#!/usr/bin/env python3
"""Runs keyway-llm beside llama.cpp, on the same files and threads.

    bench/llm.py llama.cpp/build/bin MODEL.gguf...
    bench/llm.py llama.cpp/build/bin MODEL.gguf... --perplexity TEXT.txt

Build llama.cpp for this CPU (-DGGML_NATIVE=ON). The sides take turns, a process for each test.
llama.cpp runs with flash attention on and off, and reads its file without mapping it, so that it
holds repacked weights only once. Each side is credited with its best speed and its lowest peak RSS.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# Tokens of prefill, tokens of decode, and the depth at which they start.
TESTS = {"prefill": (512, 0, 0), "decode": (0, 128, 0), "deep": (0, 128, 2048)}


def run(*words: object) -> tuple[str, str, float]:
    """A program's output, its messages, and its peak RSS in MiB."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        child = subprocess.Popen(list(map(str, words)), stdout=output, stderr=messages)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        if child.returncode != 0:
            sys.exit(f"{words[0]} failed:\n{messages.read()}")
        return output.read(), messages.read(), usage.ru_maxrss / 1024


def compare_speed(args: argparse.Namespace, model: Path, test: str) -> None:
    prefill, decode, depth = TESTS[test]
    ours, theirs = [], []
    for _ in range(args.rounds):
        sizes = "--prefill", prefill, "--tokens", decode, "--depth", depth, "--repeat", args.repeat
        output, _, peak = run(args.program, model, "--bench", "--threads", args.threads, *sizes)
        ours.append((float(output.split()[-2]), peak))
        for flash in args.flash_attn:
            sizes = "-p", prefill, "-n", decode, "-d", depth, "-r", args.repeat
            settings = "-t", args.threads, "-fa", flash, "--load-mode", "none", "-o", "json"
            output, _, peak = run(args.llama_cpp / "llama-bench", "-m", model, *sizes, *settings)
            theirs.append((max(json.loads(output)[0]["samples_ts"]), peak, flash))
    speed, (peer_speed, _, flash) = max(ours)[0], max(theirs)
    print(
        f"| {model.stem} | {test} | {speed:.1f} | {peer_speed:.1f} | {speed / peer_speed:.2f} "
        f"| {min(one[1] for one in ours):.0f} | {min(one[1] for one in theirs):.0f} | {flash} |",
        flush=True,
    )


def compare_perplexity(args: argparse.Namespace, model: Path) -> None:
    output, _, _ = run(
        args.program, model, "--perplexity", args.perplexity, "--threads", args.threads
    )
    ours = float(output.split()[1])
    settings = "-f", args.perplexity, "--no-escape", "-c", 512, "-t", args.threads
    output, messages, _ = run(args.llama_cpp / "llama-perplexity", "-m", model, *settings)
    theirs = float(re.findall(r"Final estimate: PPL = ([\d.]+)", output + messages)[0])
    print(f"| {model.stem} | {ours:.4f} | {theirs:.4f} | {ours / theirs - 1:+.2%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llama_cpp", type=Path, help="the folder of llama-bench")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--perplexity", type=Path, help="compare that on this text, and not speed")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=list(TESTS))
    parser.add_argument("--flash-attn", nargs="+", choices=["on", "off"], default=["on", "off"])
    parser.add_argument("--rounds", type=int, default=2, help="turns that each side takes")
    parser.add_argument("--repeat", type=int, default=2, help="runs in each turn")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--program", default=Path(__file__).parents[1] / "build/bin/keyway-llm")
    args = parser.parse_args()

    if args.perplexity:
        print("| model | Keyway | llama.cpp | difference |")
        for model in args.models:
            compare_perplexity(args, model)
        return
    print("| model | test | tokens/s | llama.cpp | ratio | peak MiB | llama.cpp | its flash attn |")
    for model in args.models:
        for test in args.tests:
            compare_speed(args, model, test)


if __name__ == "__main__":
    main()
