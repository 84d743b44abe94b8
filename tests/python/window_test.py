"""Windows, their arrays' lives, and ports from the host."""

import ctypes
import gc
import os
import time
import weakref

import numpy
import pytest

import weft
from tests.python.ranks import on_ranks, small_coll
from weft._native.resources import Resource
from weft._runtime.segments import Segments


def is_mapped(address):
    with open("/proc/self/maps") as maps:
        spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if "memfd" in line]
    return any(start <= address < end for start, end in spans)


@pytest.fixture
def comm():
    with weft.Comm(target="cpu") as comm:
        yield comm


def test_peers_see_each_others_parts():
    def body(comm):
        mine = comm.symmetric((2, 3), numpy.int32)
        assert mine.shape == (2, 3) and not mine.any()
        mine[1] = comm.rank + 1
        comm.bootstrap.barrier()
        window, offset = weft.Window.find(comm, mine[1])
        theirs = window.array(numpy.int32, rank=1 - comm.rank, offset=offset).tolist()
        comm.bootstrap.barrier()
        small_coll(comm).allreduce(mine)
        return offset, theirs, mine[1].tolist()

    assert on_ranks(2, body) == [(12, [2] * 3, [3] * 3), (12, [1] * 3, [3] * 3)]


def test_memory_lasts_as_long_as_any_view(comm):
    view = comm.symmetric(1 << 16, numpy.uint8)[100:].view(numpy.int32)
    address = view.ctypes.data
    gc.collect()
    comm.trim()
    assert is_mapped(address)
    del view
    comm.trim()
    assert not is_mapped(address)


def test_a_view_outlasts_the_comm_and_then_takes_it_along():
    with weft.Comm(target="cpu") as comm:
        view = comm.symmetric(8, numpy.float64)[2:]
    address = view.ctypes.data
    assert is_mapped(address) and view.sum() == 0
    del view
    assert not is_mapped(address)


def test_a_span_is_lent_by_dlpack(comm):
    window = weft.Window(comm, 4)
    window.array("u1")[:] = 1, 2, 3, 4
    taken = numpy.from_dlpack(window.span())
    window.close()
    comm.trim()
    assert taken.tolist() == [1, 2, 3, 4]


def test_a_capsule_that_nobody_takes_holds_nothing(comm):
    span = weft.Window(comm, 4096).span()
    address, capsules = span.base, [span.__dlpack__(), span.__dlpack__(max_version=(1, 0))]
    del span
    comm.trim()
    assert is_mapped(address)
    capsules.clear()
    comm.trim()
    assert not is_mapped(address)


def test_more_windows_than_a_comm_holds_at_once(comm):
    descriptors = len(os.listdir("/proc/self/fd"))
    assert all(comm.symmetric(0, "f4").size == 0 for _ in range(1100))
    assert len(os.listdir("/proc/self/fd")) < descriptors + 4


def test_a_registered_array_is_kept_until_its_window_is_unmapped(comm):
    array = numpy.arange(8.0)
    alive, window = weakref.ref(array), weft.Window.register(comm, array)
    del array
    assert window.array(numpy.float64).tolist() == list(range(8))
    window.close()
    assert alive() is not None
    comm.trim()
    assert alive() is None


def test_a_forked_child_leaves_its_parents_objects_alone():
    destroyed = []
    resource = Resource(0, lambda: destroyed.append(True))
    child = os.fork()
    del resource
    if not child:
        os._exit(len(destroyed))
    assert (os.waitpid(child, 0)[1], destroyed) == (0, [True])


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda window: window.array("f4", 17), weft.SizeError, "68 bytes from offset 0 do not fit a part of 64"),
        (lambda window: window.array("f4", (-1, -1)), weft.SizeError, "negative"),
        (lambda window: window.array("f4", offset=2), weft.InvalidError, "not aligned"),
        (lambda window: window.array("f4", offset=-4), weft.InvalidError, "negative"),
        (lambda window: window.array(object), weft.DTypeError, "cannot hold object"),
        (lambda window: window.array("f4", rank=1), weft.InvalidError, "no rank 1 of 1"),
        (lambda window: window.flags(9), weft.InvalidError, "9 flags"),
        (lambda window: window.channels([0], transport="pigeon"), weft.InvalidError, "no transport 'pigeon'"),
        (lambda window: window.channels([0])[0].port(), weft.InvalidError, "port"),
        (lambda window: window.switch(), weft.UnsupportedError, "multicast"),
    ],
)
def test_bad_uses_of_a_window(comm, use, error, words):
    with pytest.raises(error, match=words):
        use(weft.Window(comm, 64))


def test_the_host_drives_a_port_channel_between_domains():
    def body(comm):
        window, peer = weft.Window(comm, 32, memory="network"), 1 - comm.rank
        with pytest.raises(weft.UnsupportedError, match="another domain"):
            window.array("int64", rank=peer)
        words, (channel,) = window.array("int64"), window.channels([peer])
        words[0], port = 10 + comm.rank, channel.port()
        assert (channel.peer, channel.transport, port.poll()) == (peer, "tcp", False)
        comm.bootstrap.barrier()
        port.put(8, 0, 8)
        port.atomic_add(16, -5)
        port.get(24, 0, 8)
        port.flush()
        port.signal()
        port.wait()
        return words.tolist()

    assert on_ranks(2, body, hosts="ab") == [[10, 11, -5, 11], [11, 10, -5, 10]]


def test_a_pools_segments_become_windows_though_ranks_differ():
    """This is weft.torch.MemPool without PyTorch's allocator, which has no pools for the CPU."""
    allocator = ctypes.CDLL(f"{weft.get_prefix('cpu')}/lib/libweft_python.so")
    allocator.weft_pool_alloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(4096)

    def body(comm):
        def is_shared(address):
            return weft.Window.find(comm, weft.Buffer(address, 4096, "u8")) is not None

        segments = Segments(comm)
        mine = {allocator.weft_pool_alloc(size, 0, None): 4096 for _ in range(1 + comm.rank)}
        first = next(iter(mine))
        assert not is_shared(first)
        segments.share(mine)
        assert all(map(is_shared, mine))
        for leaver in range(2):
            if comm.rank == leaver:
                allocator.weft_pool_free(ctypes.c_void_p(first), size, 0, None)
                del mine[first]
            segments.share(mine)
            comm.trim()
            comm.bootstrap.barrier()
            assert is_shared(first) == is_mapped(first) == (leaver == 0)
        assert all(map(is_shared, mine))

    on_ranks(2, body)


def test_a_registration_comes_into_effect_and_changes_no_result():
    def body(comm):
        coll = small_coll(comm)
        with comm.split(0) as other:  # a window of another comm is plain memory to this one
            array = other.symmetric(1 << 16, numpy.int32)
            array[:] = comm.rank + 1
            with weft.Registration(comm, array) as registration:
                while not registration.in_effect():
                    time.sleep(0.001)
                coll.allreduce(array, algorithm="bulk")
            with pytest.raises(weft.InvalidError, match="closed"):
                registration.in_effect()
            with pytest.raises(weft.UnsupportedError, match="peers can map"):
                weft.Registration(comm, numpy.zeros(8)).in_effect()
            return set(array.tolist())

    assert on_ranks(2, body) == [{3}, {3}]
