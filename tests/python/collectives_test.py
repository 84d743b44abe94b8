"""The collectives on NumPy's arrays, against NumPy's own results."""

import ctypes
import os
import subprocess
import sys
import weakref

import numpy
import pytest
from numpy.testing import assert_array_equal

import weft
from tests.python.ranks import on_ranks, small_coll

RANKS = 3


def data(rank, count=RANKS * 5, dtype=numpy.float32):
    return numpy.random.default_rng(rank).integers(1, 5, count).astype(dtype)


def on_colls(body, ranks=RANKS, **options):
    return on_ranks(ranks, lambda comm: body(small_coll(comm), comm.rank), **options)


ALL = numpy.stack([data(rank) for rank in range(RANKS)])
PARTS = ALL.reshape(RANKS, RANKS, 5)


@pytest.mark.parametrize("hosts", [None, "aab"])
def test_every_collective(hosts):
    def body(coll, rank):
        def result(call, source, count, *arguments):
            output = numpy.zeros(count, numpy.float32)
            call(source, output, *arguments)
            return output

        mine = data(rank)
        assert_array_equal(result(coll.allreduce, mine, 15), ALL.sum(0))
        assert_array_equal(result(coll.reduce, mine, 15, "max", 1), ALL.max(0) * (rank == 1))
        assert_array_equal(result(coll.broadcast, mine if rank == 2 else None, 15, 2), ALL[2])
        assert_array_equal(result(coll.allgather, mine, 45), ALL.ravel())
        assert_array_equal(result(coll.gather, mine, 45, 1), ALL.ravel() * (rank == 1))
        assert_array_equal(result(coll.reduce_scatter, mine, 5, "product"), PARTS.prod(0)[rank])
        assert_array_equal(result(coll.scatter, mine if rank == 1 else None, 5, 1), PARTS[1, rank])
        assert_array_equal(result(coll.alltoall, mine, 15), PARTS[:, rank].ravel())
        coll.gather(mine, numpy.empty_like(ALL) if rank == 0 else None)
        coll.barrier()
        assert_array_equal(mine, data(rank))

    on_colls(body, hosts=hosts)


def test_in_place():
    def body(coll, rank):
        def result(call, **arguments):
            array = data(rank)
            call(array, **arguments)
            return array

        assert_array_equal(result(coll.allreduce, op="min"), ALL.min(0))
        assert_array_equal(result(coll.reduce, root=2), ALL.sum(0) if rank == 2 else ALL[rank])
        assert_array_equal(result(coll.broadcast, root=1), ALL[1])
        assert_array_equal(result(coll.alltoall), PARTS[:, rank].ravel())
        whole = ALL * (numpy.arange(RANKS) == rank)[:, None]
        coll.allgather(whole[rank], whole)
        assert_array_equal(whole, ALL)

    on_colls(body)


def test_every_type_that_numpy_and_ml_dtypes_have():
    pytest.importorskip("ml_dtypes")
    wide = "float16 bfloat16 float32 float64 int8 uint8 int32 uint32 int64 uint64"
    narrow = "float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"

    def body(coll, rank):
        for dtype in f"{wide} {narrow}".split():
            x, signed = numpy.array([1, 2, -1 + 2 * rank]).astype(dtype), dtype[0] != "u"
            y = x.copy()
            coll.allreduce(x, op="product")
            coll.allreduce(y, op="min")
            assert (x[:2].tolist(), y[2]) == ([1, 4], -1 if signed else 1), dtype

    on_colls(body, 2)


@pytest.mark.parametrize("dtype", ["bool", "int16", "complex128"])
def test_other_types_are_moved_as_bytes(dtype):
    def body(coll, rank):
        whole, uneven = numpy.zeros((2, 3), dtype), numpy.zeros(4, dtype)
        coll.allgather(numpy.full(3, rank, dtype), whole)
        coll.allgatherv(numpy.ones(rank + 1, dtype), uneven, [1, 2], [3, 0])
        assert (whole.tolist(), uneven.tolist()) == ([[0] * 3, [1] * 3], [1, 1, 0, 1])

    on_colls(body, 2)


def test_shapes_with_nothing_in_them_or_strides_that_do_not_matter():
    def body(coll, rank):
        coll.allreduce(numpy.empty((0, 3))[:, ::2])
        scalar, row = numpy.array(2.0), numpy.ones((4, 3))[1:2].T
        coll.allreduce(scalar)
        coll.allreduce(row)
        assert (scalar, row.tolist()) == (4, [[2]] * 3)

    on_colls(body, 2)


