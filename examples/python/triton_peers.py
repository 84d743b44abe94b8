"""A Triton kernel that sums its peers' tensors by reading them, between two barriers.

torchrun --nproc-per-node 4 triton_peers.py    (on the CPU target, with TRITON_INTERPRET=1)
"""

import torch
import triton
import triton.language as tl

import weft
import weft.torch
from weft.triton import barrier_sync, peer_pointer, pointers, table

BLOCKS, TILE = 2, 1024


@triton.jit
def sum_peers(inputs, barrier, output, RANKS: tl.constexpr, TILE: tl.constexpr):
    block = tl.program_id(0)
    offsets = block * TILE + tl.arange(0, TILE)
    total = tl.full((TILE,), float("nan"), tl.float32)  # a failure must not look like a result
    if barrier_sync(barrier, block):  # every rank's input is ready
        total = tl.zeros((TILE,), tl.float32)
        for rank in tl.static_range(RANKS):
            total += tl.load(peer_pointer(inputs, rank, tl.float32) + offsets)
    tl.store(output + offsets, total)
    barrier_sync(barrier, block)  # and no rank reads this one's any more


def main():
    weft.torch.use_local_device()
    with weft.Comm() as comm:
        mine = comm.symmetric(BLOCKS * TILE, torch.float32)
        inputs = pointers(*weft.Window.find(comm, mine))
        barrier = table(weft.Window(comm, comm.barrier_bytes(BLOCKS)).barrier(BLOCKS))
        output = torch.empty_like(mine)

        for step in (1, 2):
            mine.fill_(step * (comm.rank + 1))
            sum_peers[(BLOCKS,)](inputs, barrier, output, comm.ranks, TILE)
            comm.synchronize()
            assert output.eq(step * comm.ranks * (comm.ranks + 1) / 2).all()
        print(f"rank {comm.rank} of {comm.ranks} is right")


if __name__ == "__main__":
    main()
