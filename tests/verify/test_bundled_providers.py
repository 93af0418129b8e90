"""Every bundled kernel passes `keyway verify`, on each instruction set that can run here."""

import json

import pytest


def check(keyway, provider):
    done = keyway("verify", provider, "--json", status=None, timeout=1800)
    rows = json.loads(done.stdout)
    findings = [
        f"{row['op']} {' '.join(row['dtypes'])}: {row['reason'] or 'it declined a call'}"
        for row in rows
        if row["state"] != "verified" or row["declined"]
    ]
    assert not findings, "\n".join(findings[:20])
    assert done.returncode == 0, done.stderr
    assert len(rows) == providers(keyway)[provider]["kernels"] > 0


def providers(keyway):
    return {row["name"]: row for row in keyway.json("providers")}


@pytest.mark.parametrize("isa", ["avx512", "avx2", "baseline"])
def test_cpu(isa, keyway, monkeypatch):
    monkeypatch.setenv("KEYWAY_PROVIDER_OPTIONS", f"cpu.isa={isa}")
    cpu = providers(keyway)["cpu"]
    if cpu["status"] == "skipped":
        pytest.skip(cpu["reason"])
    assert cpu["variant"] == isa
    check(keyway, "cpu")


def test_the_other_providers(keyway):
    found = providers(keyway)
    assert found["cpu"]["status"] == "loaded"
    for name, row in found.items():
        assert row["status"] != "rejected", row["reason"]
        if row["status"] == "loaded" and name not in ("cpu", "reference"):
            check(keyway, name)


def test_room_to_spare_on_many_axes_is_not_taken_for_a_hang(keyway):
    case = "f64[2,1,2,2,2,2,2] i64[2,1,2,2,2,2] @fill=large @edge=front @roomy @seed=9396"
    done = keyway("verify", "cpu", "--op", "softmax_cross_entropy", "--case", case)
    assert "1 kernel verified" in done.stdout
