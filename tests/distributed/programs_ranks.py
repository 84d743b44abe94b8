"""What training programs do around their steps: hooks, uneven inputs, meshes, checkpoints and objects."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Shard, distribute_tensor

from tests.distributed.fixtures import DEVICE, NEXT, PREVIOUS, RANK, RANKS, assert_equal, data, everyones


def linear():
    """The gradient of its output's sum is its input."""
    model = nn.Linear(12, 1, bias=False, device=DEVICE)
    nn.init.zeros_(model.weight)
    return model


def test_a_hook_of_ddp():
    model = nn.parallel.DistributedDataParallel(linear())
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    model(data(RANK) * RANKS).sum().backward()
    assert_equal(model.module.weight.grad[0], everyones().sum(0))


@pytest.mark.parametrize("by_all", [True, False], ids=["divided by all ranks", "by those with inputs"])
def test_ddp_with_uneven_inputs(by_all):
    model = nn.parallel.DistributedDataParallel(linear())
    with model.join(divide_by_initial_world_size=by_all):
        for _ in range(3 if RANK == 0 else 1):
            model.zero_grad()
            model(data(RANK) * RANKS).sum().backward()
    if RANK == 0:
        torch.testing.assert_close(model.module.weight.grad[0], data(0) * (1 if by_all else RANKS))


def test_a_sharded_optimizer():
    model = nn.parallel.DistributedDataParallel(linear())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=1)
    model(data(RANK) * RANKS).sum().backward()
    optimizer.step()
    torch.testing.assert_close(model.module.weight.detach()[0], -everyones().sum(0))


@pytest.mark.parametrize("shape", [(1, RANKS), (RANKS, 1)], ids=str)
def test_hsdp(shape):
    model = fully_shard(linear(), mesh=init_device_mesh(DEVICE.type, shape, mesh_dim_names=("copies", "shards")))
    model(data(RANK)).sum().backward()
    torch.testing.assert_close(model.weight.grad.full_tensor()[0], everyones().mean(0))


def test_a_checkpoint_is_loaded_with_other_shards(tmp_path):
    mesh, folder = init_device_mesh(DEVICE.type, (RANKS,)), [tmp_path]
    dist.broadcast_object_list(folder)
    checkpoint.save({"x": distribute_tensor(data(0, 7, 5), mesh, [Shard(0)])}, checkpoint_id=folder[0])
    state = {"x": distribute_tensor(data(1, 7, 5), mesh, [Shard(1)])}
    checkpoint.load(state, checkpoint_id=folder[0])
    assert_equal(state["x"].redistribute(placements=[Shard(0)]).full_tensor(), data(0, 7, 5))


def test_objects_are_sent():
    received = [None, None]
    if RANK == 0:
        dist.send_object_list(["one", {2: 3}], 1)
    if RANK == 1:
        dist.recv_object_list(received, 0)
        assert received == ["one", {2: 3}]


def test_a_functional_collectives_result_goes_into_other_calls():
    """A row-parallel layer gives such a tensor, which a pipeline then sends."""

    def pending():
        return functional.all_reduce(data(RANK), "sum", dist.group.WORLD)

    total, x, received = everyones().sum(0), pending(), data(RANK)
    assert isinstance(x, functional.AsyncCollectiveTensor)
    dist.all_reduce(x)
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, pending(), NEXT), dist.P2POp(dist.irecv, received, PREVIOUS)]
    ):
        work.wait()
    whole, parts = data(RANK, RANKS * 12), [pending() for _ in range(RANKS)]
    dist.all_gather_into_tensor(whole, pending())
    dist.all_gather(parts, data(RANK))
    assert_equal([x + 0, received, whole, torch.stack(parts)], [total * RANKS, total, total.repeat(RANKS), everyones()])


def test_coalesced_calls_may_differ_in_their_types():
    flags, x = data(RANK) > 3, data(RANK)
    with dist._coalescing_manager():
        dist.all_reduce(flags), dist.all_reduce(x)
    assert_equal([flags, x], [(everyones() > 3).any(0), everyones().sum(0)])


def test_a_batch_leaves_another_threads_calls_alone():
    """Such as those of a checkpoint that is saved in the background."""
    x = data(RANK)
    dist.group.WORLD._start_coalescing(DEVICE)
    with ThreadPoolExecutor() as pool:
        pool.submit(dist.all_reduce, x).result()
    seen = x.clone()
    dist.group.WORLD._end_coalescing(DEVICE)
    assert_equal(seen, everyones().sum(0))


def test_a_message_outlasts_its_senders_group():
    group, x = dist.new_group(), data(RANK)
    for _ in range(2 - RANK):  # rank 1 takes the second one later
        (dist.recv if RANK else dist.send)(x, 1 - RANK, group)
    if RANK == 0:
        dist.destroy_process_group(group)
    dist.barrier()
    if RANK == 1:
        dist.recv(x.zero_(), 0, group)
        assert_equal(x, data(0))
    if RANK:
        dist.destroy_process_group(group)
