"""A compiled Keyway graph that takes and gives torch tensors, laid out as PyTorch expects."""

from collections.abc import Sequence

import torch

from keyway import Value
from keyway.torch.builder import Builder
from keyway.torch.shapes import Spec


def _memory_order(spec: Spec) -> list[int]:
    return sorted(range(len(spec.shape)), key=lambda axis: -spec.strides[axis])


def _laid_out(tensor: torch.Tensor, spec: Spec) -> torch.Tensor:
    copy = spec.empty()
    # Along a stride of zero, one element stands for all.
    first = tuple(slice(None if stride else 1) for stride in spec.strides)
    copy[first].copy_(tensor[first])
    return copy


class Segment:
    def __init__(
        self,
        b: Builder,
        inputs: Sequence[tuple[Value, Spec]],
        outputs: Sequence[tuple[Value, Spec]],
    ) -> None:
        self._inputs = [spec for _, spec in inputs]
        self._outputs = [(spec, _memory_order(spec)) for _, spec in outputs]
        results = [b.permute(value, _memory_order(spec)) for value, spec in outputs]
        dense = [result if result.contiguous else b("contiguize", result) for result in results]
        self.program = b.graph.compile([value for value, _ in inputs], dense)

    def run(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        outputs = [spec.empty() for spec, _ in self._outputs]
        targets = [
            output if order == sorted(order) else output.permute(order)
            for output, (_, order) in zip(outputs, self._outputs, strict=True)
        ]
        try:
            self.program.run(inputs, targets)
        except ValueError:
            # Tracing predicts the strides of PyTorch's own results, and is sometimes wrong.
            self.program.run(list(map(_laid_out, inputs, self._inputs)), targets)
        return outputs
