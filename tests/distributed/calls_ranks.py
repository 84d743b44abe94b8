"""Each call of torch.distributed, against what its documentation says."""

import gc
import weakref

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import weft
from tests.distributed.fixtures import DEVICE, NEXT, PREVIOUS, RANK, RANKS, assert_equal, data, everyones, on_gpu

LARGE = 5 << 20  # elements: more than a send can leave with its peer


@pytest.fixture(params=[False, True], ids=["blocking", "async"])
def call(request):
    def make(function, *arguments, **keywords):
        work = function(*arguments, async_op=request.param, **keywords)
        assert (work is not None) == request.param
        assert work is None or work.wait()

    return make


def test_the_group_is_wefts():
    assert dist.get_backend() == dist.group.WORLD._get_backend(DEVICE).name() == "weft"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_allreduce(call, dtype):
    everyone = everyones(dtype=dtype)
    results = {ReduceOp.SUM: everyone.sum(0), ReduceOp.PRODUCT: everyone.prod(0), ReduceOp.MIN: everyone.amin(0)}
    for op, expected in (results | {ReduceOp.MAX: everyone.amax(0)}).items():
        x = data(RANK, dtype=dtype)
        call(dist.all_reduce, x, op)
        assert_equal(x, expected)


def test_averages_and_premultiplied_sums():
    x, y = data(RANK) * RANKS, data(RANK)
    dist.all_reduce(x, ReduceOp.AVG)
    dist.all_reduce(y, torch._C._distributed_c10d._make_nccl_premul_sum(0.5))
    assert_equal([x, y], [everyones().sum(0), everyones().sum(0) / 2])


def test_bools_reduce_logically_and_move():
    everyone = everyones(64) > 2
    for ops, expected in [((ReduceOp.SUM, ReduceOp.BOR), everyone.any(0)), ((ReduceOp.PRODUCT,), everyone.all(0))]:
        for op in ops:
            x = everyone[RANK].clone()
            dist.all_reduce(x, op)
            assert_equal(x.view(torch.uint8), expected.to(torch.uint8))
    whole = torch.empty_like(everyone)
    dist.all_gather(list(whole), everyone[RANK])
    assert_equal(whole, everyone)


def test_ranks_may_differ_in_their_memory_formats(call):
    def laid_out(tensor):
        forms = tensor.contiguous(memory_format=torch.channels_last), tensor, torch.stack([tensor, tensor], -1)[..., 0]
        return forms[RANK % 3].requires_grad_()

    x, y = laid_out(data(RANK, 2, 3, 4, 5)), laid_out(data(RANK, 2, 3, 4, 5))
    strides = x.stride()
    call(dist.all_reduce, x)
    call(dist.broadcast, y, 1)
    assert_equal([x, y], [everyones(2, 3, 4, 5).sum(0), data(1, 2, 3, 4, 5)])
    assert x.stride() == strides


def test_calls_with_a_root(call):
    root, x = RANKS - 1, data(RANK)
    call(dist.reduce, x, root)
    assert_equal(x, everyones().sum(0) if RANK == root else data(RANK))
    parts = [torch.empty_like(x) for _ in range(RANKS)] if RANK == root else None
    call(dist.gather, data(RANK), parts, root)
    assert_equal(parts, list(everyones()) if RANK == root else None)
    call(dist.scatter, x, parts and parts[::-1], root)
    assert_equal(x, data(RANKS - 1 - RANK))


def test_complex_numbers_are_summed_for_a_root():
    x = torch.view_as_complex(data(RANK, 6, 2))
    dist.reduce(x, 0)
    assert_equal(torch.view_as_real(x), data(RANK, 6, 2) if RANK else everyones(6, 2).sum(0))


