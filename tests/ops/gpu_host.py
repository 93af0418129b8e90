"""The C API on PyTorch's CUDA tensors, with plans that run on its current stream."""

import ctypes as c
from dataclasses import dataclass
from typing import Any

import torch

from host import Attr, Host, Policy, Request, Tensor, pointers, to_attr

CUDA = 2
TIERS = {"exact": 1, "standard": 2, "fast": 3}
NAMES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "bool",
}


@dataclass
class Weights:
    """A matrix of a block type. A row of `data` is the bytes of a row."""

    dtype: str
    data: torch.Tensor


Operand = torch.Tensor | Weights | None


class GpuPlan:
    """Calling it queues the op on the tensors that it was made for."""

    def __init__(self, host: Host, request: Request, tensors: Any) -> None:
        self.host, self.request, self.tensors, self.plan = host, request, tensors, c.c_void_p()
        host.check(host.lib.kw_plan_create(host.handle, c.byref(request), c.byref(self.plan)))
        self.kernel = host.lib.kw_plan_kernel(self.plan).decode()
        size = host.lib.kw_plan_workspace_size(self.plan)
        self.workspace = torch.empty(size, dtype=torch.uint8, device="cuda")

    def __call__(self) -> None:
        request = self.request
        operands = request.inputs, request.input_count, request.outputs, request.output_count
        workspace = c.c_void_p(self.workspace.data_ptr())
        self.host.check(self.host.lib.kw_plan_run(self.plan, *operands, workspace, stream()))


def stream() -> c.c_void_p:
    return c.c_void_p(torch.cuda.current_stream().cuda_stream)


class GpuHost:
    def __init__(self) -> None:
        self.host = Host()
        self.host.lib.kw_synchronize.restype = c.c_void_p
        self.dtypes = {row["name"]: row for row in self.host.query("dtypes")}

    def view(self, operand: Operand) -> Tensor | None:
        if operand is None:
            return None
        x = operand.data if isinstance(operand, Weights) else operand
        kind = self.dtypes[operand.dtype if isinstance(operand, Weights) else NAMES[x.dtype]]
        tensor = Tensor(rank=x.ndim, dtype=kind["code"], data=x.data_ptr(), device=CUDA)
        tensor.dims[: x.ndim] = x.shape
        tensor.strides[: x.ndim] = [stride * x.element_size() for stride in x.stride()]
        if isinstance(operand, Weights):
            tensor.dims[1] = x.shape[1] // kind["block_bytes"] * kind["block_length"]
            tensor.strides[1] = kind["block_bytes"]
        return tensor

    def plan(
        self, op: str, /, *inputs: Operand, out: Any, precision: str = "standard", **attrs: Any
    ) -> GpuPlan:
        outputs = list(out) if isinstance(out, tuple) else [out]
        request = Request(
            op=op.encode(),
            inputs=pointers(Tensor, [self.view(x) for x in inputs]),
            input_count=len(inputs),
            outputs=pointers(Tensor, [self.view(y) for y in outputs]),
            output_count=len(outputs),
            attrs=pointers(Attr, [to_attr(name, value) for name, value in attrs.items()]),
            attr_count=len(attrs),
            policy=c.pointer(Policy(precision=TIERS[precision])),
        )
        return GpuPlan(self.host, request, (inputs, outputs))

    def synchronize(self) -> None:
        """Waits for the current stream, and raises if a kernel on it met a bad index."""
        self.host.check(self.host.lib.kw_synchronize(self.host.handle, c.c_uint64(CUDA), stream()))
