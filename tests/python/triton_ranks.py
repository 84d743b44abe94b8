"""Triton's helpers on two ranks: on a GPU, or else in Triton's interpreter."""

import threading
import time

import pytest
import torch

import weft
import weft.torch
from tests.python.triton_kernels import meet, post
from weft.triton import pointers, table

DEVICE = weft.torch.use_local_device()
RANK = weft.placement().rank
PEER = 1 - RANK

IN_C = """
#include <weft/device/barrier.h>
#include <weft/device/channel.h>
WEFT_KERNEL(answer, weft_channel, peer) { if (weft_wait(weft_block(), &peer)) weft_signal(weft_block(), &peer); }
WEFT_KERNEL(meet, weft_barrier, barrier) { weft_barrier_sync(weft_block(), &barrier, 1); }
"""


@pytest.fixture(scope="module")
def world():
    with weft.Comm() as comm:
        yield comm


class Rig:
    def __init__(self, world, **options):
        self.world, self.comm = world, world.split(0, **options)
        self.window = weft.Window(self.comm, 128 + self.comm.barrier_bytes(2))
        self.channels = self.window.channels([PEER, PEER])
        self.barrier = self.window.barrier(2, offset=128)
        self.result = torch.zeros(1, dtype=torch.int64, device=DEVICE)

    def post(self, value):
        post[(1,)](table(self.channels), pointers(self.window, 8), PEER, value, self.result.fill_(-1))
        return self.result.item()

    def meet(self, slot=1):
        meet[(1,)](table(self.barrier), slot, self.result.fill_(-1))
        return self.result.item()

    def fails_with(self, error, words):
        self.world.bootstrap.barrier()
        with pytest.raises(error, match=words):
            self.comm.bootstrap.receive(PEER, 1)  # until the news has come
        self.world.bootstrap.barrier()


@pytest.mark.parametrize("atomics", ["1", "0"])
def test_signals_and_barriers_order_stores(world, monkeypatch, atomics):
    monkeypatch.setenv("WEFT_ATOMICS", atomics)
    rig = Rig(world)
    assert rig.channels[1]["atomics"] == int(atomics)
    for step in range(2, 5):
        assert rig.post(10 * step + RANK) == 10 * step + PEER
        assert rig.meet()
    rig.comm.synchronize()
    world.bootstrap.barrier()


def test_the_counts_are_those_of_c(world):
    rig = Rig(world)
    module = weft.Module.from_source(rig.comm, IN_C)
    answer, meet_in_c = module.kernel("answer"), module.kernel("meet")
    for in_c in (0, 1, 0):
        if RANK == in_c:
            answer.launch(rig.channels[1])
            meet_in_c.launch(rig.barrier)
        else:
            assert rig.post(7) != -1 and rig.meet()
    rig.comm.synchronize()
    world.bootstrap.barrier()


@pytest.mark.parametrize(
    ("call", "words"), [("post", r"to signal \(0 of 1"), ("meet", r"to come to a barrier \(0 of 1")]
)
def test_the_deadline_names_the_absent_rank_on_both(world, call, words):
    rig = Rig(world, timeout_ms=2500)
    if RANK == 0:
        assert (rig.post(2) == -1) if call == "post" else not rig.meet()
    rig.fails_with(weft.TimeoutError, f"rank 0 waited 2500 ms for rank 1 {words}")
    if RANK == 1:
        assert rig.post(2) == -1  # though rank 0 did signal, before it failed
        assert not rig.meet()


def test_a_slow_wait_is_published_and_ends_at_an_abort(world):
    rig = Rig(world, timeout_ms=0)

    def abort_once_slow():
        while rig.comm.slow_waits() != [(1, "barrier", 1, 0)]:
            time.sleep(0.01)
        rig.comm.abort()

    if RANK == 0:
        threading.Thread(target=abort_once_slow, daemon=True).start()
        assert not rig.meet()
    rig.fails_with(weft.AbortedError, "rank 0 aborted")


def test_a_rank_that_has_left_is_not_waited_for(world):
    rig = Rig(world, timeout_ms=0)
    if RANK == 0:
        assert not rig.meet()
        with pytest.raises(weft.PeerLostError, match="rank 1 has left the job"):
            rig.comm.check()
    else:
        rig.comm.close()
        del rig
    world.bootstrap.barrier()


def test_a_slot_out_of_range_fails_the_comm(world):
    rig = Rig(world)
    if RANK == 1:
        assert not rig.meet(2)
    rig.fails_with(weft.InvalidError, "from offset 2 of a window or barrier whose size is 2")


def test_bad_tables(world):
    window = weft.Window(world, 64, memory="host")
    with pytest.raises(weft.UnsupportedError, match="memory channels"):
        table(window.channels([PEER], transport="tcp"))
    with pytest.raises(weft.DTypeError, match="one barrier, or"):
        table([window.view()])
    with pytest.raises(weft.InvalidError, match="offset 65"):
        pointers(window, 65)
    world.bootstrap.barrier()
