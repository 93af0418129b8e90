"""The command on a simulated device: listing, the gate, timing and offloading."""

import numpy as np
import pytest

SMALL, LARGE = "f32[64]", "f32[300000]"


@pytest.fixture
def explain(keyway):
    """The alternatives for a call by provider, the chosen one first."""
    return lambda *words: {row["provider"]: row for row in keyway.json("explain", *words)}


@pytest.fixture
def tuned(tune):
    tune(f"relu {SMALL}", f"relu {LARGE}")


def simulated(keyway):
    return [row for row in keyway.json("devices") if row["provider"] == "sim"]


def test_devices_are_listed(keyway, monkeypatch):
    monkeypatch.setenv("SIM_MODELS", "AB")
    assert [(row["device"], row["name"]) for row in simulated(keyway)] == [
        ("ext", "Simulator A"),
        ("ext:1", "Simulator B"),
    ]


def test_a_provider_without_its_device_is_skipped(keyway, explain, monkeypatch):
    monkeypatch.setenv("SIM_ABSENT", "1")
    (sim,) = (row for row in keyway.json("providers") if row["name"] == "sim")
    assert sim["status"] == "skipped"
    assert "no simulator is plugged in" in sim["reason"]
    assert not simulated(keyway)
    assert "guest" not in explain("abs", SMALL)
    assert "no ext device" in keyway.error("explain", "abs", SMALL, "device=ext")


def test_sound_kernels_pass(keyway):
    rows = keyway.json("verify", "sim")
    assert len(rows) == 7
    assert {(row["device"], row["state"]) for row in rows} == {("ext", "verified")}


def test_a_guest_is_judged_again_on_another_model_of_device(keyway, monkeypatch):
    def state():
        rows = keyway.json("kernels", "abs")
        return next(row["state"] for row in rows if row["entry_point"] == "abs_first_device")

    keyway("explain", "abs", SMALL, "device=ext", "--require", "guest:abs_first_device")
    assert state() == "verified"
    monkeypatch.setenv("SIM_MODELS", "AB")
    assert state() == "unverified"
    error = keyway.error(
        "explain", "abs", SMALL, "device=ext", "--require", "guest:abs_first_device"
    )
    assert "@device=1" in error


def test_each_fault_is_caught_and_spoils_no_other_verdict(keyway, monkeypatch):
    monkeypatch.setenv("KEYWAY_THREADS", "1")
    expected = {
        "abs_write_after": "wrote past the end of y",
        "abs_write_before": "wrote before the start of y",
        "abs_skips_last": "y",
        "abs_scribbles": "changed an input",
        "abs_workspace_after": "wrote past the end of the workspace",
        "abs_faults": "illegal address",
        "abs_default_stream": "y",
        "look_up_silent": "KW_OUT_OF_RANGE",
    }
    rows = {row["entry_point"]: row for row in keyway.json("verify", "guest", status=1)}
    assert {name for name, row in rows.items() if row["state"] != "verified"} == set(expected)
    for name, cause in expected.items():
        assert rows[name]["state"] == "failed"
        assert cause in rows[name]["reason"]


def test_a_device_that_is_out_of_memory_fails_no_kernel(keyway, monkeypatch):
    monkeypatch.setenv("SIM_FREE_BYTES", "100")
    assert "out of memory" in keyway.error("explain", "neg", SMALL, "device=ext")
    monkeypatch.delenv("SIM_FREE_BYTES")
    keyway("explain", "neg", SMALL, "device=ext")


def test_a_plan_on_a_device_shows_its_copies(explain):
    assert explain("relu", "f32[3,4]:t", "device=ext")["sim"]["copies"] == [
        "copies x to the contiguous layout (48 bytes)"
    ]


def test_bench_times_a_device_without_transfers(keyway, monkeypatch):
    keyway("explain", "neg", "f32[8,8]:t", "device=ext")
    monkeypatch.setenv("SIM_LATENCY_US", "200000")
    (row,) = keyway.json("bench", "neg", "f32[8,8]:t", "--device", "ext")
    assert (row["provider"], row["call"]) == ("sim", "f32[8,8]:t device=ext")
    assert 0 < row["seconds"] < 0.2


@pytest.mark.parametrize("op", ["neg", "contiguize"], ids=["computing", "moving"])
def test_the_report_of_a_device_has_none_of_the_cpus_roofs(keyway, tmp_path, op):
    rows = keyway.json("bench", op, "f32[8,8]", "--device", "ext", "--report", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<circle") == len(rows) > 0
    assert "<polyline" not in page
    assert "Measured peak" not in page


def test_host_tensors_stay_until_timings_say_otherwise(explain):
    rows = explain("relu", LARGE)
    assert rows["cpu"]["chosen"]
    assert "`keyway tune` measures that" in rows["sim"]["reason"]
    assert rows["sim"]["state"] == "unverified"


def test_after_tuning_only_large_calls_are_sent(tuned, keyway, explain, monkeypatch):
    small, large = explain("relu", SMALL), explain("relu", LARGE)
    assert small["cpu"]["chosen"]
    assert "the transfers do not pay" in small["sim"]["reason"]
    assert large["sim"]["copies"] == [
        "sends x to ext (1200000 bytes)",
        "fetches y from ext (1200000 bytes)",
    ]
    for reason in small["sim"]["reason"], large["cpu"]["reason"]:
        assert "us on the device, the rest in transfers" in reason
    assert explain("relu", "f32[90000000]")["sim"]["chosen"]
    # This is nearer to the large call than to the small one, but too far to trust.
    assert explain("relu", "f32[16000]")["cpu"]["chosen"]

    keyway("lock", "--calls", "calls", "-o", "lock")
    assert explain("relu", LARGE, "--lockfile", "lock")["sim"]["chosen"]
    assert explain("relu", SMALL, "--lockfile", "lock")["cpu"]["chosen"]


def test_the_next_alternative_runs_when_the_device_refuses(tuned, keyway, explain, monkeypatch):
    x = np.linspace(-1, 1, 300000, dtype=np.float32)
    np.save("x.npy", x)

    def run():
        done = keyway("run", "relu", "x.npy", "-o", "y.npy")
        np.testing.assert_array_equal(np.load("y.npy"), np.maximum(x, 0))
        return done.stdout + done.stderr

    assert "sim:relu" in run()
    monkeypatch.setenv("SIM_DEAF", "1")
    assert "cpu:relu" in run()
    monkeypatch.setenv("SIM_FREE_BYTES", "1000000")
    rows = explain("relu", LARGE)
    assert rows["cpu"]["chosen"]
    assert "ext: cannot allocate" in rows["sim"]["reason"]
