"""Tunes allreduce for symmetric tensors, which peers read and write in place.

torchrun --nproc-per-node 4 tuning.py [TABLE]
"""

import sys

import torch

import weft
import weft.torch

weft.torch.use_local_device()
with weft.Comm() as comm:
    coll = weft.Coll(comm)
    activations = comm.symmetric((8, 1024), torch.bfloat16)
    table = sys.argv[1] if len(sys.argv) > 1 else None  # for WEFT_TUNING in later jobs

    (tuned,) = coll.tune(["allreduce"], [activations.nbytes], type=activations.dtype, windows=True, path=table)
    if comm.rank == 0:
        print(f"{tuned.bytes} bytes: of {tuned.tried} tried, {tuned.kept} is kept; untuned was {tuned.untuned}")
    assert coll.choice("allreduce", activations.numel(), activations.dtype).algorithm == tuned.kept.algorithm

    coll.allreduce(activations.fill_(comm.rank + 1))
    assert activations.eq(comm.ranks * (comm.ranks + 1) / 2).all()

    comm.synchronize()
    print(f"rank {comm.rank} of {comm.ranks} is right")
