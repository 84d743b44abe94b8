"""Segments, peers, routes and tickets in Python."""

import contextlib
import gc
import signal
import sys
import weakref

import numpy
import pytest

import weft
from tests.python.ranks import on_ranks, run


@contextlib.contextmanager
def connected(**options):
    listener = weft.Listener(target="cpu", **options)
    with listener, weft.Peer(listener.id, target="cpu") as far, listener.accept() as near:
        yield near, far


def segment_of(array):
    return weft.Segment(array, target="cpu")


def test_pages_move_both_ways_and_notify():
    mine, theirs = numpy.arange(64, dtype=numpy.int64).reshape(8, 8), numpy.zeros((4, 8), numpy.int64)
    with connected(transport="tcp") as (near, far), segment_of(theirs) as remote:
        route = near.route(segment_of(mine), remote.descriptor)
        assert (route.transport, route.remote_bytes) == ("tcp", theirs.nbytes)
        assert far.poll() is None
        ticket = route.put([192, 0], numpy.array([1, 7]) * 64, 64, notify=b"there")
        assert far.receive() == b"there"
        assert theirs.tolist() == [mine[7].tolist(), [0] * 8, [0] * 8, mine[1].tolist()]
        ticket.wait()
        assert ticket.poll()
        route.get(0, 0, 64).wait()
        assert mine[0].tolist() == mine[7].tolist()


def test_bad_input_is_refused_and_nothing_is_written():
    theirs = numpy.zeros(64, numpy.uint8)
    with connected() as (near, _), segment_of(numpy.ones(64, numpy.uint8)) as local, segment_of(theirs) as remote:
        route = near.route(local, remote.descriptor)
        for error, words, arguments in [
            (weft.InvalidError, "page 1", ([0, 57], [0, 0], 8)),
            (weft.InvalidError, "negative offset -8", ([0, -8], [0, 0], 8)),
            (weft.InvalidError, "out of range", (0, 0, -1)),
            (weft.DTypeError, "integers", ([0.0], [0], 8)),
            (weft.DTypeError, "integers", ([1 << 64], [0], 8)),
            (weft.SizeError, "2 offsets", ([0, 8], [0], 8)),
        ]:
            with pytest.raises(error, match=words):
                route.put(*arguments)
        with pytest.raises(weft.InvalidError, match="notification"):
            route.put(0, 0, 8, notify=b"")
        for descriptor, words in (remote.descriptor[:-1], "32 bytes"), (remote.descriptor[::-1], "damaged"):
            with pytest.raises(weft.InvalidError, match=words):
                near.route(local, descriptor)
        with pytest.raises(weft.StrideError):
            segment_of(theirs[::2])
        route.put([], [], 8).wait()
        assert not theirs.any()


def test_a_segment_keeps_its_array_until_it_is_closed_and_then_ends_access():
    theirs = numpy.zeros(8, numpy.uint8)
    alive, remote = weakref.ref(theirs), segment_of(theirs)
    del theirs
    with connected() as (near, _):
        route = near.route(segment_of(numpy.ones(8, numpy.uint8)), remote.descriptor)
        gc.collect()
        route.put(0, 0, 8).wait()
        assert alive().all()
        remote.close()
        assert alive() is None
        with pytest.raises(weft.InvalidError, match="destroyed"):
            route.put(0, 0, 8)


def test_a_channel_keeps_its_segment():
    theirs = numpy.zeros(8, numpy.uint8)
    with connected(transport="tcp") as (near, _), segment_of(theirs) as remote:
        channel = near.route(segment_of(numpy.ones(8, numpy.uint8)), remote.descriptor).channel()
        gc.collect()
        channel.port().get(0, 0, 8)
        channel.port().flush()


def test_an_exception_that_is_kept_does_not_put_off_closing():
    with connected() as (near, far), segment_of(numpy.ones(8, numpy.uint8)) as other:
        with segment_of(numpy.zeros(8, numpy.uint8)) as segment, pytest.raises(weft.InvalidError) as refused:
            near.route(segment, bytes(32))
        with pytest.raises(weft.InvalidError, match="destroyed"):
            far.route(other, segment.descriptor)
        route = near.route(other, other.descriptor)
        with pytest.raises(weft.InvalidError) as outside:
            route.put(1, 0, 8)
        with pytest.raises(weft.InvalidError) as empty:
            near.send(b"")
        near.close()
        with pytest.raises(weft.PeerLostError):
            far.poll(30000)
        assert refused.tb and outside.tb and empty.tb


LEAVES_AT_ONCE = """
import sys, numpy, weft
peer = weft.Peer(bytes.fromhex(sys.argv[1]), target="cpu", transport="tcp")
segment = weft.Segment(numpy.ones(int(sys.argv[3]), numpy.uint8), target="cpu")
route = peer.route(segment, bytes.fromhex(sys.argv[2]))
for _ in range(8):
    route.put(0, 0, segment.bytes)
route.put([], [], 1, notify=b"there")
"""


def test_a_program_that_exits_delivers_first():
    theirs = numpy.zeros(64 << 20, numpy.uint8)
    with weft.Listener(target="cpu") as listener, segment_of(theirs) as segment:
        run(sys.executable, "-c", LEAVES_AT_ONCE, listener.id.hex(), segment.descriptor.hex(), theirs.size)
        with listener.accept() as peer:
            assert peer.receive() == b"there"
    assert theirs.all()


def test_a_peer_that_leaves_is_lost_and_its_last_message_is_not():
    with connected() as (near, far):
        far.send(b"goodbye")
        far.close()
        assert near.receive() == b"goodbye"
        for call in near.receive, near.check, lambda: near.send(b"late"):
            with pytest.raises(weft.PeerLostError, match="has left"):
                call()


def test_ctrl_c_ends_a_wait_and_leaves_the_peer_usable():
    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    with connected(transport="tcp") as (near, far), segment_of(numpy.zeros(8, numpy.uint8)) as segment:
        port = near.route(segment, segment.descriptor).channel().port()
        for wait in near.receive, port.wait:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                wait()
        far.route(segment, segment.descriptor).channel().port().signal()
        port.wait()
    signal.signal(signal.SIGALRM, before)


KERNEL = """
#include <weft/device/channel.h>
WEFT_KERNEL(swap, weft_channel, peer) {
  weft_put_signal(weft_block(), &peer, 8, 0, 8);
  weft_wait(weft_block(), &peer);
}
"""


def test_kernels_use_a_route_between_ranks():
    torch = pytest.importorskip("torch")

    def body(comm):
        with weft.Peer.of(comm, 1 - comm.rank) as peer, weft.Segment.alloc(16, target="cpu") as segment:
            words = torch.from_dlpack(segment).view(torch.int64)
            words[0] = 5 + comm.rank
            peer.send(segment.descriptor)
            channel = peer.route(segment, peer.receive()).channel()
            weft.Module.from_source(comm, KERNEL).kernel("swap").launch(channel, threads=32)
            peer.check()
            found = channel.transport, words.tolist()
            comm.bootstrap.barrier()
            return found

    assert on_ranks(2, body) == [("memory", [5, 6]), ("memory", [6, 5])]
