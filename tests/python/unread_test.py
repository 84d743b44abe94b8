"""A failure that nobody has read is raised when the comm closes, or else goes to standard error."""

import ctypes
import re
import sys
import threading
import time
import weakref

import numpy
import pytest

import weft
from tests.python.ranks import in_threads, on_ranks, small_coll, weft_run
from weft._native.library import load_library

UNREAD = "has not read its comm's failure"
CAUSE = "called allreduce|a kernel of rank 1 has failed"  # an abort does not wait for a peer's reason


def queue_mismatch(comm):
    """As on a GPU, the calls return before they fail: a barrier holds their streams until both are queued."""
    library, coll, gate = load_library("cpu"), small_coll(comm), small_coll(comm)
    stream, data = library.output(ctypes.c_void_p, "weft_stream_create"), numpy.ones(4 + comm.rank, "i4")
    if comm.rank == 0:
        gate.barrier(stream=stream)
        coll.allreduce(data, stream=stream)
    comm.bootstrap.barrier()
    if comm.rank == 1:
        gate.barrier()
        with pytest.raises((weft.MismatchError, weft.AbortedError)):  # rank 0 may abort before the reason is out
            coll.allreduce(data)
    library("weft_stream_synchronize", stream)
    library("weft_stream_destroy", stream)
    return coll


def on_rank_0(end):
    """Rank 1 has read the failure, and rank 0 has not. `end` gets a function that makes the comm of the latter."""
    rendezvous = weft.create_id(target="cpu")

    def rank_main(rank):
        def failed_comm(keep=None):
            comm = weft.Comm(rendezvous, rank=rank, ranks=2, target="cpu")
            coll = queue_mismatch(comm)
            if keep is not None:
                keep.append(coll)
            return comm

        return end(failed_comm) if rank == 0 else failed_comm().close()

    in_threads(2, rank_main)


@pytest.mark.parametrize("leave", [lambda comm: None, weft.Comm.close, weft.Comm.abort, lambda comm: sys.exit(0)])
def test_closing_raises_it_and_releases_the_comm(leave, capfd):
    def end(failed_comm):
        comm = failed_comm()
        resource = weakref.ref(comm._held())
        with pytest.raises(weft.Error, match=CAUSE) as caught, comm:
            leave(comm)
        assert leave is weft.Comm.abort or caught.type is weft.MismatchError
        assert resource() is None
        comm.close()

    on_rank_0(end)
    assert UNREAD not in capfd.readouterr().err


def test_a_refused_call_does_not_read_it():
    def end(failed_comm):
        with pytest.raises(weft.MismatchError), failed_comm(keep=(colls := [])):
            time.sleep(0.1)  # for the news to have come, as a rule
            with pytest.raises(weft.DTypeError):
                colls[0].allreduce("no array")

    on_rank_0(end)


def test_closing_ends_kernels_that_hold():
    def body(comm):
        library, coll = load_library("cpu"), small_coll(comm)
        stream, data = library.output(ctypes.c_void_p, "weft_stream_create"), numpy.ones(4 + comm.rank, "i4")
        with pytest.raises(weft.Error, match="called allreduce|has failed"), comm:
            coll.allreduce(data, stream=stream)
        library("weft_stream_destroy", stream)

    on_ranks(2, body, hold=True)


def by_with(failed_comm):
    with pytest.raises(KeyError), failed_comm():
        raise KeyError


def by_finally(failed_comm):
    comm = failed_comm()
    with pytest.raises(KeyError):
        try:
            raise KeyError
        finally:
            comm.close()


@pytest.mark.parametrize("end", [by_with, by_finally, lambda failed_comm: failed_comm() and None])
def test_it_is_printed_once_where_it_cannot_be_raised(end, capfd):
    on_rank_0(end)
    (line,) = capfd.readouterr().err.splitlines()
    assert f"rank 0 {UNREAD}" in line and re.search(CAUSE, line)


def test_an_abort_of_its_own_is_no_news(capfd):
    with weft.Comm(target="cpu") as comm:
        comm.abort()
    assert capfd.readouterr().err == ""


def await_failure(comm):
    """Without reading it."""
    while not comm._held().library("weft_library_has_failed", comm._held().pointer):
        time.sleep(0.001)


@pytest.mark.parametrize("aborts_too", [False, True])
def test_a_peers_abort_after_the_last_call_is_no_news(aborts_too, capfd):
    def body(comm):
        coll = small_coll(comm)
        coll.allreduce(numpy.ones(4, "i4"))
        if comm.rank == 1:
            finished.wait()
            comm.abort()
        finished.set()
        await_failure(comm)
        if aborts_too:
            comm.abort()
        comm.close()

    finished = threading.Event()
    on_ranks(2, body)
    assert capfd.readouterr().err == ""


def test_a_peers_death_after_the_last_call_is_printed_and_not_raised():
    script = """
import os, weft
from tests.python.unread_test import await_failure
with weft.Comm() as comm:
    if comm.rank == 1:
        os._exit(0)
    await_failure(comm)
"""
    (line,) = weft_run(2, "-c", script).splitlines()
    assert "rank 0 has lost rank 1" in line


def test_a_forked_child_of_multiprocessing_prints_it():
    script = """
import multiprocessing, weft
from tests.python.unread_test import queue_mismatch
def main(rank):
    global comm
    comm = weft.Comm(rendezvous, rank=rank, ranks=2)
    queue_mismatch(comm)
    finished.wait()
forking = multiprocessing.get_context("fork")
rendezvous, finished = weft.create_id(), forking.Barrier(2)
children = [forking.Process(target=main, args=(rank,)) for rank in (0, 1)]
for child in children:
    child.start()
for child in children:
    child.join()
"""
    (line,) = weft_run(1, "-c", script).splitlines()
    assert f"rank 0 {UNREAD}" in line


def test_a_process_that_exits_prints_it():
    script = """
import weft
from tests.python.unread_test import queue_mismatch
comm = weft.Comm()
queue_mismatch(comm)
"""
    (line,) = weft_run(2, "-c", script).splitlines()
    assert f"rank 0 {UNREAD}" in line
