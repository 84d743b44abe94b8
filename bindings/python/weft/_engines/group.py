"""A tensor-parallel group of either engine."""

import ctypes
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from weft._collectives.coll import Coll
from weft._engines import ops
from weft._runtime.comm import Comm
from weft._runtime.joining import target_of


def stage_graph_inputs() -> None:
    """For an engine that maps new memory under its graphs when it wakes. Peers would go on reading the old."""
    os.environ["WEFT_GRAPH_REGISTER"] = "0"


class Group:
    """Collective. The engines never ask for errors, so a kernel that fails holds, and the process then ends.

    Nothing that is queued behind the kernel can run, be it a copy of tokens to the host or a send to the next stage.
    """

    def __init__(self, name: str, cpu_group: Any, device: torch.device, batch_invariant: bool) -> None:
        self.name = name
        self.comm = Comm(cpu_group, device=device, target=target_of(device), hold=True)
        self.rank, self.ranks = self.comm.rank, self.comm.ranks
        held = self.comm._held()
        end_process = ctypes.cast(held.library.c.weft_python_exit, ctypes.c_void_p)
        held.library("weft_comm_on_failure", held.pointer, end_process, held.pointer)
        ops.colls[name] = Coll(self.comm, any_order=False if batch_invariant else None)

    def allgather(self, input: Tensor, dim: int, sizes: Sequence[int] | None = None) -> Tensor:
        """Concatenates the ranks' tensors along `dim`, in which `sizes` gives their lengths if those may differ."""
        dim %= input.dim()
        if sizes is not None:
            rows = input.movedim(dim, 0)
            output = rows.new_empty(sum(sizes), *rows.shape[1:])
            ops.allgather(self.name, rows, output, sizes)
            return output.movedim(0, dim).contiguous()
        output = input.new_empty(self.ranks, *input.shape)
        ops.allgather(self.name, input, output, None)
        return output.movedim(0, dim).flatten(dim, dim + 1).contiguous()

    def reduce_scatter(self, input: Tensor, dim: int, sizes: Sequence[int] | None = None) -> Tensor:
        """This rank's slice of the sum along `dim`."""
        rows = input.movedim(dim, 0)
        output = rows.new_empty(rows.shape[0] // self.ranks if sizes is None else sizes[self.rank], *rows.shape[1:])
        ops.reduce_scatter(self.name, rows, output, sizes)
        return output.movedim(0, dim).contiguous()

    def close(self) -> None:
        ops.colls.pop(self.name, None)
        self.comm.close()
