"""PyTorch's ways of training in parallel, each against the same steps in one process."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from tests.distributed.fixtures import DEVICE, RANK, RANKS, assert_equal, data, everyones

WIDTH, ROWS = 24, 4 * RANKS
COMPILER = "inductor" if DEVICE.type == "cuda" else "aot_eager"


@pytest.fixture(scope="module")
def mesh():
    return init_device_mesh(DEVICE.type, (RANKS,))


def new_model():
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(WIDTH, 48), nn.GELU(), nn.Linear(48, WIDTH)) for _ in range(RANKS)]
    return nn.Sequential(*blocks).to(DEVICE)


def backward(model, rows=slice(None)):
    return lambda x, y: nn.functional.mse_loss(model(x[rows]), y[rows]).backward()


def train(model, step):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for number in range(3):
        optimizer.zero_grad()
        step(data(number, ROWS, WIDTH), data(number + 3, ROWS, WIDTH))
        optimizer.step()
    return [(each.full_tensor() if isinstance(each, DTensor) else each).detach() for each in model.parameters()]


def assert_trained_alike(weights, part=lambda model: model):
    alone = new_model()
    before = copy.deepcopy(alone)
    train(alone, backward(alone))
    torch.testing.assert_close(weights, [each.detach() for each in part(alone).parameters()])
    assert not torch.allclose(weights[0], next(part(before).parameters()))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_ddp(compiled):
    many_buckets = {} if compiled else {"bucket_cap_mb": 0.004, "find_unused_parameters": True}
    model = nn.parallel.DistributedDataParallel(new_model(), **many_buckets)
    called = torch.compile(model, backend=COMPILER) if compiled else model
    assert_trained_alike(train(model, backward(called, slice(RANK, None, RANKS))))


def test_fsdp2(mesh):
    model = new_model()
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    assert_trained_alike(train(model, backward(model, slice(RANK, None, RANKS))))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_tensor_parallelism(mesh, compiled):
    model = new_model()
    for block in model:
        parallelize_module(block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    called = torch.compile(model, backend=COMPILER, fullgraph=True) if compiled else model
    assert_trained_alike(train(model, backward(called)))


@pytest.mark.parametrize("kind", [pipelining.ScheduleGPipe, pipelining.Schedule1F1B], ids=["GPipe", "1F1B"])
def test_a_pipeline(kind):
    block = new_model()[RANK]
    schedule = kind(pipelining.PipelineStage(block, RANK, RANKS, DEVICE), 4, loss_fn=nn.functional.mse_loss)

    def step(x, y):
        schedule.step(*([x] if RANK == 0 else []), target=y if RANK == RANKS - 1 else None)

    assert_trained_alike(train(block, step), lambda model: model[RANK])


def test_compiled_collectives():
    @torch.compile(backend=COMPILER, fullgraph=True)
    def spread(x):
        y = x + 1
        dist.all_reduce(y)
        whole = functional.all_gather_tensor(x, 0, dist.group.WORLD)
        return y * 2, functional.reduce_scatter_tensor(whole, "sum", 0, dist.group.WORLD) + 1

    assert_equal(spread(data(RANK)), ((everyones() + 1).sum(0) * 2, data(RANK) * RANKS + 1))
