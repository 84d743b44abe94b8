"""The host's time in a small eager allreduce, by weft and by torch.distributed, in turns within one run.

torchrun --nproc-per-node RANKS python_overhead.py

NCCL needs a GPU for each rank. On the CPU target a call is done when it returns, so its figures include the kernel.
"""

import argparse
import functools
import statistics
import time

import torch
import torch.distributed as dist

import weft
import weft.distributed
import weft.torch

CALLS = 32  # in a batch: few enough that no queue fills

device = weft.torch.use_local_device()
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", default="gloo" if device.type == "cpu" else "nccl")
parser.add_argument("--bytes", type=int, default=1024)
parser.add_argument("--batches", type=int, default=201)
arguments = parser.parse_args()

dist.init_process_group(arguments.backend)
with weft.Comm(dist.group.WORLD) as comm:
    x = torch.zeros(arguments.bytes // 2, dtype=torch.bfloat16, device=device)
    calls = {
        "weft.Coll.allreduce": weft.Coll(comm).allreduce,
        "weft.torch.Coll.allreduce": weft.torch.Coll(comm).allreduce,
    }
    for backend in ["weft", arguments.backend]:
        call = functools.partial(dist.all_reduce, group=dist.new_group(backend=backend))
        calls[f"torch.distributed.all_reduce ({backend})"] = call
        calls[f"the same, async and awaited ({backend})"] = lambda x, call=call: call(x, async_op=True).wait()
    microseconds = {name: [] for name in calls}
    for _ in range(arguments.batches + 1):
        for name, call in calls.items():
            comm.synchronize()
            comm.bootstrap.barrier()
            start = time.perf_counter_ns()
            for _ in range(CALLS):
                call(x)
            microseconds[name].append((time.perf_counter_ns() - start) / CALLS / 1000)

    medians = [statistics.median(each[1:]) for each in microseconds.values()]
    worst = torch.tensor(medians, device=device)
    weft.Coll(comm).allreduce(worst, op="max")
    if comm.rank == 0:
        print(f"{comm.ranks} ranks on {comm.architecture}, {x.nbytes} bytes; the worst rank's median, us a call")
        for name, figure in zip(calls, worst.tolist()):
            print(f"{name:40}{figure:10.2f}")
    comm.synchronize()
dist.destroy_process_group()
