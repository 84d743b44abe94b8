"""A native allgather of your own: compiled at run time, registered, and called like the built-in ones.

torchrun --nproc-per-node 4 own_allgather.py
"""

from pathlib import Path

import torch

import weft
import weft.torch

device = weft.torch.use_local_device()
with weft.Comm() as comm:
    coll = weft.Coll(comm)
    module = weft.Module(comm, Path(__file__).with_suffix(".cu"))  # one rank compiles, and the others wait for it
    coll.register("allgather", module.kernel("post_to_all"))

    expected = torch.arange(comm.ranks * 1000, device=device).view(comm.ranks, 1000)
    whole = torch.zeros_like(expected)
    coll.allgather(expected[comm.rank], whole, algorithm="post_to_all")
    assert torch.equal(whole, expected)

    coll.select(lambda call: "post_to_all" if call.collective == "allgather" and call.bytes < 65536 else None)
    assert coll.choice("allgather", 1000, whole.dtype).algorithm == "post_to_all"
    coll.allgather(expected[comm.rank], whole.zero_())
    assert torch.equal(whole, expected)

    comm.synchronize()
    print(f"rank {comm.rank} of {comm.ranks} is right")
