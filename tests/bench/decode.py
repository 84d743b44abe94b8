"""The time a token of a captured decode step of a Llama-shaped model, split by tensor parallelism.

torchrun --nproc-per-node RANKS decode.py [--library NAME=PATH]...

Each layer has two allreduces. They go by each backend of torch.distributed, by a coll, by each library that has NCCL's
ABI, and by nothing, which gives the floor. The graphs take turns within one run, and their results must agree.
"""

import argparse
import ctypes
import statistics
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

import weft.distributed
import weft.torch

WIDTH, INNER, HEADS, SHARED_HEADS, HEAD, CONTEXT = 4096, 14336, 32, 8, 128, 512  # Llama 3 8B
NCCL_BFLOAT16, NCCL_SUM = 9, 0

Allreduce = Callable[[Tensor], Tensor]


def by_backend(name: str) -> Allreduce:
    group = dist.new_group(backend=name)

    def allreduce(x: Tensor) -> Tensor:
        dist.all_reduce(x, group=group)
        return x

    return allreduce


def by_coll() -> Allreduce:
    """Out of place, as the engines' plugins call it."""
    coll = weft.Coll(weft.Comm(dist.group.WORLD))

    def allreduce(x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        coll.allreduce(x, y)
        return y

    return allreduce


def by_library(path: str) -> Allreduce:
    class Id(ctypes.Structure):
        _fields_ = [("bytes", ctypes.c_uint8 * 128)]

    def check(result: int) -> None:
        if result:
            raise RuntimeError(f"{path} has returned {result}")

    library, made, comm = ctypes.CDLL(path), Id(), ctypes.c_void_p()
    if dist.get_rank() == 0:
        check(library.ncclGetUniqueId(ctypes.byref(made)))
    shared = [bytes(made)]
    dist.broadcast_object_list(shared)
    check(
        library.ncclCommInitRank(
            ctypes.byref(comm), dist.get_world_size(), Id.from_buffer_copy(shared[0]), dist.get_rank()
        )
    )

    def allreduce(x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        source, result, stream = map(
            ctypes.c_void_p, (x.data_ptr(), y.data_ptr(), torch.cuda.current_stream().cuda_stream)
        )
        check(library.ncclAllReduce(source, result, ctypes.c_size_t(x.numel()), NCCL_BFLOAT16, NCCL_SUM, comm, stream))
        return y

    return allreduce


def random(*shape: int, scale: float = 1.0) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda").mul_(scale)


class Layer:
    """This rank's part. The cache of keys and values stays as it is, so that every replay does the same."""

    def __init__(self, ranks: int, batch: int) -> None:
        self.heads, self.shared_heads = HEADS // ranks, SHARED_HEADS // ranks
        self.qkv = random((self.heads + 2 * self.shared_heads) * HEAD, WIDTH, scale=WIDTH**-0.5)
        self.out = random(WIDTH, self.heads * HEAD, scale=0.1 * WIDTH**-0.5)
        self.gate_up = random(2 * INNER // ranks, WIDTH, scale=WIDTH**-0.5)
        self.down = random(WIDTH, INNER // ranks, scale=0.1 * INNER**-0.5)
        self.keys, self.values = random(2, batch, self.shared_heads, CONTEXT, HEAD)

    def __call__(self, x: Tensor, allreduce: Allreduce) -> Tensor:
        batch = len(x)
        queries = functional.linear(functional.rms_norm(x, [WIDTH]), self.qkv)[:, : self.heads * HEAD]
        grouped = queries.view(batch, self.shared_heads, -1, HEAD)
        attended = functional.scaled_dot_product_attention(grouped, self.keys[:batch], self.values[:batch])
        x = x + allreduce(functional.linear(attended.reshape(batch, -1), self.out))
        gate, up = functional.linear(functional.rms_norm(x, [WIDTH]), self.gate_up).chunk(2, -1)
        return x + allreduce(functional.linear(functional.silu(gate) * up, self.down))


def capture(layers: list[Layer], tokens: Tensor, allreduce: Allreduce) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    dist.barrier()
    layers[0](tokens, allreduce)
    torch.cuda.synchronize()
    graph, x = torch.cuda.CUDAGraph(), tokens
    with torch.cuda.graph(graph):
        for layer in layers:
            x = layer(x, allreduce)
    return graph, x


def replay_ms(graph: torch.cuda.CUDAGraph, replays: int = 5) -> float:
    """Of the slowest rank."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    dist.barrier()
    graph.replay()
    start.record()
    for _ in range(replays):
        graph.replay()
    end.record()
    end.synchronize()
    slowest = torch.tensor(start.elapsed_time(end) / replays)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backends", nargs="+", default=["weft", "nccl"])
    parser.add_argument("--library", action="append", default=[], metavar="NAME=PATH")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16, 128])
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    weft.torch.use_local_device()
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    ways = {name: by_backend(name) for name in arguments.backends} | {"weft.Coll": by_coll()}
    ways |= {name: by_library(path) for name, path in (each.split("=") for each in arguments.library)}
    torch.manual_seed(1 + rank)
    layers = [Layer(ranks, max(arguments.batches)) for _ in range(arguments.layers)]
    for batch in arguments.batches:
        torch.manual_seed(0)
        tokens = random(batch, WIDTH)
        # The floor goes first: under MPS a GEMM's first launch can wait for a peer's allreduce, which waits for it.
        graphs = {name: capture(layers, tokens, way) for name, way in ({"nothing": lambda x: x} | ways).items()}
        rounds = [[replay_ms(graph) for graph, _ in graphs.values()] for _ in range(arguments.rounds)]
        first, *others = (graphs[name][1].float() for name in ways)
        assert all((other - first).norm() < 0.02 * first.norm() for other in others), "the results differ"
        if rank == 0:
            times = (f"{name} {statistics.median(each):.3f}" for name, each in zip(graphs, zip(*rounds)))
            print(f"{ranks} ranks, batch {batch}, ms a token:", ", ".join(times), flush=True)
    del graphs  # NCCL ends a comm only after its graphs
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