def test_raw_pointers_and_types_that_numpy_lacks():
    def body(coll, rank):
        x, codes = numpy.ones(4, numpy.int32), numpy.full(2, 0x68, numpy.uint8)  # 0.25 as e4m3b15, and 64 as e4m3
        coll.allreduce(weft.Buffer(x.ctypes.data + 4, 2, "i32"))
        coll.allreduce(weft.Buffer(codes, 1, "e4m3b15"), op="product")
        assert (x.tolist(), codes.tolist()) == ([1, 2, 2, 1], [0x58, 0x68])

    on_colls(body, 2)


class OldProducer:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_any_producer_of_dlpack():
    def body(coll, rank):
        x = numpy.ones(3)
        coll.allreduce(OldProducer(x))
        assert x.tolist() == [2] * 3

    on_colls(body, 2)


def test_every_algorithm_by_name_on_a_grid_of_ones_own():
    def body(coll, rank):
        for algorithm in coll.algorithms("allreduce"):
            x, options = data(rank), {"algorithm": algorithm, "blocks": 2, "threads": 96}
            try:
                assert coll.choice("allreduce", 15, x.dtype, **options) == (algorithm, 2, 96)
            except weft.UnsupportedError:
                continue
            coll.allreduce(x, **options)
            assert_array_equal(x, ALL.sum(0))
            yield algorithm

    assert {"one_shot", "two_shot"} < on_colls(lambda *arguments: set(body(*arguments)))[0]


@pytest.mark.parametrize("option", [{"blocks": 2}, {"threads": 96}, {"algorithm": "two_shot"}])
def test_options_reach_the_kernel_and_so_must_match(option):
    def body(coll, rank):
        with pytest.raises(weft.MismatchError, match="but rank . called"):
            coll.allreduce(data(rank), **(option if rank else {}))

    on_colls(body, 2)


@pytest.mark.parametrize(("option", "any_order"), [(None, True), (False, False)])
def test_the_option_for_the_order_comes_before_the_setting(monkeypatch, option, any_order):
    monkeypatch.setenv("WEFT_ORDER", "any")
    assert on_ranks(1, lambda comm: weft.Coll(comm, any_order=option).site.any_order) == [any_order]


def test_accumulation():
    def body(coll, rank):
        wide, narrow = (numpy.array([1 if rank else 2048], numpy.float16) for _ in range(2))
        coll.allreduce(wide)
        coll.allreduce(narrow, accumulation="native")
        assert (wide[0], narrow[0]) == (2050, 2048)

    on_colls(body)


def test_factors_as_numbers_and_as_arrays():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16

    def body(coll, rank):
        for dtype in (numpy.float64, bfloat16, numpy.int8):
            for factor in (rank + 2, numpy.array([rank + 2], dtype)):
                x = numpy.full(2, 4, dtype)
                coll.allreduce(x, op="premultiplied_sum", factor=factor)
                assert x.tolist() == [20, 20]

    on_colls(body, 2)


def test_counts_may_be_an_array():
    def body(coll, rank):
        counts, whole, part, heard = numpy.array([1, 2]), numpy.zeros(3), numpy.zeros(rank + 1), numpy.zeros(4)
        coll.allgatherv(numpy.ones(rank + 1), whole, counts)
        coll.reduce_scatterv(whole, part, counts)
        coll.alltoallv(whole, heard, counts, numpy.full(2, rank + 1))
        assert (part.tolist(), heard.sum()) == ([2] * (rank + 1), 2 * (rank + 1))

    on_colls(body, 2)


@pytest.mark.parametrize("hosts", [None, "aab"])
def test_a_group_mixes_collectives_and_types(hosts):
    def body(coll, rank):
        total, most, whole = data(rank), numpy.zeros(15, numpy.float32), numpy.zeros(45, numpy.int16)
        flags, part = numpy.full(3, rank == 2), numpy.zeros(5, numpy.float32)
        calls = [
            weft.Call("allreduce", total),
            weft.Call("reduce", data(rank), most, "max", 1),
            weft.Call("allgather", data(rank, dtype=numpy.int16), whole),
            weft.Call("broadcast", flags, root=2),
            weft.Call("barrier"),
            weft.Call("reduce_scatter", total, part, "premultiplied_sum"),
        ]
        coll.group(iter(calls), factor=2)
        assert_array_equal(total, ALL.sum(0))
        assert_array_equal(most, ALL.max(0) * (rank == 1))
        assert_array_equal(whole, ALL.ravel())
        assert flags.all()
        assert_array_equal(part, 2 * RANKS * PARTS.sum(0)[rank])
        coll.group([])

    on_colls(body, hosts=hosts)


