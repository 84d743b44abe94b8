"""Joining a job, and what a comm tells."""

import ctypes
import sys
import threading

import numpy
import pytest

import weft
from tests.python.ranks import free_port, in_threads, on_ranks, run, small_coll, tool, weft_run

SUM_OF_RANKS = """
import numpy, sys, weft
comm = weft.Comm({source})
x = numpy.array([comm.rank + 1])
weft.Coll(comm).allreduce(x)
sys.stdout.write(f"{{comm.rank}} of {{comm.ranks}}: {{x[0]}}\\n")
"""


def mpirun(ranks, script):
    flags = "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"
    local = "--mca", "oob_tcp_if_include", "lo", "--mca", "plm", "isolated"
    return run(tool("mpirun"), *flags, *local, "-n", ranks, sys.executable, "-c", script, TMPDIR="/tmp")


def lines(output):
    return sorted(line for line in output.splitlines() if " of " in line)


def test_the_environment_of_weft_run():
    assert lines(weft_run(3, "-c", SUM_OF_RANKS.format(source=""))) == [f"{rank} of 3: 6" for rank in range(3)]


def test_the_environment_of_mpirun():
    assert lines(mpirun(2, SUM_OF_RANKS.format(source=""))) == ["0 of 2: 3", "1 of 2: 3"]


THROUGH_THE_STORE = """
import os, sys, time, weft
del os.environ["LOCAL_WORLD_SIZE"]  # as if the ranks were on several machines
rank, attempt = int(os.environ["RANK"]), os.environ["TORCHELASTIC_RESTART_COUNT"]
for address in [None, None, "192.0.2.1:29400", "192.0.2.1:29400"]:
    time.sleep(0 if rank else 0.1)  # so that the other reads what the last rendezvous has left
    with weft.Comm(address, target="cpu") as comm:
        assert comm.bootstrap.allgather(attempt.encode()) == [attempt.encode()] * 2
    if attempt == "0":
        sys.exit(1)
with weft.Comm(secret="the user's", target="cpu") as comm:
    sys.stdout.write(f"{rank} of {comm.ranks} in attempt {attempt}\\n")
"""


def test_across_machines_torchruns_store_carries_the_secret_also_after_a_restart():
    pytest.importorskip("torch")
    network = 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip addr add 192.0.2.1/32 dev lo && exec "$@"'
    namespace = tool("unshare"), "--map-root-user", "--net", "sh", "-c", network, "sh"
    place = "--master-addr=192.0.2.1", "--nproc-per-node=2", "--max-restarts=1", "--no-python"
    output = run(
        *namespace, sys.executable, "-m", "torch.distributed.run", *place, sys.executable, "-c", THROUGH_THE_STORE
    )
    assert [line for line in lines(output) if "in attempt" in line] == ["0 of 2 in attempt 1", "1 of 2 in attempt 1"]


def test_an_mpi4py_communicator_gives_its_own_ranks():
    pytest.importorskip("mpi4py")
    script = SUM_OF_RANKS.format(source="MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank // 2)")
    assert lines(mpirun(3, f"from mpi4py import MPI\n{script}")) == ["0 of 1: 1", "0 of 2: 3", "1 of 2: 3"]


LATE_FOR_THE_GROUP = """
import os, time, weft
from mpi4py import MPI
os.environ["WEFT_STALL_MS"] = "5"
weft.device_count()
MPI.COMM_WORLD.Barrier()
time.sleep(MPI.COMM_WORLD.rank)
weft.Comm(MPI.COMM_WORLD)
"""


def test_a_rank_that_waits_for_its_group_says_so_once_at_the_default_level():
    pytest.importorskip("mpi4py")
    assert mpirun(2, LATE_FOR_THE_GROUP).count("rank 0 has waited 0.005 s for the rest of its group") == 1


def test_an_address_with_an_interface():
    address = f"lo:127.0.0.1:{free_port()}"

    def rank_main(rank):
        with weft.Comm(address, rank=rank, ranks=2, secret="shared") as comm:
            return comm.bootstrap.allgather(bytes([comm.rank + 7]))

    assert in_threads(2, rank_main) == [[b"\x07", b"\x08"]] * 2


