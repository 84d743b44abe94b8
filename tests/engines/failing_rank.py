"""A rank of a group that fails or ends, in a program that never asks for errors.

usage: failing_rank.py mismatch|death|exit|close
"""

import contextlib
import ctypes
import os
import sys
import time

import torch

from tests.engines.checks import DEVICE, ON_GPU, RANK
from weft._engines import ops
from weft._engines.group import Group

torch.distributed.init_process_group("gloo")
group = Group("tp", torch.distributed.group.WORLD, DEVICE, False)
x = torch.ones(64, device=DEVICE)
print("the first sum is", ops.allreduce("tp", x)[0].item(), flush=True)
torch.distributed.barrier()

if sys.argv[1] == "death":
    if RANK == 1:
        os._exit(0)
    ctypes.PyDLL(None).sleep(600)  # with the GIL
elif sys.argv[1] in ("exit", "close"):
    if RANK == 0:
        with contextlib.suppress(RuntimeError):
            torch.distributed.barrier()  # which fails once rank 1 is gone
        time.sleep(2)  # for the comm's thread to hear of it
    elif sys.argv[1] == "close":
        group.close()
        os._exit(0)
elif ON_GPU:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total = ops.allreduce("tp", x[RANK:])
    graph.replay()
    print("a token has left:", total[0].item(), flush=True)
else:
    print("a token has left:", ops.allreduce("tp", x[RANK:])[0].item(), flush=True)
