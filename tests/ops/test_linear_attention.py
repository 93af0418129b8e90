"""The recurrences with a matrix for each head, against NumPy loops."""

import numpy as np
import pytest
from sequences import NARROW, check, check_snapshots, drawer, softplus, wide

from host import KeywayError


def outer(a, b):
    return a[..., :, None] * b[..., None, :]


def times(matrix, vector):
    return (matrix * vector[..., None, :]).sum(-1)


def wkv6(s, k, v, r, w, u):
    y = times((u[..., None] * outer(k, v) + s).swapaxes(-1, -2), r)
    return y, w[..., None] * s + outer(k, v)


def gla(s, q, k, v, g):
    s = g[..., None] * s + outer(k, v)
    return 0.5 * times(s.swapaxes(-1, -2), q), s


def wkv7(s, r, w, k, v, a, b):
    s = s * w[..., None, :] + outer(v, k) + outer(times(s, a), b)
    return times(s, r), s


def delta_rule(s, q, k, v, g, beta):
    q, k = (np.tile(x, (1, v.shape[1] // x.shape[1], 1)) for x in (q, k))
    s = s * np.exp(g)[..., None, :]
    s = s + outer(beta[..., None] * (v - times(s, k)), k)
    return times(s, q) / np.sqrt(v.shape[-1]), s


def scan(step, state, tokens, constants=()):
    """Gives y, and the states from the first to the last."""
    tokens, states = wide(*tokens), wide(state)
    y = np.zeros((*tokens[0].shape[:2], *state.shape[1:3]))
    for t in range(y.shape[1]):
        y[:, t], state = step(states[-1], *(x[:, t] for x in tokens), *wide(*constants))
        states.append(state)
    return y, states


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(("tokens", "size"), [(0, 5), (1, 64), (7, 70)])
@pytest.mark.parametrize(
    ("op", "step", "count", "attrs"),
    [
        ("rwkv_wkv6", wkv6, 4, {}),
        ("gated_linear_attn", gla, 4, {"scale": 0.5}),
        ("rwkv_wkv7", wkv7, 6, {}),
    ],
)
def test_scan(run, provider, op, step, count, attrs, tokens, size, dtype):
    draw = drawer(dtype)
    inputs, state = draw(count, 2, tokens, 3, size, low=-0.4, high=0.4), draw(2, 3, size, size)
    constants = [draw(3, size)] if op == "rwkv_wkv6" else []
    want, states = scan(step, state, inputs, constants)
    y, last = run(op, *inputs, *constants, state, provider=provider, **attrs)
    check(y, want, dtype)
    check(last, states[-1], dtype)


def delta_operands(dtype, tokens, size, gates=1, seed=0):
    draw = drawer(dtype, seed)
    q, k = draw(2, 2, tokens, 2, size, low=-0.2, high=0.2)
    v, g = draw(2, tokens, 4, size), draw(2, tokens, 4, gates, high=0)
    return [q, k, v, g, draw(2, tokens, 4, low=0)], draw(2, 4, size, size)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(("tokens", "size", "gates"), [(2, 70, 1), (6, 9, 9)])
def test_gated_delta_net(run, provider, dtype, tokens, size, gates):
    inputs, state = delta_operands(dtype, tokens, size, gates)
    want, states = scan(delta_rule, state, inputs)
    check_snapshots(run, "gated_delta_net", [*inputs, state], want, states, provider)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("absent", ["", "bias", "scale"])
def test_gated_delta_net_with_rows_and_gates(run, provider, dtype, absent):
    inputs, _ = delta_operands(dtype, 4, 9)
    draw = drawer(dtype, seed=1)
    table, rows, bias, scale = draw(5, 4, 9, 9), np.array([4, 1]), draw(4), draw(4, high=0)
    q, k, v, g, beta, wide_bias, wide_scale = wide(*inputs, bias, scale)
    if absent == "bias":
        bias, wide_bias = None, np.zeros(4)
    if absent == "scale":
        scale, wide_scale = None, -np.ones(4)
    g = wide_scale[:, None] * softplus(g + wide_bias[:, None])
    want, states = scan(delta_rule, table[rows], [q, k, v, g, 1 / (1 + np.exp(-beta))])
    y, snapshots = run("gated_delta_net", *inputs, table, rows, bias, scale, provider=provider)
    check(y, want, dtype)
    check(snapshots, states[-1][None], dtype)


def test_gated_delta_net_row_out_of_range(run, provider):
    inputs, state = delta_operands(np.float32, 1, 4)
    with pytest.raises(KeywayError, match=r"rows\[0\] is 2"):
        run("gated_delta_net", *inputs, state, np.array([2, 0]), provider=provider)


@pytest.mark.parametrize(("tokens", "counts"), [(6, [3, 1]), (2, [0, 1])])
def test_replay_resumes_from_any_snapshot(run, provider, tokens, counts):
    size, attrs = 70, {"provider": provider, "snapshots": 4}
    first, state = delta_operands(np.float32, tokens, size)
    want, states = scan(delta_rule, state, first)
    banks = np.full((2, 2, 3, 4 * (2 * size + 1)), np.nan, np.float32)
    control = np.zeros((2, 2), np.int32)
    y, base, records = run("gated_delta_net_replay", *first, state, banks, control, **attrs)
    kept = states[-min(tokens, 4) :]
    check(y, want, np.float32)
    check(base, kept[0], np.float32)
    last = records[:, len(kept) - 2]
    np.testing.assert_array_equal(last[:, 4 * size : 6 * size], first[1][:, -1].reshape(2, -1))
    check(last[:, 8 * size :], np.exp(*wide(first[3][:, -1, :, 0])), np.float32)

    banks[0, 1], banks[1, 0] = records
    control = np.array([counts, [1, 0]], np.int32).T
    second, _ = delta_operands(np.float32, 3, size, seed=1)
    want, _ = scan(delta_rule, np.stack([kept[n][b] for b, n in enumerate(counts)]), second)
    y, *_ = run("gated_delta_net_replay", *second, base, banks, control, **attrs)
    check(y, want, np.float32)


@pytest.mark.parametrize("bad", [(2, 0), (-1, 0), (0, 2)])
def test_replay_control_out_of_range(run, provider, bad):
    inputs, state = delta_operands(np.float32, 1, 4)
    inputs += [state, np.zeros((2, 2, 1, 36), np.float32), np.array([(0, 0), bad])]
    with pytest.raises(KeywayError, match=r"control\[1\]"):
        run("gated_delta_net_replay", *inputs, provider=provider, snapshots=2)