def test_with_no_launcher_a_process_is_alone():
    assert weft.placement() == (0, 1, 0)
    with weft.Comm(device=1) as comm:
        assert (comm.rank, comm.ranks, comm.device, comm.target, comm.architecture) == (0, 1, 1, "cpu", "cpu")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"source": b"short"}, weft.InvalidError, "128 bytes, not 5"),
        ({"source": bytes(128)}, weft.InvalidError, "not one that weft_id_create made"),
        ({"source": 3.5}, weft.DTypeError, "cannot make a comm from 3.5"),
        ({"source": "127.0.0.1:1\0"}, weft.InvalidError, "zero byte"),
        ({"rank": 1}, weft.InvalidError, "both rank and"),
        ({"rank": 2, "ranks": 2}, weft.InvalidError, "no rank 2 of 2"),
        ({"rank": 1 << 32, "ranks": 1}, weft.InvalidError, "out of range for rank"),
        ({"timeout_ms": -1}, weft.InvalidError, "0 for no deadline"),
        ({"device": 1000}, weft.InvalidError, "no device 1000"),
        ({"target": "tpu"}, weft.InvalidError, "no target 'tpu'"),
        ({"target": "hip"}, weft.UnsupportedError, "built without the hip target"),
    ],
)
def test_bad_ways_to_join(arguments, error, words):
    with pytest.raises(error, match=words):
        weft.Comm(**arguments)


def test_a_rank_that_does_not_come_is_named():
    with pytest.raises(weft.TimeoutError, match="rank 1 of 2 did not join"):
        weft.Comm(f"127.0.0.1:{free_port()}", rank=0, ranks=2, timeout_ms=100)


def test_topology_and_domains():
    for topology, domains in on_ranks(3, lambda comm: (comm.topology, [*map(comm.domain, range(3))]), hosts="aba"):
        assert (topology.domains, domains) == (2, [0, 1, 0])


@pytest.mark.parametrize("no_multicast", [False, True])
def test_the_switch_can_be_left_alone(no_multicast):
    assert on_ranks(3, lambda comm: comm.topology.multicast, no_multicast=no_multicast) == [not no_multicast] * 3


def test_the_bootstrap_carries_host_data():
    def body(comm):
        comm.bootstrap.barrier()
        comm.bootstrap.send(1 - comm.rank, b"from %d" % comm.rank, tag=5)
        return comm.bootstrap.receive(1 - comm.rank, 6, tag=5), comm.bootstrap.broadcast(b"%d" % comm.rank, root=1)

    assert on_ranks(2, body) == [(b"from 1", b"1"), (b"from 0", b"1")]


def test_split_and_shrink():
    def body(comm):
        child = comm.split(None if comm.rank == 1 else 0, key=-comm.rank)
        rest = comm.shrink([0]) if comm.rank else None
        comm.bootstrap.barrier()
        return child and (child.rank, child.ranks), rest and (rest.rank, rest.ranks)

    assert on_ranks(3, body) == [((1, 2), None), (None, (0, 2)), ((0, 2), (1, 2))]


@pytest.mark.parametrize(
    ("call", "right", "wrong", "words"),
    [
        (lambda comm, color: comm.split(color), 0, -2, "the color is -2"),
        (lambda comm, color: comm.split(color), 0, -(1 << 40), "out of range for a color"),
        (lambda comm, key: comm.split(0, key), 0, 0.5, "a key must be an integer"),
        (lambda comm, ms: comm.split(0, timeout_ms=ms), None, -1, "timeout_ms is -1"),
        (lambda comm, ranks: comm.shrink(ranks), [], ["one"], "a rank must be an integer"),
        (lambda comm, size: weft.Window(comm, size), 8, -1, "out of range for a window's size"),
        (lambda comm, size: weft.Window(comm, size, memory="network"), 8, -1, "out of range for a window's size"),
        (lambda comm, kind: weft.Window(comm, 8, memory=kind), "host", "disk", "no kind of memory"),
        (weft.Window.register, numpy.ones(4), [1.0], "is a list"),
        (lambda comm, dtype: comm.symmetric(4, dtype), "f4", "f16", "weft's name"),
    ],
)
def test_a_refusal_in_set_up_reaches_every_rank(call, right, wrong, words):
    def body(comm):
        with pytest.raises(weft.InvalidError, match=words if comm.rank else f"rank 1: .*{words}"):
            call(comm, wrong if comm.rank else right)
        comm.bootstrap.barrier()
        call(comm, right)
        comm.bootstrap.barrier()

    on_ranks(2, body, hosts="ab", timeout_ms=20000)


