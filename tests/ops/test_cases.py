"""The regression cases in tests/cases, on every provider and instruction set that has their key."""

import json
from pathlib import Path

import numpy as np
import pytest

from host import DTYPES, Host

CASES = sorted(path.parent for path in (Path(__file__).parents[1] / "cases").glob("*/case.json"))
NAMES = {dtype: name for name, dtype in DTYPES.items()}


@pytest.fixture(scope="module", params=["avx512", "avx2", "baseline"])
def host(request, isolated_environment):
    host = Host(provider_options=[f"cpu.isa={request.param}"])
    cpu = next(p for p in host.query("providers") if p["name"] == "cpu")
    if cpu["status"] == "skipped":
        pytest.skip(cpu["reason"])
    assert cpu["variant"] == request.param
    return host


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(host, folder):
    case = json.loads((folder / "case.json").read_text())
    inputs = [np.load(path) for path in sorted(folder.glob("in*.npy"))]
    expected = np.load(folder / "expected.npy")
    dtypes = [NAMES[array.dtype] for array in inputs]
    kernels = host.query("kernels", case["op"])
    providers = {k["provider"] for k in kernels if k["dtypes"][: len(dtypes)] == dtypes}
    assert {"reference", "cpu"} <= providers

    for provider in sorted(providers):
        result = host.run(case["op"], *inputs, provider=provider, **case["attrs"])
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(
            result.astype(np.float64),
            expected.astype(np.float64),
            rtol=case["rtol"],
            atol=case["atol"],
            err_msg=f"{provider}: {case['about']}",
        )
