"""Functions with a short path, on millions of operands in and around it, against f64."""

import pytest
import torch

COUNT = 1 << 22
EPSILON, TINY = 2.0**-23, 2.0**-149


def between(low, high):
    return low + (high - low) * torch.rand(COUNT, device="cuda", dtype=torch.float64)


def spread(octaves):
    """Of either sign, and evenly over that many octaves on each side of 1."""
    return (between(-octaves, octaves).exp2() * between(-1, 1).sign()).float()


def check(host, op, inputs, exact, epsilons, floor=0, **attrs):
    y = torch.full_like(inputs[0], 7)
    host.plan(op, *inputs, out=y, **attrs)()
    host.synchronize()
    same = (y == exact.float()) | (y.isnan() & exact.isnan())
    errors = ((y - exact).abs() - TINY) / (EPSILON * exact.abs().clamp(min=floor))
    assert (same | y.isfinite()).all()
    assert torch.where(same, 0, errors).max().item() <= epsilons
    return y


@pytest.mark.parametrize("octaves", [0.001, 0.6, 3, 140])
def test_pow(host, octaves):
    a = spread(octaves)
    b = (between(-60, 60) / a.double().abs().log2()).float()
    for base, exponent in (a.abs(), b), (a, b.round()), (a, b):
        check(host, "pow", (base, exponent), base.double() ** exponent.double(), 4)


def test_pow_of_special_values(host):
    magnitudes = torch.tensor(
        [0, TINY, 0.5, 1, 2, 3, 2**24 + 2, torch.inf, torch.nan], device="cuda"
    )
    values = torch.cat([magnitudes, -magnitudes])
    a, b = torch.cartesian_prod(values, values).T.contiguous()
    exact = a.double() ** b.double()
    y = check(host, "pow", (a, b), exact, 4)
    assert ((y.signbit() == exact.signbit()) | exact.isnan()).all()


@pytest.mark.parametrize("octaves", [1, 12, 140])
def test_rem_is_exact(host, octaves):
    b = spread(octaves)
    for a in spread(octaves), b * spread(22).round(), b * (spread(22).round() + 0.5):
        exact = a.double().remainder(b.double()).float()
        y = check(host, "rem", (a, b), exact, 0)
        assert ((y == exact) & (y.signbit() == b.signbit()) | exact.isnan()).all()


@pytest.mark.parametrize("exp", [-65, -64, -2, -1, 1, 2, 3, 64, 65])
def test_powi_and_its_backward(host, exp):
    x, dy = spread(min(145, 200 / abs(exp))), spread(100)
    check(host, "powi", (x,), x.double() ** exp, 2 * min(abs(exp), 64), exp=exp)
    exact = exp * x.double() ** (exp - 1) * dy
    check(host, "powi_backward", (x, dy), exact, 2 * (2 + min(abs(exp), 64)), exp=exp)


def test_softplus(host):
    for x in spread(8), between(-4, 4).float():
        check(host, "softplus", (x,), torch.nn.functional.softplus(x.double()), 4, 1e-30)


@pytest.mark.parametrize("eps", [-0.125, 0.0, 1.0])
def test_xielu(host, eps):
    x = spread(12).double()
    exact = 0.25 * x + torch.where(x > 0, 0.5 * x * x, x.clamp(max=eps).expm1() - x)
    check(host, "xielu", (x.float(),), exact, 4, 1, alpha_n=1, alpha_p=0.5, beta=0.25, eps=eps)
