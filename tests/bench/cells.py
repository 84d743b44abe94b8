"""Checks and times the cells of a run of `weft bench --seed` again, through weft's Python interface.

weft run -n RANKS weft bench --seed N --library LIBNCCL -J cells.json
weft run -n RANKS python cells.py cells.json

A ratio is the best library's time in the file over Python's. That library was called from C, so in an eager cell only
weft pays for the interpreter. On the CPU target every cell is eager.
"""

import argparse
import json
import math
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import torch

import weft
import weft.torch

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f64": torch.float64,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "u32": torch.uint32,
    "i64": torch.int64,
    "u64": torch.uint64,
}
IN_PARTS, OUT_PARTS = {"reduce_scatter", "scatter", "alltoall"}, {"allgather", "gather", "alltoall"}
PERIOD = 1021  # of each rank's input; a prime, so that data from the wrong place shows
SLOT, TIMINGS, REPLAYS = 512, 5, 2


def slot_bytes(cell: dict) -> int:
    offset = max(cell["in_offset"], cell["out_offset"]) * TYPES[cell["type"]].itemsize
    return math.ceil((cell["bytes"] + offset) / SLOT) * SLOT


def reduced(op: str, operands: torch.Tensor) -> torch.Tensor:
    if op == "premultiplied_sum":
        operands = operands * (1 + torch.arange(len(operands))[:, None] % 2)
    reduce = {"product": torch.prod, "min": torch.amin, "max": torch.amax}.get(op, torch.sum)
    return reduce(operands, 0).double() / (len(operands) if op == "average" else 1)


