"""Times DDP and FSDP2 steps of a transformer of 400 million parameters, under whichever libnccl is preloaded.

LD_PRELOAD=/path/to/libnccl.so.2 torchrun --nproc-per-node RANKS steps.py

It prints a line of JSON for each. The losses of two libraries should nearly agree.
"""

import argparse
import json
import os
import statistics
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from workloads import sharded, transformer

WORDS, WIDTH, LAYERS, LENGTH, WARM_UP = 50304, 1024, 24, 512, 4


def train(model: nn.Module, device: torch.device, batch: int, steps: int) -> dict[str, float]:
    """A step's time is that of the slowest rank."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    batches = torch.Generator(device).manual_seed(dist.get_rank())
    seconds = []
    for _ in range(WARM_UP + steps):
        words = torch.randint(WORDS, (batch, LENGTH), generator=batches, device=device)
        began = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(words).flatten(0, 1), ((words + 1) % WORDS).flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    slowest = torch.tensor(seconds[WARM_UP:], device=device)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    times = [1000 * each for each in slowest.tolist()]
    return {"step_ms": round(statistics.median(times), 2), "least_ms": round(min(times), 2), "loss": loss.item()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=4, help=f"sequences of {LENGTH} tokens on each rank")
    parser.add_argument("--steps", type=int, default=9)
    parser.add_argument("--name", default=os.environ.get("LD_PRELOAD", "PyTorch's NCCL"), help="for the output")
    arguments = parser.parse_args()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    for training, distribute in {"DDP": DistributedDataParallel, "FSDP2": sharded}.items():
        model = transformer(device, WORDS, WIDTH, LAYERS)
        parameters = sum(each.numel() for each in model.parameters())
        case = {"name": arguments.name, "training": training, "ranks": dist.get_world_size(), "parameters": parameters}
        result = train(distribute(model), device, arguments.batch, arguments.steps)
        if dist.get_rank() == 0:
            print(json.dumps(case | result), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
