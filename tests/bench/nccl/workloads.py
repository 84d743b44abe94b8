"""One rank of train.py: PyTorch as its users write it, with no knowledge of weft."""

import json
import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

WORDS, WIDTH, LENGTH, BATCH, LAYERS = 4096, 512, 128, 8, 4
STEPS, WARM_UP = 30, 10


def transformer(device: torch.device, words: int = WORDS, width: int = WIDTH, layers: int = LAYERS) -> nn.Sequential:
    torch.manual_seed(0)
    with device:
        blocks = [
            nn.TransformerEncoderLayer(width, width // 64, 4 * width, dropout=0.0, batch_first=True)
            for _ in range(layers)
        ]
        return nn.Sequential(nn.Embedding(words, width), *blocks, nn.Linear(width, words))


def replicated(model: nn.Sequential) -> nn.Module:
    """Small buckets and a search for unused parameters keep many allreduces waiting beside the backward pass."""
    model.register_parameter("unused", nn.Parameter(torch.zeros(WIDTH, device=model[0].weight.device)))
    return DistributedDataParallel(model, bucket_cap_mb=1, find_unused_parameters=True)


def sharded(model: nn.Sequential) -> nn.Module:
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for layer in model[1:-1]:
        fully_shard(layer, mp_policy=policy)
    return fully_shard(model, mp_policy=policy)


def train(model: nn.Module, device: torch.device) -> dict[str, object]:
    """Each rank has batches of its own, so the losses depend on the gradients having been averaged."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    batches = torch.Generator().manual_seed(dist.get_rank())
    losses, seconds = [], []
    for _ in range(STEPS):
        words = torch.randint(WORDS, (BATCH, LENGTH), generator=batches).to(device)
        began = time.perf_counter()
        loss = nn.functional.cross_entropy(model(words).float().flatten(0, 1), ((words + 1) % WORDS).flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss = loss.detach()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        losses.append(loss.item())
        seconds.append(time.perf_counter() - began)
    return {"losses": losses, "step_ms": 1000 * statistics.median(seconds[WARM_UP:])}


def check_subgroups(rank: int, ranks: int, device: torch.device) -> None:
    members = [list(range(parity, ranks, 2)) for parity in (0, 1)]
    groups = [dist.new_group(listed) for listed in members]
    value = torch.full((1000,), rank + 1.0, device=device)
    dist.all_reduce(value, group=groups[rank % 2])
    assert value.eq(sum(r + 1 for r in members[rank % 2])).all()


def check_messages(rank: int, ranks: int, device: torch.device) -> None:
    after, before = (rank + 1) % ranks, (rank - 1) % ranks
    sent = torch.arange(5_000_000, device=device) + rank
    received = torch.empty_like(sent)
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, sent, after), dist.P2POp(dist.irecv, received, before)]):
        work.wait()
    assert torch.equal(received, sent - rank + before)
    if rank == 0:  # a lone send, for which PyTorch makes a comm of the pair
        dist.send(sent[:7], 1)
    elif rank == 1:
        dist.recv(received[7:14], 0)
        assert torch.equal(received[7:14], sent[:7] - 1)


def check_uneven_all_to_all(rank: int, ranks: int, device: torch.device) -> None:
    def part(source: int, target: int) -> torch.Tensor:
        return torch.full(((source + 2 * target) % 3 * 1001,), 100.0 * source + target, device=device)

    sent, wanted = [part(rank, r) for r in range(ranks)], [part(r, rank) for r in range(ranks)]
    received = torch.empty_like(torch.cat(wanted))
    dist.all_to_all_single(received, torch.cat(sent), [len(p) for p in wanted], [len(p) for p in sent])
    assert torch.equal(received, torch.cat(wanted))


def check_graph(rank: int, ranks: int, device: torch.device) -> None:
    value = torch.zeros(4096, device=device)
    dist.all_reduce(value)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(value)
    for replay in range(10):
        value.fill_(rank + replay)
        graph.replay()
        assert value.eq(ranks * replay + ranks * (ranks - 1) // 2).all()


def check_three_comms(rank: int, ranks: int, device: torch.device) -> None:
    """Each rank delays each comm's stream by another number of matrix products, which need whole SMs."""
    groups, streams = [dist.new_group() for _ in range(3)], [torch.cuda.Stream() for _ in range(3)]
    matrix = torch.ones(4096, 4096, dtype=torch.bfloat16, device=device)
    for count in (256, 1 << 17, 1 << 24):
        values = [torch.empty(count, device=device) for _ in groups]
        for turn in range(10):
            for i, (group, stream, value) in enumerate(zip(groups, streams, values, strict=True)):
                with torch.cuda.stream(stream):
                    for _ in range(1 + 8 * ((i + turn + rank) % 3)):
                        matrix @ matrix
                    value.fill_(1.0)
                    for _ in range(2):
                        dist.all_reduce(value, group=group)
                if turn == 0:  # kernels are loaded at their first launch, which can wait for those that are running
                    torch.cuda.synchronize()
            torch.cuda.synchronize()
            assert all(value.eq(ranks**2).all() for value in values)


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    results = {
        "DDP": train(replicated(transformer(device)), device),
        "FSDP2": train(sharded(transformer(device)), device),
    }
    for check in (check_subgroups, check_messages, check_uneven_all_to_all, check_graph, check_three_comms):
        check(rank, ranks, device)
    dist.destroy_process_group()
    if rank == 0:
        with open(sys.argv[1], "w") as file:
            json.dump(results, file)


if __name__ == "__main__":
    main()