class Trial:
    """A cell's calls, on buffers that lie as those of `weft bench` do. They are kept as bytes."""

    def __init__(self, cell: dict, coll: weft.Coll, rank: int, memory: list[torch.Tensor]) -> None:
        self.cell, self.coll, self.rank, self.name = cell, coll, rank, cell["collective"]
        self.dtype = TYPES[cell["type"]]
        self.part = cell["count"] * self.dtype.itemsize
        self.buffers = [self.place(memory, call * slot_bytes(cell)) for call in range(cell["group"])]
        self.arrays = [(source.view(self.dtype), target.view(self.dtype)) for source, target in self.buffers]
        self.options = {key: cell[key] for key in ("op", "root") if cell[key] not in ("none", -1)}
        self.factor = {"factor": 1 + rank % 2} if cell["op"] == "premultiplied_sum" else {}
        self.calls = [weft.Call(self.name, *pair, **self.options) for pair in self.arrays if self.name != "sendrecv"]

    def place(self, memory: list[torch.Tensor], start: int) -> tuple[torch.Tensor, torch.Tensor]:
        source = memory[0][start + self.cell["in_offset"] * self.dtype.itemsize :]
        target = memory[1][start + self.cell["out_offset"] * self.dtype.itemsize :]
        if self.cell["placement"] == "in_place":
            mine = target[self.rank * self.part :] if self.name in IN_PARTS ^ OUT_PARTS else target
            source, target = (target, mine) if self.name in IN_PARTS else (mine, target)
        lengths = [self.cell["bytes"] if self.name in parts else self.part for parts in (IN_PARTS, OUT_PARTS)]
        return source[: lengths[0]], target[: lengths[1]]

    def call(self) -> None:
        if self.name == "sendrecv":
            after, before = ((self.rank + step) % self.cell["ranks"] for step in (1, -1))
            sends, receives = [(s, after) for s, _ in self.arrays], [(t, before) for _, t in self.arrays]
            self.coll.sendrecv(sends=sends, receives=receives)
        elif len(self.calls) > 1:
            self.coll.group(self.calls, **self.factor)
        else:
            getattr(self.coll, self.name)(*self.arrays[0], **self.options, **self.factor)

    def repeated(self, pattern: torch.Tensor, start: int, like: torch.Tensor) -> torch.Tensor:
        exact = pattern if self.dtype.is_floating_point else pattern.long()
        period = exact.to(self.dtype).view(torch.uint8)
        return period.roll(-start).to(like.device).repeat(len(like) // len(period) + 1)[: len(like)]

    def patterns_of_output(self, operands: torch.Tensor) -> list[torch.Tensor]:
        if self.name in ("reduce", "gather") and self.rank != self.cell["root"]:
            return []
        if self.cell["op"] != "none":
            return [reduced(self.cell["op"], operands)]
        if self.name in OUT_PARTS:
            return list(operands)
        return [operands[self.rank - 1 if self.name == "sendrecv" else self.cell["root"]]]

    def is_right(self, work: Callable[[], None]) -> bool:
        """Runs `work` on new inputs, which are so small that no partial result is rounded."""
        shape = len(self.buffers), self.cell["ranks"], PERIOD
        inputs = torch.randint(8, shape)
        if self.cell["op"] == "product":
            inputs = 1 + inputs % 2 * (torch.arange(shape[1])[:, None] < 6)
        for (source, target), operands in zip(self.buffers, inputs, strict=True):
            target.fill_(0xFF)
            source.copy_(self.repeated(operands[self.rank], 0, source))
        work()
        start = self.rank * self.part if self.name in IN_PARTS else 0
        return all(
            torch.equal(part, self.repeated(pattern, start, part))
            for (_, target), operands in zip(self.buffers, inputs, strict=True)
            for part, pattern in zip(target.split(self.part), self.patterns_of_output(operands), strict=False)
        )


def captured(work: Callable[[], None], calls: int) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    for _ in range(calls):
        work()
    graph.capture_end()
    return graph.replay


def allocate(comm: weft.Comm, memory: str, size: int, device: torch.device) -> torch.Tensor:
    if memory == "window":
        return comm.symmetric((size,), torch.uint8)
    return torch.empty(size, dtype=torch.uint8, device=device)


def hold(comm: weft.Comm, coll: weft.Coll, memory: str, eager: bool, buffer: torch.Tensor) -> object:
    """What keeps the buffer registered, if it is to be. For graphs that is one more, which never runs."""
    if memory == "local":
        return weft.Registration(comm, buffer)
    return None if eager or buffer.is_cpu else captured(lambda: coll.allreduce(buffer.view(torch.float32)), 1)


def time_of(work: Callable[[], None], repeats: int, device: torch.device) -> float:
    """Microseconds. The untimed work brings the ranks into step. If the host is slower than the GPU, its time counts."""
    work()
    if device.type == "cpu":
        return 1e6 * timeit.timeit(work, number=repeats) / repeats
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(repeats):
        work()
    stop.record()
    stop.synchronize()
    return 1e3 * start.elapsed_time(stop) / repeats


def measure(trial: Trial, device: torch.device) -> tuple[float, bool]:
    """The median of the slowest rank's times, and whether every rank's results are right."""
    calls = trial.cell["results"][0]["calls"]
    if trial.cell["eager"] or device.type == "cpu":
        right = trial.is_right(trial.call)
        times = [time_of(trial.call, calls * REPLAYS, device) for _ in range(TIMINGS)]
    else:
        right = trial.is_right(captured(trial.call, 1))
        replay = captured(trial.call, calls)
        times = [time_of(replay, REPLAYS, device) / calls for _ in range(TIMINGS)]
    worst = torch.tensor([*times, not right], dtype=torch.float32, device=device)
    trial.coll.allreduce(worst, op="max")
    *times, wrong = worst.tolist()
    return statistics.median(times), not wrong


def best_library(cell: dict) -> float:
    times = [r["us"] for r in cell["results"] if r["role"] == "library" and "us" in r and not r["wrong"]]
    return min(times, default=math.inf)


def report(cells: list[dict]) -> None:
    print(
        f"# {'cell':>4} {'collective':14} {'type':5} {'op':7} {'size':>9} group launch   Python        C  library ratio"
    )
    for c in sorted(cells, key=lambda c: c["ratio"]):
        print(
            f"{c['cell']:6} {c['collective']:14} {c['type']:5} {c['op']:7.7} {c['bytes']:9} {c['group']:5} "
            f"{'eager' if c['eager'] else 'graph':>6} {c['us']:8.2f} {c['results'][0]['us']:8.2f} "
            f"{best_library(c):8.2f} {c['ratio']:5.2f}{'' if c['right'] else ' FAILED'}"
        )
    for kind, eager in {"captured": [False], "eager": [True], "all": [False, True]}.items():
        if some := [c for c in cells if c["eager"] in eager and math.isfinite(c["ratio"])]:
            mean, worst = statistics.geometric_mean(c["ratio"] for c in some), min(some, key=lambda c: c["ratio"])
            print(
                f"# {kind}: the geometric mean is {mean:.2f} over {len(some)} cells; "
                f"the worst is {worst['ratio']:.2f}, in cell {worst['cell']}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--cell", type=int, nargs="+", help="only the cells of these numbers")
    arguments = parser.parse_args()
    lines = [json.loads(line) for line in arguments.file.read_text().splitlines()]
    cells = [c for c in lines if "cell" in c and "us" in c["results"][0] and c["type"] in TYPES]
    cells = [c for c in cells if not arguments.cell or c["cell"] in arguments.cell]
    if not cells:
        sys.exit(f"{arguments.file} has no such cells; write it with `weft bench --seed N -J FILE`")
    if cells[0]["ranks"] != weft.placement().ranks:
        sys.exit(f"the cells are for {cells[0]['ranks']} ranks; start as many")

    device = weft.torch.use_local_device()
    if device.type != "cpu":
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    torch.manual_seed(0)
    room = max(2 << 20, *(c["group"] * slot_bytes(c) for c in cells))
    with weft.Comm() as comm:
        coll, rank = weft.Coll(comm), comm.rank
        # As in `weft bench`, eager calls have buffers of their own.
        kinds = sorted({(c["memory"], c["eager"]) for c in cells})
        memories = {kind: [allocate(comm, kind[0], room, device) for _ in range(2)] for kind in kinds}
        _holders = [hold(comm, coll, *kind, each) for kind in kinds for each in memories[kind]]
        time.sleep(0.3)  # registrations take effect in the background
        for c in cells:
            c["us"], c["right"] = measure(Trial(c, coll, rank, memories[c["memory"], c["eager"]]), device)
            c["ratio"] = best_library(c) / c["us"] if c["right"] else math.inf
    if rank == 0:
        report(cells)
    sys.exit(0 if all(c["right"] for c in cells) else "some results are wrong")


if __name__ == "__main__":
    main()
