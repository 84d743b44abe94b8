"""PyTorch's tensors, on both ranks of a torchrun, on whichever target is the default."""

import gc

import pytest
import torch
import torch.distributed as dist

import weft
import weft.torch

DEVICE = weft.torch.use_local_device()
RANK = weft.placement().rank


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(DEVICE.type == "cpu", reason="needs a GPU")(test))


@pytest.fixture(scope="module")
def comm():
    with weft.Comm() as comm:
        yield comm
        comm.synchronize()


@pytest.fixture(scope="module")
def coll(comm):
    return weft.torch.Coll(comm, scratch_bytes=8 << 20)


def mine(*shape, dtype=torch.float32):
    return torch.full(shape, RANK + 1, device=DEVICE).to(dtype)


def test_a_gloo_group_and_a_part_of_it():
    dist.init_process_group("gloo")
    groups = [dist.new_group([rank]) for rank in range(2)]
    with weft.Comm(dist.group.WORLD, device=DEVICE) as both, weft.Comm(groups[RANK]) as alone:
        assert (both.rank, both.ranks, alone.rank, alone.ranks) == (RANK, 2, 0, 1)
        theirs = torch.randn(1000, generator=torch.Generator().manual_seed(RANK))
        ours = theirs.to(DEVICE, copy=True)
        weft.Coll(both).allreduce(ours)
        dist.all_reduce(theirs)
        assert torch.equal(ours.cpu(), theirs)
    with pytest.raises(weft.DTypeError, match="that this process is in"):
        weft.Comm(groups[1 - RANK])
    with pytest.raises(weft.PeerLostError if RANK else weft.InvalidError, match="rank 0" if RANK else "absent0"):
        weft.Comm(dist.group.WORLD, interface="absent0")
    with pytest.raises(weft.InvalidError if RANK else weft.PeerLostError, match="timeout_ms" if RANK else "rank 1"):
        weft.Comm(dist.group.WORLD, timeout_ms=-RANK)
    dist.destroy_process_group()


def test_every_type(coll):
    wide = "float16 bfloat16 float32 float64 int8 uint8 int32 uint32 int64 uint64"
    for name in f"{wide} float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz".split():
        x = mine(5, dtype=getattr(torch, name))
        coll.allreduce(x, op="product")
        assert x.cpu().double().tolist() == [2] * 5, name


def test_views_parameters_and_masks(coll):
    weight, mask = torch.nn.Parameter(mine(3, 2)), mine(4) > 1
    coll.allreduce(weight[1:2])
    coll.broadcast(mask, root=1)
    assert weight[:, 1].tolist() == [RANK + 1, 3, RANK + 1]
    assert mask.all()


