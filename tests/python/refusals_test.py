"""Each bad call raises its own exception, and launches nothing."""

import numpy
import pytest

import weft
from tests.python.ranks import on_ranks, small_coll

ONES = numpy.ones(4, numpy.float32)
WEIGHTED = "premultiplied_sum"
READ_ONLY = numpy.frombuffer(bytes(16), numpy.float32)


class OnGpu:
    """Says that its memory is CUDA's."""

    def __dlpack__(self, **options):
        return weft._native.library.load_library("cpu").native.lend(self, 256, 16, 2, 3, True)


REFUSALS = {
    "device": (lambda c, x: c.allreduce(OnGpu()), weft.DeviceError, "on CUDA device 3, but the comm is on the CPU"),
    "no array": (lambda c, x: c.allreduce([1.0]), weft.DTypeError, "is a list"),
    "no output": (lambda c, x: c.allgather(x, None), weft.DTypeError, "the output is a NoneType"),
    "types differ": (lambda c, x: c.allreduce(ONES.view("i4"), x), weft.DTypeError, "is i32, but its output is f32"),
    "no such sum": (lambda c, x: c.allreduce(x.view("i2")), weft.DTypeError, "cannot reduce int16"),
    "byte order": (lambda c, x: c.allreduce(x.view(">f4")), weft.DTypeError, "no type >f4"),
    "objects": (lambda c, x: c.broadcast(x.astype(object)), weft.DTypeError, "no type object"),
    "sizes differ": (lambda c, x: c.allreduce(ONES[:3], x), weft.SizeError, "an output of 3, not 4"),
    "output too small": (lambda c, x: c.allgather(ONES, x), weft.SizeError, "an output of 8, not 4"),
    "indivisible": (lambda c, x: c.alltoall(x[:3]), weft.SizeError, "2 ranks cannot divide"),
    "parts too long": (lambda c, x: c.allgatherv(ONES[:2], x, [2, 2], [0, 3]), weft.SizeError, "reach element 5"),
    "parts too few": (lambda c, x: c.allgatherv(ONES, x, [4]), weft.SizeError, "each of 2 ranks"),
    "own part": (lambda c, x: c.reduce_scatterv(ONES, x[:1], [2, 2]), weft.SizeError, "output has 1 elements"),
    "negative part": (lambda c, x: c.alltoallv(ONES, x, [-1, 1], [1, 1]), weft.InvalidError, "-1 is out of range"),
    "buffer too long": (lambda c, x: c.allreduce(weft.Buffer(x, 17, "u8")), weft.SizeError, "array has 16"),
    "buffer's type": (lambda c, x: c.allreduce(weft.Buffer(x, 1, "f128")), weft.DTypeError, "no type f128"),
    "null": (lambda c, x: c.allreduce(weft.Buffer(0, 1, "f32")), weft.InvalidError, "NULL"),
    "gaps": (lambda c, x: c.allreduce(x[::2]), weft.StrideError, "not contiguous"),
    "backwards": (lambda c, x: c.allreduce(ONES[::-1], x), weft.StrideError, "the input is not contiguous"),
    "transposed": (lambda c, x: c.allreduce(x.reshape(2, 2).T), weft.StrideError, "not contiguous"),
    "strided message": (lambda c, x: c.sendrecv([(x[::2], 0)]), weft.StrideError, "a send is not"),
    "read-only": (lambda c, x: c.allreduce(x, READ_ONLY), weft.InvalidError, "read-only"),
    "overlap": (lambda c, x: c.allreduce(x[1:], x[:3]), weft.InvalidError, "overlap"),
    "op": (lambda c, x: c.allreduce(x, op="xor"), weft.InvalidError, "no op 'xor'; choose one of sum"),
    "root": (lambda c, x: c.broadcast(x, root=-1), weft.InvalidError, "the root is -1"),
    "option": (lambda c, x: c.allreduce(x, block=2), TypeError, "no option 'block'"),
    "algorithm": (lambda c, x: c.allreduce(x, algorithm="magic"), weft.InvalidError, "choose one of: .*one_shot"),
    "threads": (lambda c, x: c.allreduce(x, threads=33), weft.InvalidError, "threads is 33"),
    "blocks": (lambda c, x: c.allreduce(x, blocks=(1 << 32) + 1), weft.InvalidError, "out of range for blocks"),
    "accumulation": (lambda c, x: c.allreduce(x, accumulation="f16"), weft.InvalidError, "cannot accumulate in f16"),
    "factor": (lambda c, x: c.allreduce(x.view("i4"), op=WEIGHTED, factor=0.5), weft.InvalidError, "no value of i32"),
    "factors": (lambda c, x: c.allreduce(x, op=WEIGHTED, factor=ONES), weft.SizeError, "give one"),
    "needless factor": (lambda c, x: c.allreduce(x, factor=0.5), weft.InvalidError, "only with op="),
    "stream": (lambda c, x: c.allreduce(x, stream="default"), weft.DTypeError, "a stream's handle"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_only_one_rank_errs_and_the_next_call_is_right(case):
    call, error, words = REFUSALS[case]

    def body(comm):
        coll, x = small_coll(comm), ONES.copy()
        if comm.rank == 0:
            with pytest.raises(error, match=words):
                call(coll, x)
        coll.allreduce(x)
        assert x.tolist() == [2] * 4

    on_ranks(2, body)


def test_an_input_may_be_read_only():
    with weft.Comm(target="cpu") as comm:
        x = ONES.copy()
        small_coll(comm).allreduce(READ_ONLY, x)
        assert not x.any()


def test_wefts_names_are_not_taken_for_numpys():
    with weft.Comm(target="cpu") as comm, pytest.raises(weft.DTypeError, match="weft's name"):
        comm.symmetric(4, "f16")
