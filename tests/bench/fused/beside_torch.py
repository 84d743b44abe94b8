"""The fused call beside an allreduce that is followed by a torch.compile'd add, norm and quantise.

weft run -n 8 python beside_torch.py --ranks 2 4 8 --nccl /path/to/libnccl.so.2

PyTorch brings an NCCL of its own, so name the same library in LD_PRELOAD. The CPU target has no graphs of PyTorch's,
and times eager calls.
"""

import argparse
import array
import contextlib
import ctypes
import functools
import itertools
import statistics
import struct
import time
from collections.abc import Callable, Iterator

import torch

import weft
import weft.torch

EPSILON, LARGEST = 1e-6, 448.0
CALLS, REPLAYS, TIMINGS = 20, 4, 5
# Scratch with which each allreduce is one launch. Two of them are resident together and take part of every SM,
# and on a shared GPU they then wait for a rank whose compiled kernel finds no room.
ROOMY = 96 << 20
DEVICE = weft.torch.use_local_device()

Allreduce = Callable[[torch.Tensor, torch.Tensor], object]


@torch.compile(fullgraph=True, dynamic=False)
def add_norm_quantise(total: torch.Tensor, residual: torch.Tensor, gamma: torch.Tensor) -> tuple[torch.Tensor, ...]:
    residual = total + residual
    x = residual.float()
    norm = (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPSILON) * gamma).to(total.dtype).float()
    scales = norm.abs().amax(-1, keepdim=True).clamp(min=1e-30) / LARGEST
    return residual, (norm * (1 / scales)).clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn), scales


class NcclId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_uint8 * 128),)


@contextlib.contextmanager
def nccl_allreduce(path: str, comm: weft.Comm, least_blocks: int, most_blocks: int) -> Iterator[Allreduce]:
    library, rendezvous, handle = ctypes.CDLL(path), NcclId(), ctypes.c_void_p()

    def call(name: str, *arguments: object) -> None:
        if result := getattr(library, name)(*arguments):
            raise RuntimeError(f"{name} returned {result}")

    def allreduce(x: torch.Tensor, total: torch.Tensor) -> None:
        stream = 0 if DEVICE.type == "cpu" else torch.cuda.current_stream().cuda_stream
        words = map(ctypes.c_size_t, (x.data_ptr(), total.data_ptr(), x.numel()))
        bf16, add = 9, 0
        call("ncclAllReduce", *words, bf16, add, handle, ctypes.c_void_p(stream))

    if comm.rank == 0:
        call("ncclGetUniqueId", ctypes.byref(rendezvous))
    rendezvous = NcclId.from_buffer_copy(comm.bootstrap.broadcast(bytes(rendezvous)))
    unset = -(2**31)  # in an ncclConfig_t as version 2.18 has it
    config = struct.pack("@NIIiiiiPi4x", 48, 0xCAFEBEEF, 21800, unset, unset, least_blocks, most_blocks, 0, unset)
    call("ncclCommInitRankConfig", ctypes.byref(handle), comm.ranks, rendezvous, comm.rank, config)
    yield allreduce
    call("ncclCommDestroy", handle)