def test_a_pytorch_from_before_the_exchange_table(coll):
    class Old(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    x = mine(3).as_subclass(Old).requires_grad_()
    coll.allreduce(x)
    assert x.tolist() == [3] * 3


def test_refusals(coll):
    x, freed = mine(4, 4), mine(8)[4:]
    freed.untyped_storage().resize_(0)
    for error, bad in [
        (weft.StrideError, x.T),
        (weft.StrideError, x[0].expand(4, 4)),
        (weft.DTypeError, x.short()),
        (weft.InvalidError, x.to("meta")),
        (weft.InvalidError, x.to_sparse()),
        (weft.DTypeError, x[0, :1].cfloat().conj().imag),
        (weft.SizeError, freed),
    ]:
        with pytest.raises(error):
            coll.allreduce(bad)
    with pytest.raises(weft.DTypeError, match="resolve_conj"):
        coll.broadcast(x.cfloat().conj())
    with pytest.raises(weft.DeviceError):
        weft.Comm(device=torch.device("cuda" if DEVICE.type == "cpu" else "cpu"))


def test_a_symmetric_tensor_lasts_as_long_as_its_views(comm, coll):
    view = comm.symmetric((4, 1 << 14), torch.bfloat16)[2]
    place = weft.Buffer(view.data_ptr(), 1, "u8")
    gc.collect()
    comm.trim()
    coll.allreduce(view.fill_(RANK + 1))
    assert view.device == DEVICE and view.eq(3).all()
    assert weft.Window.find(comm, place)[1] == 4 << 14
    del view
    assert weft.Window.find(comm, place) is None
    assert comm.symmetric((0, 3), torch.float32).shape == (0, 3)


def test_the_ops_keep_pytorchs_rules(coll):
    options = weft.torch._flatten({})
    arguments = coll._order, coll._number, mine(3), mine(6), "sum", 0, *options
    torch.library.opcheck(torch.ops.weft.allgather.default, arguments, test_utils=["test_schema", "test_faketensor"])


def model(coll, x):
    y, whole, part = x * 2, x.new_empty(2, *x.shape), torch.empty_like(x)
    coll.allreduce(y, op="premultiplied_sum", factor=0.5, algorithm="one_shot")
    coll.allgather(y + RANK, whole)
    coll.reduce_scatter(whole, part, "max")
    sent = x + 10
    coll.broadcast(sent, root=0)  # rank 0 makes no use of this, and must still take part
    coll.barrier()
    uneven, heard = x.new_empty(3), torch.empty_like(x)
    coll.allgatherv(x[: RANK + 1], uneven, [1, 2])
    coll.sendrecv([(part, 1 - RANK)], [(heard, 1 - RANK)])
    first, second, copy = x + 1, x + 2, torch.empty_like(x)
    coll.allreduce([first, second], op="max")
    coll.group([weft.Call("broadcast", x, copy, root=1), weft.Call("allreduce", copy)])
    return heard + uneven.sum() + (sent if RANK else 0) + 100 * first + 1000 * second + 10000 * copy


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_torch_compile_makes_one_graph_of_every_kind_of_call(coll, backend):
    compiled = torch.compile(model, fullgraph=True, backend=backend, dynamic=True)
    for count in (4, 6):
        expected = [3 + (1 - RANK) + 5 + 11 * RANK + 44300] * count
        assert compiled(coll, mine(count)).tolist() == model(coll, mine(count)).tolist() == expected


def test_a_refusal_in_a_compiled_call_reaches_the_other_rank(comm):
    child = comm.split(0, RANK)
    coll = weft.torch.Coll(child, scratch_bytes=2 << 20)
    gather = torch.compile(lambda x, y: coll.allgather(x, y), fullgraph=True, backend="aot_eager")
    with pytest.raises(weft.MismatchError if RANK else weft.SizeError):
        gather(mine(4), mine(7 + RANK))
        child.synchronize()
    with pytest.raises(weft.MismatchError, match="rank 0 called allgather, which was refused"):
        child.synchronize()


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, coll, x):
        ctx.coll, y = coll, x.clone()
        coll.allreduce(y)
        return y

    @staticmethod
    def backward(ctx, gradient):
        total = gradient.clone(memory_format=torch.contiguous_format)
        ctx.coll.allreduce(total)
        return None, total


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_layer_with_calls_in_both_passes_may_run_twice(coll, backend):
    layer = torch.compile(lambda x: Sum.apply(coll, x * 3), fullgraph=True, backend=backend)
    x = mine(4).requires_grad_()
    y = layer(layer(x))
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([54] * 4, [36] * 4)


def test_a_window_outlasts_a_change_of_its_tensors_data(comm):
    for wrap in (lambda x: x, lambda x: weft.Buffer(x, 4, "f32")):
        weight = comm.symmetric(4, torch.float32)
        storage = torch.multiprocessing.reductions.StorageWeakRef(weight.untyped_storage())
        with weft.Window.register(comm, wrap(weight)):
            weight.data = mine(4)  # as Module.to does
            assert not storage.expired()


def test_a_tensor_that_only_wraps_others_is_refused(coll):
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(8, device=DEVICE)[2:]
    with pytest.raises(weft.DTypeError, match="is a FakeTensor"):
        coll.allreduce(fake)


@pytest.mark.skipif(DEVICE.type != "cpu", reason="is for the CPU target")
def test_the_cpu_has_no_pool(comm):
    with pytest.raises(weft.UnsupportedError, match="use comm.symmetric"):
        weft.torch.MemPool(comm)


