"""A job of two ranks on this machine, which fill one empty cache together."""

import socket
from pathlib import Path

import keyway


def test_two_ranks(python, probe_pack, configure, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    done = python(
        *("-m", "torch.distributed.run", "--nproc-per-node=2"),
        *("--master-addr=127.0.0.1", f"--master-port={port}"),
        *(Path(__file__).with_name("two_ranks.py"), probe_pack),
        GLOO_SOCKET_IFNAME="lo",
        KEYWAY_CACHE_DIR=str(tmp_path),
        OMP_NUM_THREADS="2",
    )
    assert all(f"rank {rank} is done" in done.stdout for rank in (0, 1))
    configure(cache_dir=tmp_path)
    verified = {
        row["op"]
        for row in keyway.kernels()
        if row["state"] == "verified" and row["provider"] == "cpu"
    }
    assert verified >= {"argmax", "softmax_cross_entropy", "softmax_cross_entropy_backward"}
