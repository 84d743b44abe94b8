"""Kernels that are compiled at run time, with handles from Python."""

import ctypes
import sys

import numpy
import pytest

import weft
from tests.python.ranks import on_ranks, run, small_coll


def kernel(comm, name):
    return weft.Module(comm, "tests/python/kernels.cu").kernel(name)


@pytest.fixture
def comm():
    with weft.Comm(target="cpu") as comm:
        yield comm


@pytest.mark.parametrize("transport", ["memory", "copy", "tcp"])
def test_memory_and_port_channels(transport):
    def body(comm):
        window = weft.Window(comm, 16)
        words, (channel,) = window.array("int64"), window.channels([1 - comm.rank], transport=transport)
        words[0] = 10 + comm.rank
        kernel(comm, "swap").launch(numpy.uint8(8), channel)
        return channel.transport, words.tolist()

    assert on_ranks(2, body) == [(transport, [10, 11]), (transport, [11, 10])]


def test_a_switch_channel():
    def body(comm):
        window = weft.Window(comm, 32)
        words = window.array("int64")
        if comm.rank == 1:
            words[:2] = 7, 8
            kernel(comm, "spread").launch(window.switch())
        comm.bootstrap.barrier()
        return words[2:].tolist()

    assert on_ranks(3, body) == [[7, 8]] * 3


def test_views_barriers_flags_and_pointers():
    def body(comm):
        window, out = weft.Window(comm, 128 + comm.barrier_bytes(2)), numpy.zeros(1, numpy.int64)
        window.array("int64")[0] = 10 + comm.rank
        kernel(comm, "peek").launch(window.view(), window.barrier(2, offset=128), window.flags(2, offset=8), out)
        return out[0], window.array("int64")[2]

    assert on_ranks(2, body) == [(11, 42), (10, 42)]


def test_a_kernels_failure_is_raised(comm):
    (channel,) = weft.Window(comm, 16).channels([0])
    kernel(comm, "swap").launch(ctypes.c_uint8(8), channel)
    with pytest.raises(weft.InvalidError, match="keep within it"):
        kernel(comm, "swap").launch(b"\x09", channel)


def test_a_proxy_hands_requests_to_python(comm):
    heard = []
    with weft.Proxy(comm, heard.append, initializer=lambda: heard.append("first")) as proxy:
        proxy.start()
        kernel(comm, "push").launch(proxy.fifo, threads=3)
    assert heard[0] == "first"
    assert sorted(heard[1:]) == [weft.Request(1, 2**64 - 1, 3, value, 5, 6) for value in range(3)]


def test_a_handlers_exception_fails_the_comm(comm):
    proxy = weft.Proxy(comm, lambda request: {}["100%s"])
    proxy.start()
    with pytest.raises(weft.InvalidError, match="KeyError: '100%s'"):
        kernel(comm, "push").launch(proxy.fifo, threads=1)


def test_a_handler_cannot_close_its_own_proxy(comm):
    proxy = weft.Proxy(comm, lambda request: proxy.close())
    proxy.start()
    with pytest.raises(weft.InvalidError, match="cannot start, stop or close"):
        kernel(comm, "push").launch(proxy.fifo, threads=1)
        proxy.stop()
        comm.check()


def test_a_process_may_exit_with_a_running_proxy_and_live_arrays():
    script = "import weft; c = weft.Comm(); weft.Proxy(c, print).start(); x = c.symmetric(4, 'f4'); k = weft.Coll(c)"
    assert run(sys.executable, "-c", script, WEFT_TARGET="cpu") == ""


def test_bad_launches(comm):
    swap, (channel,) = kernel(comm, "swap"), weft.Window(comm, 16).channels([0])
    with pytest.raises(weft.SizeError, match="has 104 bytes, but the fields 96"):
        swap.launch(channel)
    with pytest.raises(weft.DTypeError, match=r"numpy.int32\(8\)"):
        swap.launch(8, channel)
    with pytest.raises(weft.InvalidError, match="0 blocks"):
        swap.launch(b"\0", channel, blocks=0)
    for name in ("absent", "malloc"):
        with pytest.raises(weft.InvalidError, match=f"no WEFT_KERNEL named '{name}'"):
            kernel(comm, name)