@on_gpu
def test_a_tensor_on_the_cpu_is_refused(coll):
    with pytest.raises(weft.DeviceError, match="is on the CPU"):
        coll.allreduce(torch.ones(4))


@on_gpu
def test_calls_go_on_the_current_stream(coll):
    x, y = torch.zeros(4, device=DEVICE), torch.zeros(4, device=DEVICE)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        coll.allreduce(x.fill_(RANK + 1))
        torch.cuda._sleep(200_000_000)
        coll.allreduce(weft.Buffer(y.fill_(RANK + 1).data_ptr(), 4, "f32"))
        assert x.tolist() == y.tolist() == [3] * 4


@on_gpu
def test_a_graph_sums_new_inputs_at_each_replay(coll):
    x, graph = mine(1000), torch.cuda.CUDAGraph()
    (x * 2).sum().item()
    with torch.cuda.graph(graph):
        y = x * 2
        coll.allreduce(y)
    for step in range(3):
        x.fill_(step + RANK)
        graph.replay()
        assert y.eq(2 * (2 * step + 1)).all()


@on_gpu
def test_torch_compile_with_graphs(coll):
    def doubled_sum(x):
        y = x * 2
        coll.allreduce(y)
        return y + 1

    compiled = torch.compile(doubled_sum, fullgraph=True, mode="reduce-overhead")
    for step in range(4):
        assert compiled(mine(64) + step).eq(7 + 4 * step).all()
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@on_gpu
def test_expandable_segments_before_and_during_a_capture(coll):
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    before, graph = mine(1 << 23), torch.cuda.CUDAGraph()
    (before + 1).sum().item()
    with torch.cuda.graph(graph):
        during = before + 1
        coll.allreduce(during)
    coll.allreduce(before)
    graph.replay()
    torch.cuda.memory._set_allocator_settings("expandable_segments:False")
    assert before.eq(3).all() and during.eq(8).all()


@on_gpu
def test_ordinary_code_in_a_pool_lands_in_windows(comm, coll):
    pool = weft.torch.MemPool(comm)
    with pool.use():
        spare = [torch.empty(32 << 20, dtype=torch.uint8, device=DEVICE) for _ in range(RANK)]
        x = mine(1 << 22) * 2
    assert all(weft.Window.find(comm, each) for each in [x, *spare])
    coll.allreduce(x)
    assert x.eq(6).all()
    del x
    with pool.use():
        assert weft.Window.find(comm, mine(1 << 22))


@on_gpu
def test_cupy_arrays_streams_and_kernels(comm, coll):
    cupy = pytest.importorskip("cupy")
    source = """#include <weft/device/channel.h>
    extern "C" __global__ void swap(weft_channel peer, unsigned long long bytes) {
      weft_put_signal_flush(weft_block(), &peer, bytes, 0, bytes);
      weft_wait(weft_block(), &peer);
    }"""
    swap = cupy.RawKernel(source, "swap", options=("-std=c++17", f"-I{weft.get_include()}"))
    window = weft.Window(comm, 16)
    words, (channel,) = window.array(cupy.int64), window.channels([1 - RANK])
    with cupy.cuda.Stream(non_blocking=True):
        words[0] = 10 + RANK
        swap((1,), (64,), (channel, cupy.uint64(8)))
        x = words * (RANK + 1)
        coll.allreduce(x)
        assert x.tolist() == [32, 31]


def test_a_kernel_of_ones_own_takes_tensors_and_handles(comm):
    window, out = weft.Window(comm, 128 + comm.barrier_bytes(2)), torch.zeros(1, dtype=torch.int64, device=DEVICE)
    peek = weft.Module(comm, "tests/python/kernels.cu").kernel("peek")
    window.array(torch.int64)[0] = 10 + RANK
    peek.launch(window.view(), window.barrier(2, offset=128), window.flags(2, offset=8), out)
    comm.synchronize()
    assert out.item() == 11 - RANK
