"""Blocking calls let other threads run, and answer Ctrl-C."""

import concurrent.futures
import ctypes
import os
import signal
import sys
import threading
import time
import traceback

import numpy
import pytest

import weft
from tests.python.ranks import free_port, small_coll
from weft._native import blocking

WAITER = """
#include <weft/device/channel.h>
WEFT_KERNEL(waiter, weft_channel, peer) { weft_wait(weft_block(), &peer); }
"""


def is_blocked():
    """The main thread is in a call that waits, by itself or for a worker."""
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
    names = [frame.f_code.co_name for frame, _ in stack]
    return names[0] == "attempt" and "answering_signals" in names or names[0] == "wait" and "interruptibly" in names


def signal_once_blocked(number):
    """This thread could not run if the call held the GIL."""

    def send():
        while not is_blocked():
            time.sleep(0.001)
        time.sleep(0.05)
        os.kill(os.getpid(), number)

    threading.Thread(target=send).start()


class Rank:
    def __init__(self, rendezvous, rank):
        self.comm = weft.Comm(rendezvous, rank=rank, ranks=2, target="cpu")
        self.coll, window = small_coll(self.comm), weft.Window(self.comm, 64)
        (self.channel,) = window.channels([1 - rank], transport="tcp")
        self.kernel = weft.Module.from_source(self.comm, WAITER).kernel("waiter")

    def queue_allreduce(self):
        """On a stream, where the call returns before the peer has come."""
        self.x, self.stream = numpy.ones(4), self.comm._held().library.output(ctypes.c_void_p, "weft_stream_create")
        self.coll.allreduce(self.x, stream=self.stream)


@pytest.fixture
def pair():
    rendezvous = weft.create_id(target="cpu")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        other = pool.submit(Rank, rendezvous, 1)
        return Rank(rendezvous, 0), other.result()


CALLS = {
    "allreduce": lambda rank: rank.coll.allreduce(numpy.ones(4)),
    "receive": lambda rank: rank.coll.sendrecv(receives=[(numpy.ones(4), 1)]),
    "window": lambda rank: weft.Window(rank.comm, 64),
    "coll": lambda rank: small_coll(rank.comm),
    "bootstrap": lambda rank: rank.comm.bootstrap.barrier(),
    "split": lambda rank: rank.comm.split(0),
    "tune": lambda rank: rank.coll.tune(["allreduce"], [1024]),
    "port": lambda rank: rank.channel.port().wait(),
    "comm.synchronize": lambda rank: rank.comm.synchronize(rank.stream),
    "coll.synchronize": lambda rank: rank.coll.synchronize(),
    "kernel": lambda rank: rank.kernel.launch(rank.channel),
}


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_ends_the_call_and_tells_the_peer(pair, call):
    if "synchronize" in call:
        pair[0].queue_allreduce()
    signal_once_blocked(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        CALLS[call](pair[0])
    assert not any(worker.is_busy for worker in blocking._workers)
    with pytest.raises(weft.AbortedError, match="rank 0 aborted"):
        pair[1].comm.bootstrap.receive(0, 1)


def test_a_handler_that_does_not_raise_leaves_the_call_alone(pair):
    x, y = numpy.ones(4), numpy.ones(4)
    peer = threading.Thread(target=pair[1].coll.allreduce, args=[y])
    before = signal.signal(signal.SIGUSR1, lambda *_: peer.start())
    signal_once_blocked(signal.SIGUSR1)
    pair[0].coll.allreduce(x)
    peer.join()
    signal.signal(signal.SIGUSR1, before)
    assert x.tolist() == y.tolist() == [2] * 4


def test_such_a_handler_runs_during_a_ports_wait_and_may_call_weft(pair):
    before = signal.signal(signal.SIGUSR1, lambda *_: pair[1].channel.port().signal())
    signal_once_blocked(signal.SIGUSR1)
    pair[0].channel.port().wait()
    signal.signal(signal.SIGUSR1, before)
    pair[0].comm.check()


def test_calls_start_no_thread(pair, monkeypatch):
    ports = [rank.channel.port() for rank in pair]
    for rank in pair:
        rank.queue_allreduce()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
        ports[0].put(0, 8, 8), ports[0].signal(), ports[0].flush(), ports[1].wait()
        pair[0].comm.synchronize(pair[0].stream)
        pair[1].coll.synchronize()
        pair[0].comm.trim()
    assert pair[0].x.tolist() == pair[1].x.tolist() == [2] * 4


def test_ctrl_c_while_joining():
    signal_once_blocked(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        weft.Comm(f"127.0.0.1:{free_port()}", rank=0, ranks=2, target="cpu")
