"""What is remembered, for whom, and what happens when the cache or the helper is not there."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

STEADY = ("relu", "f32[64]", "--require", "uneven:rectify_steady")


@pytest.fixture
def states(keyway):
    def of(provider, *op):
        return [row["state"] for row in keyway.json("kernels", *op) if row["provider"] == provider]

    return of


def records(cache):
    return {path: path.stat().st_mtime_ns for path in (cache / "evidence").iterdir()}


def test_first_use_happens_once(use, explain, states, cache):
    use("uneven")
    assert states("uneven", "relu") == ["unverified"] * 2
    first = explain("relu", "f32[4096]")
    assert states("uneven", "relu") == ["verified"] * 2
    written = records(cache)
    assert explain("relu", "f32[4096]") == first
    assert records(cache) == written


def test_a_new_build_uses_none_of_the_old_evidence(pack, tmp_path, monkeypatch, explain, states):
    monkeypatch.setenv("KEYWAY_PLUGIN_PATH", str(tmp_path))

    def install(name):
        os.replace(shutil.copy(pack(name), "staged"), "uneven.so")

    install("uneven")
    assert explain(*STEADY)["rectify_steady"]["state"] == "verified"
    install("uneven_rebuilt")
    assert states("uneven", "relu") == ["unverified"] * 2
    assert explain(*STEADY, status=1)["rectify_steady"]["state"] == "failed"
    install("uneven")
    assert "failed" not in states("uneven", "relu")


def test_other_options_set_evidence_apart(use, keyway, states, monkeypatch):
    use("uneven")
    keyway("verify", "uneven", "--op", "relu")
    assert states("uneven", "relu") == ["verified"] * 2
    monkeypatch.setenv("KEYWAY_PROVIDER_OPTIONS", "uneven.mood=other")
    assert states("uneven", "relu") == ["unverified"] * 2


def test_exported_evidence_serves_a_host_with_no_helper(use, keyway, explain, monkeypatch):
    use("uneven")
    keyway("verify", "uneven", "--export", "shipped")
    monkeypatch.setenv("KEYWAY_CACHE_DIR", "empty")
    monkeypatch.setenv("KEYWAY_HELPER", "never")
    row = explain(*STEADY, status=1)["rectify_steady"]
    assert row["state"] == "unverified"
    assert "--export" in row["reason"]
    monkeypatch.setenv("KEYWAY_EVIDENCE_PATH", "shipped")
    assert explain(*STEADY)["rectify_steady"]["state"] == "verified"


def test_a_helper_that_cannot_start_gives_no_verdict(use, keyway, shell, explain, tmp_path):
    use("uneven")
    keyway("providers")
    (tmp_path / "bin").mkdir()
    alone = shutil.copy(keyway.program, tmp_path / "bin")
    rows = json.loads(shell(alone, "explain", *STEADY, "--json", status=1).stdout)
    row = next(row for row in rows if row["entry_point"] == "rectify_steady")
    assert row["state"] == "unverified"
    assert "keyway-helper" in row["reason"]
    assert explain(*STEADY)["rectify_steady"]["state"] == "verified"


def test_sixteen_processes_share_one_cache(use, keyway, states):
    use("uneven")
    words = [keyway.program, "explain", "neg", "f32[64]", "--require", "uneven:negate_steady"]
    processes = [
        subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(16)
    ]
    assert [(each.communicate()[1], each.returncode) for each in processes] == [(b"", 0)] * 16
    assert "verified" in states("uneven", "neg")
    assert keyway("kernels", "neg").stderr == ""


def start_verifying_cpu(keyway, cache):
    """Returns once some verdicts have been written, with many kernels still to go."""
    process = subprocess.Popen(
        [keyway.program, "verify", "cpu", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    while not any((cache / "evidence").glob("[!.]*")):
        assert process.poll() is None
        time.sleep(0.001)
    return process


def test_a_writer_that_is_killed_leaves_the_cache_whole(keyway, cache, explain):
    process = start_verifying_cpu(keyway, cache)
    process.kill()
    process.communicate()
    assert keyway("kernels").stderr == ""
    assert next(iter(explain("relu", "f32[64]").values()))["state"] == "verified"


def test_ctrl_c_keeps_what_is_finished(keyway, cache, states):
    process = start_verifying_cpu(keyway, cache)
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate()
    assert process.returncode == 1
    assert "interrupted" in errors
    known = states("cpu")
    assert known.count("verified") == len(json.loads(output)) > 0
    assert "unverified" in known
    assert "failed" not in known


def test_a_corrupt_cache_costs_time_only(use, keyway, cache):
    use("uneven")
    keyway("explain", *STEADY)
    for path in records(cache):
        path.write_bytes(path.read_bytes()[:-3] + b"???")
    assert keyway("explain", *STEADY).stderr.count("warning") == 1
    assert keyway("explain", *STEADY).stderr == ""


@pytest.mark.parametrize("broken", ["unwritable", "homeless"])
def test_no_cache_costs_time_only(broken, use, keyway, cache, monkeypatch):
    use("uneven")
    if broken == "unwritable":
        cache.write_text("A file is in the way, even of root.")
    else:
        for name in ("KEYWAY_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
            monkeypatch.delenv(name, raising=False)
    done = keyway("explain", "relu", "f32[4096]", "--require", "uneven")
    assert "runs on uneven:rectify_steady" in done.stdout
    assert done.stderr.count("warning") == 1