@pytest.mark.parametrize(
    ("others", "transport", "words"),
    [([], "pigeon", "no transport"), (["one"], "auto", "must be an integer"), ([9], "auto", "no rank 9")],
)
def test_a_refused_channel_reaches_its_peer(others, transport, words):
    def body(comm):
        window = weft.Window(comm, 8)
        with pytest.raises(weft.InvalidError, match=words if comm.rank else "rank 1 had its end of a channel refused"):
            window.channels([0, *others], transport=transport) if comm.rank else window.channels([1])
        window.channels([1 - comm.rank])
        comm.bootstrap.barrier()

    on_ranks(2, body, timeout_ms=20000)


def test_closing_a_failed_child_gives_the_parents_number_too():
    def body(comm):
        child = comm.split(0, -comm.rank)
        coll, library = small_coll(child), child._held().library
        if comm.rank == 1:
            return comm.bootstrap.barrier(), child.abort(), comm.bootstrap.barrier(), child.close()
        stream = library.output(ctypes.c_void_p, "weft_stream_create")
        coll.barrier(stream=stream)
        comm.bootstrap.barrier()
        library("weft_stream_synchronize", stream)
        library("weft_stream_destroy", stream)
        comm.bootstrap.barrier()
        with pytest.raises(weft.AbortedError, match="parent's rank 1, which is its own rank 0: rank 0 aborted"):
            child.close()

    on_ranks(2, body)


def test_a_slow_wait_is_listed_and_an_abort_reaches_every_rank():
    def body(comm):
        coll = small_coll(comm)
        x = numpy.ones(4, numpy.float32)
        if comm.rank == 0:

            def abort_once_slow():
                while not any(wait.peer == 1 for wait in comm.slow_waits()):
                    pass
                comm.abort()

            watcher = threading.Thread(target=abort_once_slow)
            watcher.start()
            with pytest.raises(weft.AbortedError):
                coll.allreduce(x)
            watcher.join()
            assert numpy.isnan(x).all()
        else:
            with pytest.raises(weft.AbortedError, match="rank 0 aborted"):
                comm.bootstrap.receive(0, 1)

    on_ranks(2, body)


def test_closing_closes_what_was_made_on_the_comm_and_says_goodbye():
    def body(comm):
        coll, window = small_coll(comm), weft.Window(comm, 64)
        if comm.rank == 1:
            with pytest.raises(weft.PeerLostError, match="rank 0"):
                comm.bootstrap.receive(0, 1)
            return
        comm.close()
        for use in (comm.check, coll.barrier, window.span):
            with pytest.raises(weft.InvalidError, match="is closed"):
                use()

    on_ranks(2, body)


def test_an_exception_that_ends_the_with_says_goodbye_at_once():
    both_done = threading.Barrier(2, timeout=60)

    def body(comm):
        if comm.rank == 1:
            with pytest.raises(weft.PeerLostError, match="rank 0"):
                comm.bootstrap.receive(0, 1)
            return both_done.wait()
        with pytest.raises(weft.InvalidError) as kept, comm:
            comm.shrink([9])
        both_done.wait()
        return kept

    on_ranks(2, body, timeout_ms=20000)


def test_a_window_on_a_symmetric_array_does_not_keep_a_closed_comm():
    def body(comm):
        x = comm.symmetric(64, "f4")
        view = weft.Window.register(comm, x).view()
        if comm.rank == 1:
            with pytest.raises(weft.PeerLostError, match="rank 0"):
                comm.bootstrap.receive(0, 1)
        comm.close()
        del x, view

    on_ranks(2, body, timeout_ms=20000)


def test_threads_may_trim_at_once():
    with weft.Comm(target="cpu") as comm:
        for _ in range(20):
            windows = [weft.Window(comm, 64) for _ in range(8)]
            windows.clear()
            in_threads(2, lambda _: comm.trim())
        assert comm.symmetric(4, "f4").tolist() == [0] * 4
