#!/usr/bin/env python3
"""Times real models under the keyway backend, beside eager PyTorch, Inductor and ONNX Runtime.

    PYTHONPATH=build/python bench/models.py
    PYTHONPATH=build/python bench/models.py resnet18 --sides eager keyway --report

The sides take turns on the same inputs and the same number of threads, and each is credited with
its median call. Every side's output is checked against eager's. The models come from Hugging Face.
"""

import argparse
import copy
import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import keyway.torch
import torch
from torch import Tensor, nn

TOLERANCE = 1e-3
# Long enough for the last side's idle threads to stop spinning.
PAUSE_SECONDS = 0.05
CALLS_A_TURN = 4

Inputs = tuple[Tensor, ...]


class FirstOutput(nn.Module):
    """A text model with plain tensors on both sides, as the ONNX exporter needs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        first: Tensor = self.model(input_ids=ids, attention_mask=mask)[0]
        return first


def text_model(kind: str, name: str, batch: int) -> tuple[nn.Module, Inputs]:
    import transformers

    model = getattr(transformers, kind).from_pretrained(name, use_cache=False)
    ids = torch.randint(model.config.vocab_size, (batch, 128))
    return FirstOutput(model), (ids, torch.ones_like(ids))


def image_model(name: str, batch: int) -> tuple[nn.Module, Inputs]:
    import timm

    return timm.create_model(name, pretrained=True), (torch.randn(batch, 3, 224, 224),)


MODELS: dict[str, Callable[[int], tuple[nn.Module, Inputs]]] = {
    "distilgpt2": lambda n: text_model("AutoModelForCausalLM", "distilbert/distilgpt2", n),
    "minilm": lambda n: text_model("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", n),
    "resnet18": lambda n: image_model("resnet18.a1_in1k", n),
}


def onnx_runtime(model: nn.Module, inputs: Inputs, export: Path) -> Callable[..., Tensor]:
    import onnxruntime

    if not export.exists():
        export.parent.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(model, inputs, export, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(export, options, ["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]
    return lambda *tensors: torch.from_numpy(
        session.run(None, {name: x.numpy() for name, x in zip(names, tensors, strict=True)})[0]
    )


SIDES: dict[str, Callable[[nn.Module, Inputs, Path], Callable[..., Tensor]]] = {
    "eager": lambda model, *_: model,
    "inductor": lambda model, *_: torch.compile(model, dynamic=False),
    "onnxruntime": onnx_runtime,
    "keyway": lambda model, *_: torch.compile(model, backend="keyway", dynamic=False),
    "no-winograd": lambda model, *_: torch.compile(
        model, backend="keyway", dynamic=False, options={"winograd": False}
    ),
    "patch": lambda model, *_: keyway.torch.patch(copy.deepcopy(model)),
}


def prepare(name: str, arguments: argparse.Namespace) -> dict[str, Callable[[], Tensor]]:
    torch.manual_seed(0)
    model, inputs = MODELS[name](arguments.batch)
    want = model.eval()(*inputs)
    calls: dict[str, Callable[[], Tensor]] = {}
    for side in arguments.sides:
        start = time.process_time()
        run = SIDES[side](model, inputs, arguments.exports / f"{name}-{arguments.batch}.onnx")
        calls[side] = functools.partial(run, *inputs)
        with torch._inductor.config.patch(freezing=side == "inductor"):
            report = keyway.torch.report(calls[side])
        error = (report.result - want).abs().max().item()
        share = f", {report.share:.2%} of FLOPs in Keyway" if report.nodes else ""
        seconds = time.process_time() - start
        print(f"{name} {side}: error {error:.1e}, ready in {seconds:.0f} CPU s{share}", flush=True)
        if arguments.report and report.nodes:
            print(report)
        if not error <= TOLERANCE:
            raise SystemExit(f"{side} differs from eager by more than {TOLERANCE}")
    return calls


def race(calls: dict[str, Callable[[], Tensor]], turns: int) -> dict[str, float]:
    times: dict[str, list[float]] = {side: [] for side in calls}
    for _ in range(turns):
        for side, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            call()
            for _ in range(CALLS_A_TURN):
                start = time.perf_counter()
                call()
                times[side].append(time.perf_counter() - start)
    return {side: statistics.median(seconds) for side, seconds in times.items()}


def print_table(rows: dict[str, dict[str, float]]) -> None:
    """Each cell has milliseconds, and the speed as a multiple of the first side's."""
    sides = list(next(iter(rows.values())))
    print(f"\n{'':12}" + "".join(f"{side:>16}" for side in sides))
    speeds = {side: [row[sides[0]] / row[side] for row in rows.values()] for side in sides}
    for i, (name, row) in enumerate(rows.items()):
        cells = (f"{row[side] * 1e3:.1f} {speeds[side][i]:5.2f}x" for side in sides)
        print(f"{name:12}" + "".join(f"{cell:>16}" for cell in cells))
    means = (statistics.geometric_mean(speeds[side]) for side in sides)
    print(f"{'geo. mean':12}" + "".join(f"{mean:15.2f}x" for mean in means))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=list(MODELS), help=" ".join(MODELS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES)[:4])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--report", action="store_true", help="print what ran where")
    parser.add_argument("--exports", type=Path, default=Path(tempfile.gettempdir()) / "keyway-onnx")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"no model is called {unknown.pop()}")
    torch.set_num_threads(arguments.threads)
    prepared = {name: prepare(name, arguments) for name in arguments.models}
    print_table({name: race(calls, arguments.turns) for name, calls in prepared.items()})


if __name__ == "__main__":
    main()