@pytest.mark.parametrize("uneven", [0, 1], ids=["even", "uneven"])
def test_lists_of_parts(call, uneven):
    shapes = [(2, 3 + uneven * rank) for rank in range(RANKS)]
    parts = [torch.empty(shape, device=DEVICE) for shape in shapes]
    call(dist.all_gather, parts, data(RANK, *shapes[RANK]))
    assert_equal(parts, [data(rank, *shape) for rank, shape in enumerate(shapes)])
    call(dist.reduce_scatter, parts[RANK], [data(RANK, *shape) for shape in shapes])
    assert_equal(parts[RANK], everyones(*shapes[RANK]).sum(0))
    outputs = [torch.empty(shapes[RANK], device=DEVICE) for _ in shapes]
    call(dist.all_to_all, outputs, [data(RANK, *shape) for shape in shapes])
    assert_equal(outputs, list(everyones(*shapes[RANK])))


def test_whole_tensors_of_parts(call):
    whole, part = torch.empty(RANKS * 12, device=DEVICE), torch.empty(12, device=DEVICE)
    call(dist.all_gather_into_tensor, whole, data(RANK))
    assert_equal(whole, everyones().flatten())
    call(dist.reduce_scatter_tensor, part, data(RANK, RANKS * 12))
    assert_equal(part, everyones(RANKS * 12).sum(0).chunk(RANKS)[RANK])
    call(dist.all_to_all_single, whole, data(RANK, RANKS * 12))
    assert_equal(whole, everyones(RANKS * 12).chunk(RANKS, 1)[RANK].flatten())


def test_an_all_to_all_of_rows(call):
    rows = list(range(RANKS))
    output = torch.empty(RANKS * RANK, 3, device=DEVICE)
    call(dist.all_to_all_single, output, data(RANK, sum(rows), 3), [RANK] * RANKS, rows)
    assert_equal(output, everyones(sum(rows), 3).split(rows, 1)[RANK].flatten(0, 1))


def test_objects():
    gathered = [None] * RANKS
    dist.all_gather_object(gathered, {"rank": "r" * RANK})
    assert gathered == [{"rank": "r" * rank} for rank in range(RANKS)]


@pytest.mark.parametrize("device", [None, DEVICE], ids=["plain", "with a device"])
def test_coalesced_calls(device):
    xs, wholes = [data(RANK, n) for n in (1, 7, 100)], [torch.empty(RANKS * n, device=DEVICE) for n in (1, 7, 100)]
    with dist._coalescing_manager(device=device, async_ops=True) as manager:
        for whole, x in zip(wholes, xs):
            dist.all_gather_into_tensor(whole, x)
    manager.wait()
    assert_equal(wholes, [everyones(len(x)).flatten() for x in xs])
    with dist._coalescing_manager(device=device):
        for x in xs:
            dist.all_reduce(x)
    assert_equal(xs, [everyones(len(x)).sum(0) for x in xs])
    with dist._coalescing_manager(device=device):
        for whole, x in zip(wholes, xs):
            dist.reduce_scatter_tensor(x, whole, ReduceOp.MAX)
    assert_equal(xs, [data(RANK, len(x)) for x in xs])


def test_a_batch_in_which_every_rank_sends_first():
    received, own = torch.empty(LARGE, device=DEVICE), torch.empty(12, device=DEVICE)
    ring = [dist.P2POp(dist.isend, data(RANK, LARGE), NEXT), dist.P2POp(dist.irecv, received, PREVIOUS)]
    to_itself = [dist.P2POp(dist.isend, data(RANK), RANK), dist.P2POp(dist.irecv, own, RANK)]
    for work in dist.batch_isend_irecv(ring + to_itself):
        work.wait()
    assert_equal([received, own], [data(PREVIOUS, LARGE), data(RANK)])


def test_a_batch_may_receive_into_what_it_sends():
    x = data(RANK)
    for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, x, PREVIOUS), dist.P2POp(dist.isend, x, NEXT)]):
        work.wait()
    assert_equal(x, data(PREVIOUS))


def test_a_receive_that_is_posted_early_holds_no_collective_up():
    x, y = data(RANK), data(RANK)
    for early in [False, True]:  # the pair meets in its first message
        if RANK == 0:
            work = dist.irecv(x, 1)
        if RANK == 1 and not early:
            dist.send(data(7), 0)
        dist.all_reduce(y)
        if RANK == 1 and early:
            dist.send(data(8), 0)
        if RANK == 0:
            work.wait()
            assert_equal(x, data(7 + early))
    assert_equal(y, everyones().sum(0) * RANKS)


