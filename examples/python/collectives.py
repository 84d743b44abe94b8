"""The collectives on ordinary tensors, with the algorithms that weft picks.

torchrun --nproc-per-node 4 collectives.py
"""

import torch

import weft
import weft.torch

device = weft.torch.use_local_device()
with weft.Comm() as comm:
    coll = weft.Coll(comm)
    rank, ranks = comm.rank, comm.ranks

    for count in (16, 1 << 18):
        gradient = torch.full((count,), rank + 1.0, dtype=torch.bfloat16, device=device)
        coll.allreduce(gradient)
        assert gradient.eq(ranks * (ranks + 1) / 2).all()
        if rank == 0:
            print(f"allreduce of {count} elements: {coll.choice('allreduce', count, gradient.dtype)}")

    whole = torch.empty(ranks, 8, device=device)
    coll.allgather(torch.full((8,), float(rank), device=device), whole)
    assert whole[:, 0].tolist() == list(range(ranks))

    part = torch.empty(8, device=device)
    coll.reduce_scatter(whole, part, "average")
    assert part.eq(rank).all()

    comm.synchronize()
    print(f"rank {rank} of {ranks} is right")