def time_on_gpu(comm: weft.Comm, step: Callable[[], object]) -> list[float]:
    graph, timings = torch.cuda.CUDAGraph(), []
    graph.capture_begin(capture_error_mode="thread_local")
    for _ in range(CALLS):
        step()
    graph.capture_end()
    for _ in range(TIMINGS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        comm.bootstrap.barrier()
        graph.replay()  # brings the ranks into step
        start.record()
        for _ in range(REPLAYS):
            graph.replay()
        end.record()
        end.synchronize()
        timings.append(1000 * start.elapsed_time(end) / REPLAYS / CALLS)
    return timings


def microseconds(comm: weft.Comm, step: Callable[[], object]) -> float:
    """The median over the timings, each of which is the slowest rank's."""
    comm.synchronize()
    comm.bootstrap.barrier()
    start = time.perf_counter()
    step()
    comm.synchronize()
    mine = [1e6 * (time.perf_counter() - start)] if DEVICE.type == "cpu" else time_on_gpu(comm, step)
    by_rank = (array.array("d", each) for each in comm.bootstrap.allgather(array.array("d", mine).tobytes()))
    return statistics.median(map(max, zip(*by_rank)))


def drawn(rows: int, width: int) -> list[torch.Tensor]:
    """Two matrices and a gamma, which the compiled steps take for any number of rows."""
    tensors = [torch.randn(shape, device=DEVICE).bfloat16() for shape in [(rows, width), (rows, width), (width,)]]
    for matrix in tensors[:2]:
        torch._dynamo.maybe_mark_dynamic(matrix, 0)
    return tensors


def sum_of(coll: weft.Coll, x: torch.Tensor) -> torch.Tensor:
    total = torch.empty_like(x)
    coll.allreduce(x, total)
    coll.synchronize()
    coll.comm.bootstrap.barrier()
    return total


def measure(
    coll: weft.Coll, allreduces: list[Allreduce], algorithms: list[str], rows: int, width: int
) -> tuple[float, ...]:
    """The best time of the allreduces, in place or not, with the compiled steps after it. Then that of the fused call,
    by default and by each of the algorithms."""
    total, residual, gamma = drawn(rows, width)
    x, new_residual = total.clone(), torch.empty_like(total)
    codes, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), torch.empty(rows, 1, device=DEVICE)
    outputs = {"new_residual": new_residual, "codes": codes, "scales": scales}

    def unfused(allreduce: Allreduce, source: torch.Tensor) -> tuple[torch.Tensor, ...]:
        allreduce(source, total)
        return add_norm_quantise(total, residual, gamma)

    fused = functools.partial(coll.allreduce_rmsnorm, x, residual, gamma, EPSILON, **outputs)
    ours = [microseconds(coll.comm, functools.partial(fused, algorithm=each)) for each in [None, *algorithms]]
    assert torch.equal(new_residual, residual + sum_of(coll, x))
    for allreduce in allreduces:
        _, their_codes, their_scales = unfused(allreduce, x)
        values = codes.float() * scales
        assert (their_codes.float() * their_scales - values).norm() < 0.05 * values.norm()
    ways = itertools.product(allreduces, (x, total))
    return min(microseconds(coll.comm, functools.partial(unfused, *way)) for way in ways), *ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nccl", metavar="PATH")
    parser.add_argument("--ranks", type=int, nargs="+", help="the first so many take part; default all")
    parser.add_argument("--widths", type=int, nargs="+", default=[4096, 7168, 8192])
    parser.add_argument("--rows", type=int, nargs="+", default=[128, 64, 32, 16, 8, 4, 2, 1])
    parser.add_argument("--algorithms", nargs="+", default=[], help="to time the fused call by, besides the default")
    arguments = parser.parse_args()
    cases = list(itertools.product(arguments.widths, arguments.rows))
    ratios: dict[str, list[float]] = {"weft": [], "NCCL": []} if arguments.nccl else {"weft": []}
    if DEVICE.type != "cpu":
        torch.cuda.set_stream(torch.cuda.Stream())  # the default one cannot be captured
    torch._dynamo.config.recompile_limit = len(cases)
    for width, rows in cases:  # so that no rank waits for another's compiler
        add_norm_quantise(*drawn(rows, width))

    with weft.Comm() as world:
        say = functools.partial(print, flush=True) if world.rank == 0 else lambda *words: None
        if not all(0 < ranks <= world.ranks for ranks in arguments.ranks or []):
            parser.error(f"the job has {world.ranks} ranks")
        say("beside ranks width rows ratio   their us", *(f"{each:>8}" for each in ["fused", *arguments.algorithms]))
        for name, ranks in itertools.product(ratios, arguments.ranks or [world.ranks]):
            if not (comm := world.split(0 if world.rank < ranks else None)):
                continue
            with comm, weft.Coll(comm) as coll, contextlib.ExitStack() as stack:
                most = min(64, 128 // comm.topology.ranks_per_device)  # with more, NCCL's kernels are not all resident
                peers = (nccl_allreduce(arguments.nccl, comm, least, most) for least in (1, most))
                allreduces = [stack.enter_context(peer) for peer in peers if name == "NCCL"]
                allreduces = allreduces or [stack.enter_context(weft.Coll(comm, scratch_bytes=ROOMY)).allreduce]
                for width, rows in cases:
                    times = measure(coll, allreduces, arguments.algorithms, rows, width)
                    ratios[name].append(times[0] / times[1])
                    say(f"{name:6}{ranks:6}{width:6}{rows:5}{ratios[name][-1]:6.2f}  ", *(f"{t:8.2f}" for t in times))
                comm.synchronize()
        world.bootstrap.barrier()
        for name, found in ratios.items() if world.rank == 0 else ():
            say(f"beside {name}: geometric mean {statistics.geometric_mean(found):.2f}, least {min(found):.2f}")


if __name__ == "__main__":
    main()
