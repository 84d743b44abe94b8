"""Each bad call raises its own exception, moves nothing, and reaches the other ranks."""

import contextlib
import inspect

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
    "strided message": (lambda c, x: c.sendrecv([(x[::2], c.comm.rank)]), weft.StrideError, "a send is not"),
    "read-only": (lambda c, x: c.allreduce(x, READ_ONLY), weft.InvalidError, "read-only"),
    "overlap": (lambda c, x: c.allreduce(x[1:], x[:3]), weft.InvalidError, "overlap"),
    "op": (lambda c, x: c.allreduce(x, op="xor"), weft.InvalidError, "no op 'xor'; choose one of sum"),
    "root": (lambda c, x: c.broadcast(x, root=-1), weft.InvalidError, "the root is -1"),
    "peer": (lambda c, x: c.sendrecv([(x, "next")]), weft.DTypeError, "a peer must be an integer"),
    "group's array": (lambda c, x: c.allreduce([x, ONES[::2].copy()[::-1]]), weft.StrideError, "not contiguous"),
    "group's outputs": (lambda c, x: c.allreduce([ONES, ONES], [x]), weft.SizeError, "as many outputs"),
    "group's call": (lambda c, x: c.group([("allreduce", x)]), weft.DTypeError, "made of weft.Call"),
    "group's name": (lambda c, x: c.group([weft.Call("sum", x)]), weft.InvalidError, "has no 'sum'"),
    "group's overlap": (lambda c, x: c.allreduce([x[1:], x], [x[:3], x]), weft.InvalidError, "call 0 of the group"),
    "group's factor": (
        lambda c, x: c.allreduce([x, x.view("i4")], op=WEIGHTED, factor=2),
        weft.DTypeError,
        "must have one type",
    ),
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
def test_all_ranks_err_and_the_next_call_is_right(case):
    call, error, words = REFUSALS[case]

    def body(comm):
        coll, x = small_coll(comm), ONES.copy()
        with pytest.raises(error, match=words):
            call(coll, x)
        coll.allreduce(x)
        assert x.tolist() == [2] * 4

    on_ranks(2, body)


def fail_alike(body, words, **options):
    """`body(coll, rank)` must fail the comm on both ranks."""

    def rank_main(comm):
        coll = small_coll(comm)
        with pytest.raises(weft.MismatchError, match=words):
            body(coll, comm.rank)
            coll.barrier()

    on_ranks(2, rank_main, **options)


