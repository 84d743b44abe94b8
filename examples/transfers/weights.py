"""A trainer's weights go to workers that shard them differently. The first two ranks train, and have rows of a matrix.
Each of the others fetches some columns, so a page is its part of one row.

torchrun --nproc-per-node 5 weights.py
"""

import numpy
import torch

import weft
import weft.torch

ROWS, COLUMNS, TRAINERS, VERSIONS = 96, 840, 2, 3
ITEM = torch.float32.itemsize

device = weft.torch.use_local_device()
stream = torch.cuda.current_stream() if device.type == "cuda" else None


def weights(version: int) -> torch.Tensor:
    """A stand-in for training."""
    return torch.randn(ROWS, COLUMNS, generator=torch.Generator().manual_seed(version)).to(device)


def share(length: int, index: int, shards: int) -> range:
    return range(length * index // shards, length * (index + 1) // shards)


def train(workers: list[weft.Peer], rows: range) -> None:
    shard = torch.empty(len(rows), COLUMNS, device=device)
    with weft.Segment(shard) as segment:
        for version in range(VERSIONS):
            shard.copy_(weights(version)[rows])
            if stream:
                stream.synchronize()
            for worker in workers:
                worker.send(segment.descriptor)
            for worker in workers:
                assert worker.receive() == b"fetched"  # so the shard may change


def work(trainers: list[weft.Peer], columns: range) -> None:
    shard = torch.empty(ROWS, len(columns), device=device)
    with weft.Segment(shard) as segment:
        for version in range(VERSIONS):
            tickets = []
            for index, trainer in enumerate(trainers):
                rows = numpy.array(share(ROWS, index, TRAINERS))
                to, source = rows * len(columns), (rows - rows[0]) * COLUMNS + columns.start
                route = trainer.route(segment, trainer.receive())
                tickets.append(
                    route.get(to * ITEM, source * ITEM, len(columns) * ITEM, notify=b"fetched", stream=stream)
                )
            for ticket in tickets:
                ticket.wait()
            assert shard.equal(weights(version)[:, columns])


with weft.Comm() as comm:
    rank, ranks = comm.rank, comm.ranks
    peers = [weft.Peer.of(comm, other) for other in (range(TRAINERS, ranks) if rank < TRAINERS else range(TRAINERS))]
if rank < TRAINERS:
    train(peers, share(ROWS, rank, TRAINERS))
else:
    work(peers, share(COLUMNS, rank - TRAINERS, ranks - TRAINERS))
for peer in peers:
    peer.close()
print(f"rank {rank} of {ranks} is right")