def test_work_is_incomplete_until_the_last_rank_comes():
    store, x = dist.distributed_c10d._get_default_store(), data(RANK)
    dist.barrier()
    if RANK == 1:
        store.wait(["asked"])
    work = dist.all_reduce(x, async_op=True)
    if RANK == 0:
        assert not work.is_completed()
        store.set("asked", "yes")
    while not work.is_completed():
        pass
    assert_equal(x, everyones().sum(0))


def test_futures_chain_and_may_make_calls():
    def again(future):
        return dist.all_reduce(future.value()[0] * 2, async_op=True).get_future().wait()[0]

    result = dist.all_reduce(data(RANK), async_op=True).get_future().then(again).wait()
    assert_equal(result, everyones().sum(0) * 2 * RANKS)


def test_a_finished_call_keeps_no_tensor():
    x, whole = data(RANK), torch.empty(RANKS * 12, device=DEVICE)
    alive = [weakref.ref(x.untyped_storage()), weakref.ref(whole.untyped_storage())]
    dist.all_gather_into_tensor(whole, x, async_op=True).wait()
    del x, whole
    dist.barrier()
    gc.collect()
    assert [each() for each in alive] == [None, None]


REFUSED = {
    "there is no op 'BXOR'": lambda: dist.all_reduce(data(RANK, dtype=torch.int32), ReduceOp.BXOR),
    "cannot reduce bool8": lambda: dist.all_reduce(data(RANK) > 1, ReduceOp.AVG),
    "needs an output of": lambda: dist.all_gather_into_tensor(data(RANK), data(RANK)),
    "from a rank that is named": lambda: dist.recv(data(RANK)),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_call_that_all_ranks_get_wrong_leaves_the_group_healthy(words):
    with pytest.raises(weft.Error, match=words):
        REFUSED[words]()
    x = data(RANK)
    dist.all_reduce(x)
    assert_equal(x, everyones().sum(0))


@pytest.mark.parametrize(
    ("current", "is_used", "taken"), [(0, False, RANK), (0, True, 0), (5, False, 5)], ids=["none", "0", "5"]
)
def test_a_first_barrier_takes_the_current_gpu_if_the_program_has_named_one(current, is_used, taken, monkeypatch):
    options = dist.BarrierOptions()
    options.device = torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda _: is_used, raising=False)
    assert weft.distributed._methods.Methods._barrier_device(None, options).index == taken


def test_a_comm_can_be_made_from_the_group():
    with weft.Comm(dist.group.WORLD) as comm:
        assert (comm.rank, comm.ranks) == (RANK, RANKS)


@on_gpu
def test_an_input_that_is_dropped_with_its_work_is_not_reused_early():
    whole = torch.empty(RANKS * LARGE, device=DEVICE)
    x = data(RANK, LARGE)
    if RANK:
        torch.cuda._sleep(200_000_000)
    dist.all_gather_into_tensor(whole, x, async_op=True)
    del x
    torch.zeros(LARGE, device=DEVICE)
    torch.cuda.synchronize()
    assert_equal(whole, everyones(LARGE).flatten())


@on_gpu
def test_calls_follow_the_callers_stream():
    x = data(RANK)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        first = dist.all_reduce(x.mul_(2), async_op=True)
        dist.all_reduce(x, async_op=True).wait()
        assert_equal(first.get_future().wait()[0].cpu(), everyones().sum(0).cpu() * 2 * RANKS)


@on_gpu
def test_blocking_and_async_calls_in_a_graph():
    x, graph = data(RANK), torch.cuda.CUDAGraph()
    dist.barrier()
    with torch.cuda.graph(graph):
        y = x + 1
        dist.all_reduce(y)
        dist.all_reduce(y, async_op=True).wait()
        z = y * 2
    for step in range(3):
        x.copy_(data(RANK) + step)
        graph.replay()
        assert_equal(z, (everyones() + step + 1).sum(0) * RANKS * 2)
