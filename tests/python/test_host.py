"""Queries, policies, long work and threads."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import keyway
import numpy as np
import pytest
import torch
from keyway import _host


def chosen(call="relu f32[4]"):
    return next(row["provider"] for row in keyway.explain(call) if row["chosen"])


def test_listings_are_those_of_the_command(python):
    assert keyway.providers() == json.loads(python("-m", "keyway", "providers", "--json").stdout)
    assert {row["provider"] for row in keyway.kernels("relu")} >= {"cpu", "reference"}
    with pytest.raises(keyway.Error, match="relu") as caught:
        keyway.kernels("rellu")
    assert caught.value.status == "not_found"


def test_a_policy_nests_and_keeps_to_its_thread():
    with keyway.policy(prefer="reference"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(chosen).result() == "cpu"
        with keyway.policy(deterministic=True):
            assert chosen() == "reference"
        with keyway.policy(prefer=""):
            assert chosen() == "cpu"
        with pytest.raises(keyway.Error, match="absent"), keyway.policy(require="absent"):
            keyway.ops.relu(np.ones(4, np.float32))
        assert chosen() == "reference"
    assert chosen() == "cpu"
    with pytest.raises(ValueError, match="exact, standard, fast"), keyway.policy(precision="high"):
        pass


def test_verify_is_seen_by_this_process(configure, tmp_path):
    def states():
        return {row["state"] for row in keyway.kernels("neg") if row["provider"] == "cpu"}

    configure(cache_dir=tmp_path)
    assert states() == {"unverified"}
    assert {(row["op"], row["state"]) for row in keyway.verify("cpu", ops="neg")} == {
        ("neg", "verified")
    }
    assert states() == {"verified"}
    with pytest.raises(keyway.Error, match="absent"):
        keyway.verify("absent")


def test_a_kernel_that_fails_verification_is_a_row(build_dir):
    rows = keyway.verify(build_dir / "tests" / "evidence" / "elementwise.so", ops="relu")
    assert "failed" in {row["state"] for row in rows}


def test_tune(configure, tmp_path):
    configure(cache_dir=tmp_path)
    (row,) = keyway.tune("matmul f32[8,8] f32[8,8]")
    assert sum((row["wins"] | row["unopposed"]).values()) == 1
    with pytest.raises(keyway.Error, match="matmul"):
        keyway.tune("matmul f32[8,8] f32[9,9]")


def test_the_hosts_warnings_are_logged(configure, tmp_path, caplog):
    configure(plugin_dirs=tmp_path / "absent")
    keyway.providers()
    assert [(record.name, record.levelname) for record in caplog.records] == [("keyway", "WARNING")]
    assert "absent" in caplog.text


def test_threads_may_call_while_the_host_is_replaced(configure):
    def work(length):
        x = np.arange(length, dtype=np.float32)
        return all(np.array_equal(keyway.ops.add(x, x), 2 * x) for _ in range(200))

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(work, range(1, 9))
        configure()
        assert all(results)


def test_importing_is_light_and_a_trace_is_written_at_exit(python, tmp_path):
    script = "import keyway, sys; keyway.ops.arange(stop=2); assert 'torch' not in sys.modules"
    python("-c", script, KEYWAY_TRACE=str(tmp_path / "trace.json"))
    assert '"arange"' in json.dumps(json.loads((tmp_path / "trace.json").read_text()))


def test_loops_run_on_pytorchs_threads_and_follow_their_number(configure, probe_pack):
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        torch.ones(1 << 20).exp()
        existing = set(map(int, os.listdir("/proc/self/task")))
        configure(plugin_dirs=probe_pack)
        with keyway.policy(allow_unverified=True):
            used = set(keyway.ops.probe.threads().tolist())
            assert len(used) == 3
            assert used <= existing
            torch.set_num_threads(1)
            assert set(keyway.ops.probe.threads().tolist()) == {threading.get_native_id()}
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("variables", "launcher", "own", "expected"),
    [
        ({}, 16, 16, 12),
        ({"LOCAL_WORLD_SIZE": "4"}, 16, 16, 4),
        ({"LOCAL_WORLD_SIZE": "4"}, 16, 4, 4),
        ({"LOCAL_WORLD_SIZE": "4"}, 2, 2, 1),
        ({"LOCAL_WORLD_SIZE": "4", "KEYWAY_THREADS": "7"}, 16, 16, 7),
    ],
)
def test_a_rank_keeps_to_its_share_of_the_cores(monkeypatch, variables, launcher, own, expected):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launcher if pid else own))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 12)
    assert _host.thread_count() == expected