def test_an_allreduce_of_lists_is_one_launch():
    script = """
import numpy, weft
with weft.Comm(weft.create_id(), rank=0, ranks=1, target="cpu") as comm:
    weft.Coll(comm).allreduce([numpy.ones(count) for count in range(5)])
"""
    debug = os.environ | {"WEFT_LOG": "debug"}
    printed = subprocess.run([sys.executable, "-c", script], env=debug, capture_output=True, text=True, check=True)
    assert "group of 5 calls" in printed.stderr and ": allreduce of" not in printed.stderr, printed.stderr


def test_an_allreduce_of_lists_meets_single_calls():
    def body(coll, rank):
        inputs = [data(rank, dtype=dtype) for dtype in (numpy.float32, numpy.int64, numpy.float16)]
        outputs = [numpy.zeros_like(each) for each in inputs]
        coll.allreduce(inputs, outputs, "max")
        for each in [inputs] if rank else inputs:
            coll.allreduce(each)
        assert_array_equal(outputs, [ALL.max(0)] * 3)
        assert_array_equal(inputs, [ALL.sum(0)] * 3)

    on_colls(body)


def test_uneven_calls_and_messages():
    def body(coll, rank):
        counts, peers = [1, 0, 3], numpy.arange(RANKS)
        whole, part = numpy.zeros(4, int), numpy.zeros(counts[rank], int)
        coll.allgatherv(numpy.full(counts[rank], rank + 1), whole, counts)
        coll.reduce_scatterv(whole, part, counts, [3, 0, 0])
        assert (whole.tolist(), part.tolist()) == ([1, 3, 3, 3], [[9], [], [3, 9, 9]][rank])

        coll.connect([peer for peer in range(RANKS) if peer != rank])
        assert coll.connected((rank + 1) % RANKS)
        heard = numpy.zeros(RANKS * (rank + 1), int)
        coll.alltoallv(numpy.full(6, rank), heard, [1, 2, 3], [rank + 1] * RANKS)
        assert_array_equal(heard, peers.repeat(rank + 1))

        passed = numpy.zeros(15, numpy.float32)
        coll.sendrecv([(data(rank), (rank + 1) % RANKS)], [(passed, (rank - 1) % RANKS)])
        assert_array_equal(passed, ALL[rank - 1])

    on_colls(body, hosts="abc")


@pytest.mark.parametrize("waiter", ["comm", "coll"])
def test_a_stream_of_ones_own_is_not_waited_for(waiter):
    def body(coll, rank):
        library, stream, x = ctypes.CDLL(f"{weft.get_prefix('cpu')}/lib/libweft_python.so"), ctypes.c_void_p(), data(0)
        assert library.weft_stream_create(ctypes.byref(stream)) == 0
        if rank == 1:
            coll.comm.bootstrap.barrier()
        coll.allreduce(x, stream=stream.value)
        if rank == 0:
            coll.comm.bootstrap.barrier()  # which rank 0 could not reach if its call had waited for rank 1
        coll.comm.synchronize(stream.value) if waiter == "comm" else coll.synchronize()
        assert_array_equal(x, 2 * data(0))
        library.weft_stream_destroy(stream)

    on_colls(body, 2)


def test_messages_may_come_from_iterators():
    def body(comm):
        received = [numpy.zeros(4) for _ in range(3)]
        sends = ((numpy.full(4, 10.0 + i), 1 - comm.rank) for i in range(3))
        small_coll(comm).sendrecv(sends, ((x, 1 - comm.rank) for x in received))
        assert [x.tolist() for x in received] == [[10.0 + i] * 4 for i in range(3)]

    on_ranks(2, body)


def test_a_coll_works_in_the_users_scratch_and_keeps_it_alive():
    def body(comm):
        with weft.Window(comm, 2 << 20) as window:
            scratch = window.array(numpy.uint8, 2 << 20)
        scratch[:] = 0xFF
        alive, coll = weakref.ref(scratch), weft.Coll(comm, scratch=scratch, scratch_bytes=1 << 20)
        x = data(comm.rank)
        coll.allreduce(x)
        assert (scratch[: 1 << 20] != 0xFF).any() and (scratch[1 << 20 :] == 0xFF).all()
        del scratch
        assert alive() is not None
        comm.bootstrap.barrier()
        coll.close()
        assert alive() is None
        return x

    for result in on_ranks(RANKS, body):
        assert_array_equal(result, ALL.sum(0))


def test_one_ranks_scratch_that_is_too_small_is_refused_on_all():
    def body(comm):
        scratch = comm.symmetric(2 << 20, numpy.uint8)
        with pytest.raises(weft.InvalidError, match="the scratch has only 64 bytes"):
            weft.Coll(comm, scratch=scratch[: 64 if comm.rank == 1 else None], scratch_bytes=1 << 20)
        comm.check()

    on_ranks(RANKS, body)