CALLS = {
    "allreduce": lambda c, rank, x: c.allreduce(x),
    "allgatherv": lambda c, rank, x: c.allgatherv(x, numpy.empty(16, x.dtype), [8, 8]),
    "alltoallv": lambda c, rank, x: c.alltoallv(x, numpy.empty(8, x.dtype), [4, 4], [4, 4]),
    "allreduce_rmsnorm": lambda c, rank, x: c.allreduce_rmsnorm(x, None, x.copy(), 0.1, norm=x),
    "send": lambda c, rank, x: c.sendrecv(receives=[(x, 0)]) if rank else c.sendrecv([(x, 1)]),
    "sendrecv": lambda c, rank, x: (
        c.sendrecv(receives=[(x, 0)]) if rank else c.sendrecv([(x, 1 if x.flags.contiguous else None)])
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_one_rank_errs_and_its_next_call_meets_no_earlier_one(name):
    def body(coll, rank):
        x = numpy.ones(16, numpy.float16)
        if rank == 0:
            with pytest.raises(ValueError):
                CALLS[name](coll, rank, x[::2])
        CALLS[name](coll, rank, x[:8])

    fail_alike(body, f"rank 0 called {name}, which was refused")


@pytest.mark.parametrize("unbound", [False, True])
def test_each_call_of_a_refused_group_takes_its_turn(unbound):
    def body(coll, rank):
        x = numpy.ones(8)
        calls = [weft.Call("broadcast", x, root=9), weft.Call("allreduce", x)]
        with pytest.raises(TypeError if unbound and not rank else weft.InvalidError):
            coll.broadcast(x, root=9) if rank else coll.group(calls, *[None] * unbound)
        coll.allreduce(x)

    fail_alike(body, "rank 0 called allreduce, which was refused")


UNBOUND = {
    "allgather": lambda c, x: c.allgather(x),
    "allreduce": lambda c, x: c.allreduce(x, input=x),
    "barrier": lambda c, x: c.barrier(x),
    "alltoallv": lambda c, x: c.alltoallv(x, x),
    "allreduce_rmsnorm": lambda c, x: c.allreduce_rmsnorm(x),
    "send": lambda c, x: c.sendrecv([(x, 1)], [], None),
}


@pytest.mark.parametrize("name", UNBOUND)
def test_arguments_that_do_not_fit_the_signature_take_the_turn(name):
    def body(coll, rank):
        x = numpy.ones(8, numpy.float16)
        if rank == 0:
            with pytest.raises(TypeError, match="argument"):
                UNBOUND[name](coll, x)
        CALLS.get(name, CALLS["allreduce"])(coll, rank, x)

    fail_alike(body, f"rank 0 called {name}, which was refused")


@pytest.mark.parametrize("name", ["__init__", "register", "load_plan", "tune", "load_tuning"])
def test_a_set_up_call_that_does_not_fit_the_signature_is_refused_on_all(name):
    def rank_main(comm):
        coll = small_coll(comm)
        with pytest.raises(TypeError if comm.rank else weft.InvalidError, match="unexpected keyword argument 'typo'"):
            if comm.rank == 0:
                coll.load_tuning(None)
            elif name == "__init__":
                weft.Coll(comm, typo=1)
            else:
                getattr(coll, name)(typo=1)
        coll.barrier()

    on_ranks(2, rank_main, timeout_ms=10_000)


COMM_SET_UP = {
    "split": lambda comm, **more: comm.split(0, **more),
    "shrink": lambda comm, **more: comm.shrink([], **more),
    "symmetric": lambda comm, **more: comm.symmetric(8, numpy.float32, **more),
    "window": lambda comm, **more: weft.Window(comm, 64, **more),
    "register": lambda comm, **more: weft.Window.register(comm, numpy.zeros(8), **more),
}


@pytest.mark.parametrize("name", COMM_SET_UP)
def test_a_set_up_call_of_a_comm_that_does_not_fit_the_signature_is_refused_on_all(name):
    def rank_main(comm):
        with pytest.raises(TypeError if comm.rank else weft.Error, match="unexpected keyword argument 'typo'"):
            COMM_SET_UP[name](comm, **({"typo": 1} if comm.rank else {}))
        comm.bootstrap.barrier()

    on_ranks(2, rank_main, timeout_ms=10_000)


def test_calls_keep_their_signatures():
    assert list(inspect.signature(weft.Coll.allgather).parameters) == ["self", "input", "output", "options"]


def test_a_call_during_another_has_its_turn_too():
    def body(coll, rank):
        def intrude(query):
            with contextlib.suppress(weft.InvalidError):
                coll.broadcast(ONES.copy())

        coll.select(None if rank else intrude)
        coll.allreduce(ONES.copy())
        coll.broadcast(ONES.copy())

    fail_alike(body, "rank 0 called broadcast, which was refused")


@pytest.mark.parametrize(
    ("name", "types", "words"),
    [
        ("alltoallv", ("f4", "i4"), "16 bytes of i32"),
        ("alltoallv", ("i2", "u2"), "8 bytes, type tag"),
        ("send", ("f2", "i2"), "16 bytes of f16"),
        ("allgatherv", ("i2", "u2"), "type tag"),
        ("broadcast", ("?", "u1"), "type tag"),
    ],
)
def test_types_of_one_size_are_a_mismatch(name, types, words):
    call = CALLS.get(name, lambda c, rank, x: c.broadcast(x))
    fail_alike(lambda coll, rank: call(coll, rank, numpy.ones(8, types[rank])), words)


def test_a_set_up_call_that_one_rank_gets_wrong_raises_on_all():
    def body(comm):
        coll, wrong = small_coll(comm), comm.rank == 1
        for call, words in [
            (lambda: weft.Coll(comm, max_blocks="two" if wrong else 2), "must be an integer"),
            (lambda: coll.load_plan(7 if wrong else "absent.plan"), "not a int" if wrong else "absent.plan"),
            (lambda: coll.load_tuning("a\0b" if wrong else None), "zero byte"),
            (lambda: coll.tune([] if wrong else ["barrier"], [8]), "nothing to tune"),
        ]:
            with pytest.raises(weft.Error, match=words):
                call()
        x = ONES.copy()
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