def added(coll, addend=5, **options):
    x = numpy.ones(300, numpy.int32)
    coll.allreduce(x, extra=[numpy.int32(addend)], **options)
    assert (x == x[0]).all()
    return x[0]


def test_an_algorithm_by_name_and_by_selector():
    def body(comm):
        coll, asked = small_coll(comm), []
        coll.register("allreduce", kernel(comm, "add"))
        assert coll.algorithms("allreduce")[-1] == "add"
        assert (added(coll), added(coll, algorithm="add")) == (2, 6)
        coll.select(lambda query: asked.append(query) or weft.Choice("add", 2, 64))
        assert added(coll, 7) == 8
        assert coll.choice("allreduce", 300, "i32") == ("add", 2, 64)
        assert asked[0] == (coll.site, "allreduce", 1200, "i32", "sum", "auto", False, "i32", "unknown", False)
        assert added(coll, memory="registered") == 6
        assert (asked[-1].memory, asked[-1].captured) == ("registered", False)
        coll.choice("allreduce", 300, "i32", memory="windows", captured=True)
        assert (asked[-1].memory, asked[-1].captured) == ("windows", True)
        with pytest.raises(weft.InvalidError, match="no kind of memory 'pinned'"):
            added(coll, memory="pinned")
        coll.select(None)
        assert (added(coll), coll.site.ranks, coll.site.architecture) == (2, 2, "cpu")

    on_ranks(2, body)


def test_an_algorithms_rules(comm):
    coll = small_coll(comm)
    coll.register(
        "allreduce",
        kernel(comm, "add"),
        "cheap",
        obstacle=lambda query: None if query.type == "i32" else "it adds only i32",
        cost=lambda query: 0,
        capacity=lambda query: 128,
        shape=lambda query: (1 + query.bytes // 128, 96),
    )
    assert added(coll) == 6
    assert coll.choice("allreduce", 300, "i32", extra=bytes(4)) == ("cheap", 2, 96)
    with pytest.raises(weft.UnsupportedError, match="it adds only i32"):
        coll.allreduce(numpy.ones(1), algorithm="cheap", extra=bytes(4))


def test_bad_algorithms_and_selectors(comm):
    coll = small_coll(comm)
    with pytest.raises(weft.InvalidError, match="make it a weft_task"):
        coll.register("allreduce", kernel(comm, "swap"))
    coll.register("allreduce", kernel(comm, "add"))
    x = numpy.ones(1, numpy.int32)
    with pytest.raises(weft.InvalidError, match="give them in the options"):
        coll.allreduce(x, algorithm="add")
    with pytest.raises(weft.SizeError, match="have 24 bytes, but ADD has 16"):
        coll.allreduce(x, algorithm="ADD", extra=bytes(24))
    coll.select(lambda query: 1 // 0)
    with pytest.raises(ZeroDivisionError):
        coll.allreduce(x)
    coll.select(lambda query: coll.barrier())
    with pytest.raises(weft.InvalidError, match="in a call already"):
        coll.allreduce(x)
    coll.select(None)
    assert added(coll, algorithm="add") == 6


def test_the_tuners_table_is_used_saved_and_loaded(tmp_path):
    def body(comm):
        coll, heard, table = small_coll(comm), [], tmp_path / "table"
        cases = coll.tune(["allgather"], [1024, 2048], type=numpy.int8, path=table, progress=heard.append)
        assert cases == heard
        assert [case[:4] for case in cases] == [(1, 2, "allgather", 1024), (2, 2, "allgather", 2048)]
        assert coll.choice("allgather", 512, "i8") == cases[0].kept[:3]
        other = small_coll(comm)
        other.load_tuning(table)
        assert other.choice("allgather", 1024, "i8") == cases[1].kept[:3]
        with pytest.raises(weft.Error, match="absent"):
            other.load_tuning(tmp_path / "absent")
        # Which is kept depends on the times, and the table has a dash for the default.
        kept, untuned = cases[1].kept[:3], cases[1].untuned[:3]
        assert table.read_text().split()[-3] in ({kept[0], "-"} if kept == untuned else {kept[0]})
        coll.tune(["barrier"], [1], memory="registered", eager=True, path=table)
        coll.tune(["barrier"], [1], captured=True, path=table)
        assert [line.split()[6:] for line in table.read_text().splitlines()[-2:]] == [
            ["registered", "eager"],
            ["captured"],
        ]

    on_ranks(2, body)
