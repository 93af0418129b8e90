"""Convolution and pooling of channels-last images against PyTorch in f64."""

import numpy as np
import pytest
import torch
from products import assert_product, draw

# The shapes of x and w, and the attributes.
DIRECT = {
    "padded": ((2, 9, 11, 5), (3, 3, 5, 7), {"padding": [1, 1]}),
    "several strips and chunks": ((1, 15, 17, 70), (3, 3, 70, 130), {"padding": [1, 1]}),
    "stem": ((1, 40, 35, 3), (7, 7, 3, 8), {"stride": [2, 2], "padding": [3, 3]}),
    "uneven": ((1, 17, 19, 4), (2, 3, 2, 6), {"stride": [1, 3], "dilation": [3, 2], "groups": 2}),
    "a run longer than a chunk": ((1, 3, 4, 200), (2, 3, 200, 5), {"padding": [0, 1]}),
    "mostly padding": ((1, 1, 2, 2), (2, 2, 2, 3), {"padding": [4, 3]}),
    "depthwise and wide": (
        (1, 4, 31, 21),
        (3, 3, 1, 21),
        {"stride": [1, 2], "padding": [1, 1], "groups": 21},
    ),
    "depthwise": (
        (2, 11, 12, 37),
        (3, 5, 1, 37),
        {"stride": [2, 1], "padding": [2, 4], "dilation": [1, 2], "groups": 37},
    ),
}
# The shape of x, the number of filters, and the padding.
WINOGRAD = {
    "odd sizes": ((2, 7, 9, 19), 67, [1, 1]),
    "several blocks": ((1, 28, 30, 40), 33, [1, 1]),
    "one output": ((1, 3, 3, 300), 130, [0, 0]),
    "mostly padding": ((1, 1, 2, 2), 3, [3, 2]),
}


def convolve(x, w, bias, residual, **attrs):
    x, w = torch.tensor(x).permute(0, 3, 1, 2), torch.tensor(w).permute(3, 2, 0, 1)
    y = torch.conv2d(x, w, **attrs).permute(0, 2, 3, 1).numpy()
    return y if bias is None else y + bias + residual


def operands(x, w, fused, attrs):
    x, w = draw(x), draw(w)
    if not fused:
        return x, w, None, None
    return x, w, draw(w.shape[3:]), draw(convolve(x, w, None, None, **attrs).shape, seed=1)


@pytest.mark.parametrize(("x", "w", "attrs"), DIRECT.values(), ids=DIRECT)
@pytest.mark.parametrize("fused", [False, True])
def test_conv2d_nhwc(run, provider, fused, x, w, attrs):
    def oracle(*wide):
        return convolve(*wide, **attrs).clip(0 if fused else -np.inf)

    inputs = operands(x, w, fused, attrs)
    got = run("conv2d_nhwc", *inputs, provider=provider, relu=fused, **attrs)
    assert_product(got, oracle, *inputs)


@pytest.mark.parametrize(("x", "filters", "padding"), WINOGRAD.values(), ids=WINOGRAD)
@pytest.mark.parametrize("fused", [False, True])
def test_conv2d_nhwc_winograd(run, provider, fused, x, filters, padding):
    inputs = operands(x, (3, 3, x[3], filters), fused, {"padding": padding})
    got = run("conv2d_nhwc_winograd", *inputs, provider=provider, relu=fused, padding=padding)
    want = convolve(*(a if a is None else a.astype(np.float64) for a in inputs), padding=padding)
    atol = 16 * np.finfo(np.float32).eps * np.abs(want).max()
    np.testing.assert_allclose(got, want.clip(0 if fused else -np.inf), rtol=0, atol=atol)


def test_winograd_keeps_a_nan_to_the_outputs_that_see_it(run):
    x, w = draw((1, 8, 8, 4)), draw((3, 3, 4, 5))
    x[0, 3, 4, 1] = np.nan
    got = run("conv2d_nhwc_winograd", x, w, provider="cpu", relu=True)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(convolve(x, w, None, None)))


@pytest.mark.parametrize("kind", ["max", "avg", "avg of the image alone"])
def test_pool2d_nhwc(run, provider, kind):
    x = draw((2, 9, 10, 37))
    x[1, 4, 4, 20] = np.nan
    window = {"kernel": [3, 2], "stride": [2, 1], "padding": [1, 1]}
    planes = torch.tensor(x).double().permute(0, 3, 1, 2)
    if kind == "max":
        want = torch.nn.functional.max_pool2d(planes, *window.values())
    else:
        want = torch.nn.functional.avg_pool2d(planes, *window.values(), False, kind == "avg")
    got = run("pool2d_nhwc", x, provider=provider, kind=kind[:3], count_pad=kind == "avg", **window)
    np.testing.assert_allclose(got, want.permute(0, 2, 3, 1), rtol=0, atol=3e-7)
