"""Matrix products and attention."""

from typing import Any

from keyway import Value
from keyway.torch.builder import Builder, require
from keyway.torch.lowerings.pointwise import add, mul
from keyway.torch.lowerings.table import aten, lowers
from keyway.torch.shapes import Spec


@lowers(aten.mm.default, aten.bmm.default)
def matmul(b: Builder, out: Spec, x: Value, y: Value) -> Any:
    # Tracing has taken linear apart, but its weights still lie as they did.
    if len(y.shape) == 2 and y.strides[0] == 1:
        return b("linear", x, b.swap(y, 0, 1))
    return b("matmul", x, y)


@lowers(aten.addmm.default, aten.baddbmm.default)
def addmm(
    b: Builder, out: Spec, bias: Value, x: Value, y: Value, beta: float = 1, alpha: float = 1
) -> Any:
    require(alpha != 0 and beta != 0, "a factor of zero hides NaNs")
    if (alpha, beta, bias.shape) == (1, 1, y.shape[1:]) and len(y.shape) == 2:
        return b("linear", x, b.swap(y, 0, 1), bias)
    return add(b, out.dtype, mul(b, out.dtype, matmul(b, out, x, y), alpha), bias, beta)


def _attend(
    b: Builder,
    operands: tuple[Value, Value, Value],
    mask: Value | None,
    dropout: float = 0.0,
    causal: bool = False,
    *_: Any,
    scale: float | None = None,
) -> list[Value]:
    q, k, v = operands
    require(dropout == 0, "it draws random numbers")
    require(not causal or q.shape[2] == k.shape[2], "its causal mask is aligned to the first key")
    return [b("flash_attn", q, k, v, None, mask, causal=causal, scale=scale)]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
@lowers(aten._scaled_dot_product_flash_attention.default)
def flash_attention(
    b: Builder, out: object, q: Value, k: Value, v: Value, *args: Any, **kwargs: Any
) -> Any:
    return _attend(b, (q, k, v), kwargs.get("attn_mask"), *args, scale=kwargs.get("scale"))


@lowers(aten._scaled_dot_product_efficient_attention.default)
@lowers(aten._scaled_dot_product_cudnn_attention.default)
def biased_attention(
    b: Builder, out: object, q: Value, k: Value, v: Value, mask: Value, *args: Any, **kwargs: Any
) -> Any:
    return _attend(b, (q, k, v), mask, *args[1:], **kwargs)
