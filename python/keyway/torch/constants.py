"""Decides which weights are constants, and notices when one has changed after all."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from keyway.torch.shapes import is_plain

_SAMPLES = 16
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Repacking costs about as much as this many calls gain by it.
_CALLS_THAT_PAY = 8


def _sample(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """A live view of a few elements from all over a tensor."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    extent = 1 + sum((size - 1) * stride for size, stride in steps)
    count = min(extent, _SAMPLES)
    step, row = (extent - 1) // max(count - 1, 1), tensor.shape[-1] if tensor.ndim else 1
    if step > row:  # An even step would stay in one column, or on the diagonal.
        step -= (step - round(0.618 * row)) % row
    spread = tensor.as_strided([count], [step])
    return np.from_dlpack(spread.view(_BITS[tensor.itemsize]))


def _count_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A fused optimizer leaves the version counters as they were."""
    stepped = [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    if not torch.compiler.is_compiling():
        torch.autograd.graph.increment_version(stepped)


register_optimizer_step_post_hook(_count_step)


def _can_watch(tensor: Any) -> bool:
    # An inference tensor has no version counter, and sampling a device would wait for it.
    return is_plain(tensor) and tensor.is_cpu and tensor.numel() > 0 and not tensor.is_inference()


class Snapshot:
    """One set of weights as it once was, and the programs that rely on that."""

    def __init__(self, args: Sequence[Any], positions: Iterable[int]) -> None:
        # Detached, so that the weights themselves can die, and take this with them.
        weights = {i: args[i].detach() for i in positions if _can_watch(args[i])}
        # Some checkpoints are mapped at odd addresses, which would cost a copy at each run.
        self.tensors = {
            i: w.clone() if w.data_ptr() % w.itemsize else w for i, w in weights.items()
        }
        self.programs: dict[Any, Any] = {}
        self.calls = 0
        self.owners: list[weakref.ref[torch.Tensor]] = []
        self._watched = [
            (i, w.data_ptr(), w.stride(), w._version, sample := _sample(w), sample.tobytes())
            for i, w in weights.items()
        ]

    def changed(self, args: Sequence[Any]) -> list[int]:
        # Writes through `.data` pass the version counter by, which is what the samples are for.
        # They come last, since storage that has moved may be gone.
        return [
            i
            for i, address, strides, version, sample, was in self._watched
            if args[i].data_ptr() != address
            or args[i].stride() != strides
            or args[i]._version != version
            or sample.tobytes() != was
        ]


class Constants:
    """Snapshots of the arguments at some positions, by identity: PyTorch runs one traced graph for
    all the modules of a class."""

    def __init__(self, positions: Iterable[int]) -> None:
        self._positions = list(positions)
        self._snapshots: dict[tuple[int, ...], Snapshot] = {}
        self._changed_soon: set[int] = set()

    def snapshot(self, args: Sequence[Any]) -> Snapshot:
        """The snapshot that is true of these arguments."""
        snapshot = self._snapshots.get(self._key(args))
        if snapshot is not None and (changed := snapshot.changed(args)):
            self._discard(self._key(args), changed)
            snapshot = None
        if snapshot is None:
            key = self._key(args)
            snapshot = self._snapshots[key] = Snapshot(args, self._positions)
            discard = weakref.WeakMethod(self._discard)

            def died(_: object) -> None:
                if (live := discard()) is not None:
                    live(key, None)

            snapshot.owners = [weakref.ref(args[i], died) for i in self._positions]
        snapshot.calls += 1
        return snapshot

    def _key(self, args: Sequence[Any]) -> tuple[int, ...]:
        return tuple([id(args[i]) for i in self._positions])

    def _discard(self, key: tuple[int, ...], changed: list[int] | None) -> None:
        """A weight that changes too soon twice running is an ordinary input from then on. When one
        dies, `changed` is None, and stands for all."""
        snapshot = self._snapshots.pop(key, None)
        if snapshot is None:
            return
        soon = set(changed or self._positions) if snapshot.calls < _CALLS_THAT_PAY else set()
        if restless := soon & self._changed_soon:
            self._positions = [i for i in self._positions if i not in restless]
            self._snapshots.clear()
        self._changed_soon = soon
