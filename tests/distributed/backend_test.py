"""The torch.distributed backend, in both of its forms: under this Python's PyTorch, and under the newest."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import weft
from tests.python.ranks import newest_torch, on_ranks, pytest_on_each_rank, run, torchrun

RANKS = 3  # the model has three heads of keys and values


def on_each_rank(python, names, capsys, **environment):
    paths = " ".join(f"tests/distributed/{name}_ranks.py" for name in names)
    launcher = functools.partial(torchrun, python=python)
    pytest_on_each_rank(launcher, RANKS, paths, capsys, WEFT_SCRATCH_BYTES=str(8 << 20), **environment)


def test_this_pytorch(capsys):
    on_each_rank(sys.executable, ["calls", "groups", "training", "programs"], capsys)


def test_the_newest_pytorch(capsys):
    on_each_rank(newest_torch(), ["calls", "groups", "training", "generation", "programs"], capsys)


def test_the_newest_pytorch_finds_it_by_its_entry_point_and_can_debug_it(tmp_path):
    declared = pytest.importorskip("tomllib").loads(Path("pyproject.toml").read_text())["project"]["entry-points"]
    (tmp_path / "weft-0.dist-info").mkdir()
    (tmp_path / "weft-0.dist-info/METADATA").write_text("Name: weft\nVersion: 0\n")
    entry = declared["torch.distributed.backends"]["weft"]
    (tmp_path / "weft-0.dist-info/entry_points.txt").write_text(f"[torch.distributed.backends]\nweft = {entry}\n")
    script = """if True:
        import torch.distributed as dist
        for _ in range(2):
            dist.init_process_group("weft", store=dist.HashStore(), rank=0, world_size=1)
            dist.barrier()
            print("by", dist.get_backend())
            dist.destroy_process_group()"""
    path = f"{tmp_path}:{os.environ['PYTHONPATH']}"
    printed = run(newest_torch(), "-c", script, PYTHONPATH=path, TORCH_DISTRIBUTED_DEBUG="DETAIL")
    assert printed.count("by weft") == 2


def test_the_watchdog_ends_a_process_whose_failure_no_call_raises():
    """Rank 0's watchdog is stopped. The process waits with the GIL, as some launches do."""
    pytest.importorskip("torch")
    script = """if True:
        import ctypes, threading, weft
        from tests.python.ranks import in_threads
        from weft.distributed._communicator import start_watchdog
        meeting = weft.create_id(target="cpu")
        comms = in_threads(3, lambda rank: weft.Comm(meeting, rank=rank, ranks=3, target="cpu"))
        start_watchdog(comms[0])()
        for thread in threading.enumerate():
            if thread.name == "weft watchdog":
                thread.join()
        start_watchdog(comms[1])
        library = comms[2]._held().library
        library.attempt("weft_library_fail", comms[2]._held().pointer, library.report(weft.MismatchError("100% wrong")))
        threading.Event().wait(1)
        ctypes.PyDLL(None).sleep(120)"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300, check=False)
    assert ended.returncode == 1
    assert "rank 1 ends its process" in ended.stderr and "100% wrong" in ended.stderr


@pytest.mark.parametrize("call", ["rows", "even", "batch"])
def test_ranks_of_different_domains_connect_when_they_must(call, monkeypatch):
    torch = pytest.importorskip("torch")
    from weft.distributed import _operations as operations

    def body(comm):
        with weft.Coll(comm, scratch_bytes=4 << 20) as coll:
            x, y = torch.arange(6) + 10 * comm.rank, torch.zeros(6, dtype=torch.int64)
            was_connected = coll.connected(3)
            if call == "batch":
                operations.sendrecv(coll, *(list(zip(each.split(1), range(6))) for each in (x, y)))
            else:
                operations.alltoall(coll, y, x, *[[1] * 6 if call == "rows" else []] * 2)
            assert y.tolist() == [10 * peer + comm.rank for peer in range(6)]
            return was_connected

    monkeypatch.setenv("WEFT_NETWORK", "tcp")
    assert not all(on_ranks(6, body, hosts="aabbcc"))


def test_a_rank_that_dies_is_named(tmp_path):
    (tmp_path / "job.py").write_text("""if True:
        import os, torch.distributed as dist, weft
        from tests.distributed.fixtures import RANK
        dist.barrier()
        if RANK == 1:
            dist.distributed_c10d._get_default_store().wait(["ready"])
            os._exit(0)
        dist.distributed_c10d._get_default_store().set("ready", "yes")
        try:
            dist.barrier()
        except weft.PeerLostError as error:
            print("lost", error.ranks)
        dist.destroy_process_group()""")
    assert "lost (1,)" in torchrun(2, tmp_path / "job.py")


@pytest.mark.gpu
@pytest.mark.skipif(weft.target() == "cpu", reason="needs a GPU")
def test_nothing_runs_on_a_failed_calls_output(tmp_path):
    (tmp_path / "job.py").write_text("""if True:
        import torch, torch.distributed as dist
        from tests.distributed.fixtures import RANK, data
        dist.barrier()
        x = data(RANK, 12 + RANK)
        torch.cuda._sleep(500_000_000)
        dist.all_reduce(x)
        print("went on with", x.sum().item())""")
    with pytest.raises(AssertionError, match=r"because its comm has failed.*allreduce\(13 x f32") as failure:
        torchrun(2, tmp_path / "job.py")
    assert "went on with" not in str(failure.value)
