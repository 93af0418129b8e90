"""Every bundled recipe, run in f64, gives what its op's reference kernel gives.

A pack with no kernels repeats each recipe as the definition of an op of its own, so that the later
spellings run too.
"""

import re
from pathlib import Path

import numpy as np
import pytest

from host import Host, KeywayError

ROOT = Path(__file__).parents[2]
RANDOM = np.random.default_rng(0)


def bundled_recipes():
    for file in sorted((ROOT / "contracts" / "ops").glob("*.textproto")):
        for op in re.findall(r"^op \{.*?^\}", file.read_text(), re.S | re.M):
            name = re.search(r'name: "(\w+)"', op)[1]
            base = re.search(r'variant_of: "(\w+)"', op)
            for i, recipe in enumerate(re.findall(r"^  recipe \{.*?^  \}", op, re.S | re.M)):
                yield pytest.param(name, i, base[1] if base else name, recipe, id=f"{name}-{i}")


RECIPES = list(bundled_recipes())


def normal(*shape):
    return RANDOM.standard_normal(shape)


def call(*inputs, **attrs):
    return inputs, attrs


def attention(kv_heads=4, queries=3, keys=5, **more):
    mask, sinks = more.pop("mask", None), more.pop("sinks", None)
    k, v = normal(2, kv_heads, keys, 8), normal(2, kv_heads, keys, 6)
    return call(normal(2, 4, queries, 8), k, v, None, mask, None, sinks, **more)


ROWS = [call(normal(2, 3, 7)), call(normal(1)), call(normal(0, 4)), call(normal(3, 0))]
NORMS = [
    *ROWS,
    call(normal(3, 7), normal(7), eps=0.1),
    call(normal(3, 7), None, normal(7)),
    call(normal(7), normal(7), normal(7), eps=0),
]
# Calls on which every spelling is exact.
CALLS = {
    "rms_norm": NORMS,
    "layer_norm": NORMS,
    "linear": [
        call(normal(*batch, k), normal(5, k), bias)
        for batch in [(), (3,), (2, 3), (0, 2)]
        for k in (0, 7)
        for bias in (None, normal(5))
    ],
    "glu": [
        call(normal(3, 8), up, kind=kind, swapped=swapped, alpha=1.3, limit=0.7)
        for kind in "relu gelu_tanh silu swiglu_oai gelu_erf gelu_quick".split()
        for up in (None, normal(3, 8))
        for swapped in (False, True)
    ],
    "rope": [call(normal(2, 3, d), normal(3, d), normal(3, d)) for d in (0, 2, 8)],
    "flash_attn": [
        attention(),
        attention(kv_heads=2, causal=True, scale=-0.4),
        attention(kv_heads=1, mask=normal(4, 1, 5), softcap=1.5),
        attention(queries=7, causal=True),
        attention(window_left=1, window_right=0, sinks=normal(4)),
        attention(window_left=2**63 - 1, window_right=1),
        attention(keys=0),
    ],
    "softmax_cross_entropy": [
        call(normal(*targets.shape, 6), targets, reduction=reduction)
        for targets in (np.array(2), np.array([[5, 0], [1, 1]], np.int32), np.zeros(0, np.int64))
        for reduction in ("mean", "sum", "none")
    ],
}

SPECIAL = np.array(
    [[np.inf, 1], [-np.inf, 1], [np.nan, 1], [-np.inf, -np.inf], [900, -900], [0, 0]]
)
# Those on which an op's definition must be exact too.
CORNERS = {
    "linear": [call(SPECIAL, normal(3, 2))],
    "glu": [],
    "rope": [],
    "flash_attn": [attention(mask=np.array([[0], [-np.inf], [0]]))],
    "softmax_cross_entropy": [
        call(logits, targets, reduction=reduction, ignore_index=ignored)
        for logits, targets, ignored in [
            (normal(3, 6), np.array([1, -100, 5]), -100),
            (normal(2, 6), np.array([2, 2], np.uint32), 2),
            (normal(2, 6), np.array([1, 0], np.int32), 2**32),
            (SPECIAL, np.array([1, 1, 1, 1, 0, 0]), 1),
            (SPECIAL, np.array([0, 0, 1, 1, 1, 0]), -100),
        ]
        for reduction in ("mean", "sum", "none")
    ],
}


@pytest.fixture(scope="module")
def twins(build_pack):
    text = 'provider { name: "twins" version: "1.0" }\n'
    for op, i, base, recipe in (recipe.values for recipe in RECIPES):
        text += f'op {{ name: "twins.{op}_{i}" variant_of: "{base}"\n{recipe}\n}}\n'
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KEYWAY_PLUGIN_PATH", str(build_pack(text).parent))
        return Host(ungated=True)


@pytest.mark.parametrize(("op", "i", "base", "recipe"), RECIPES)
def test_a_recipe_agrees_with_the_reference(twins, op, i, base, recipe):
    corners = CORNERS.get(op, [call(SPECIAL)]) if i == 0 else []
    applied = 0
    for inputs, attrs in [*CALLS.get(op, ROWS), *corners]:
        try:
            result = twins.run(f"twins.{op}_{i}", *inputs, **attrs)
        except KeywayError as error:
            assert "when" in recipe and "no provider has a kernel" in str(error)
            continue
        expected = twins.run(op, *inputs, provider="reference", **attrs)
        np.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-14)
        applied += 1
    assert applied > 0
