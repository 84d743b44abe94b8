"""A plugin that writes down each worker's calls of weft, and makes a fault on demand, in the folder SPY_FOLDER."""

import os
from pathlib import Path

import weft

CALLS = "allreduce", "allgather", "allgatherv", "reduce_scatter", "reduce_scatterv", "allreduce_rmsnorm"


def watched(name, before):
    method = getattr(weft.Coll, name)

    def call(coll, *arguments, **keywords):
        before(coll, name)
        return method(coll, *arguments, **keywords)

    return call


def write_down(coll, name):
    folder, rank = Path(os.environ["SPY_FOLDER"]), coll._held().comm.rank
    with open(folder / f"rank{rank}", "a") as calls:
        print(name, file=calls)
    # The logits are the last thing to pass before a token is drawn, so no later call could raise the failure.
    if name == "allgather" and rank == 1 and (folder / "fault").exists():
        coll.barrier()


def install():
    for name in CALLS:
        setattr(weft.Coll, name, watched(name, write_down))
