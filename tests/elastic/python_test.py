"""Losses, growth and suspension, from Python."""

import contextlib
import pickle
import queue
import subprocess
import sys
import threading

import numpy
import pytest

import weft
from tests.python.ranks import free_port, in_threads, on_ranks, small_coll

DOOMED = """
import sys, weft
comm = weft.Comm(sys.argv[1], rank=1, ranks=3, target="cpu")
coll = weft.Coll(comm, scratch_bytes=2 << 20)
sys.stdin.read()
"""


@contextlib.contextmanager
def doomed_rank(address):
    with subprocess.Popen([sys.executable, "-c", DOOMED, address], stdin=subprocess.PIPE) as process:
        yield process


def sum_of_ranks(coll):
    x = numpy.array([coll.comm.rank + 1])
    coll.allreduce(x)
    return x[0]


def test_the_error_and_the_function_say_who_was_lost_and_shrink_takes_that():
    address, ready = f"127.0.0.1:{free_port()}", threading.Barrier(2, timeout=120)

    def survive(index):
        heard = queue.Queue()
        with weft.Comm(address, rank=2 * index, ranks=3, target="cpu") as comm:
            coll = small_coll(comm)
            comm.on_failure(heard.put)
            assert comm.lost == () and heard.empty()
            if ready.wait():
                doomed.kill()
            with pytest.raises(weft.PeerLostError) as caught:
                sum_of_ranks(coll)
            assert caught.value.ranks == heard.get(timeout=60).ranks == comm.lost == (1,)
            assert pickle.loads(pickle.dumps(caught.value)).ranks == (1,)
            with pytest.raises(weft.PeerLostError) as again:
                comm.shrink([])
            assert again.value.ranks == (1,)
            ready.wait()
            with comm.shrink(caught.value.ranks) as child:
                return sum_of_ranks(small_coll(child))

    with doomed_rank(address) as doomed:
        assert in_threads(2, survive) == [3, 3]


def test_a_function_that_is_set_late_is_called_and_one_on_a_closed_comm_is_not():
    heard = queue.Queue()
    with weft.Comm(target="cpu") as comm:
        with pytest.raises(TypeError, match="takes a function"):
            comm.on_failure(None)
        before = set(threading.enumerate())
        comm.on_failure(heard.put)
        (watcher,) = set(threading.enumerate()) - before
    watcher.join()
    assert heard.empty()
    with weft.Comm(target="cpu") as comm:
        comm.abort()
        comm.on_failure(heard.put)
        assert isinstance(heard.get(timeout=60), weft.AbortedError)


def test_the_timeout_changes():
    done = threading.Barrier(2, timeout=120)

    def body(comm):
        coll = small_coll(comm)
        for wrong in 0, -1, float("nan"), 1e10:
            with pytest.raises(weft.InvalidError, match="the timeout is"):
                comm.set_timeout(wrong)
        comm.set_timeout(None if comm.rank else 0.05)
        with pytest.raises(weft.TimeoutError, match="waited 50 ms"):
            comm.bootstrap.receive(0, 1) if comm.rank else sum_of_ranks(coll)
        done.wait()

    on_ranks(2, body)


def test_a_replacement_takes_the_dead_ranks_place_at_the_same_address():
    address, died = f"127.0.0.1:{free_port()}", threading.Event()

    def survive_or_replace(rank):
        if rank == 1:
            assert died.wait(120)
            with weft.Comm(address, rank=1, ranks=3, target="cpu") as comm:
                return sum_of_ranks(small_coll(comm))
        with weft.Comm(address, rank=rank, ranks=3, target="cpu") as comm:
            with pytest.raises(weft.PeerLostError):
                coll = small_coll(comm)
                doomed.kill()
                sum_of_ranks(coll)
            died.set()
            with comm.grow() as grown:
                return sum_of_ranks(small_coll(grown))

    with doomed_rank(address) as doomed:
        assert in_threads(3, survive_or_replace) == [6] * 3


def test_a_comm_grows_by_an_id():
    rendezvous = weft.create_id(target="cpu")

    def body(rank):
        with contextlib.ExitStack() as stack:
            if rank:
                comm = stack.enter_context(weft.Comm(rendezvous, rank=rank, ranks=3, target="cpu"))
            else:
                alone = stack.enter_context(weft.Comm(target="cpu"))
                with pytest.raises(weft.InvalidError, match="no rank 3 of 3"):
                    alone.grow(rendezvous, rank=3, ranks=3)
                comm = stack.enter_context(alone.grow(rendezvous, ranks=3))
            return sum_of_ranks(small_coll(comm))

    assert in_threads(3, body) == [6] * 3


def test_arrays_and_colls_outlast_a_suspension():
    def body(comm):
        coll, x = small_coll(comm), comm.symmetric(1000, numpy.int32)
        x[:] = comm.rank + 1
        assert comm.memory.suspendable_bytes > 2 << 20 > comm.memory.resident_bytes > 0
        with pytest.raises((TypeError, weft.InvalidError), match="positional argument"):
            comm.suspend(*[1] * comm.rank)
        comm.suspend()
        assert comm.suspended
        with pytest.raises(weft.InvalidError, match="the comm is suspended"):
            coll.allreduce(x)
        comm.resume()
        assert not comm.suspended
        coll.allreduce(x)
        assert (x == 3).all()
        comm.suspend()  # and it is closed so

    on_ranks(2, body)
