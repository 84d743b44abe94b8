"""What a process knows before it has a comm, and how another library's group carries an id to all of its ranks."""

import contextlib
import ctypes
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from weft._errors import DTypeError, Error, PeerLostError
from weft._native import abi
from weft._native.library import load_library

ID_BYTES = ctypes.sizeof(abi.weft_id)


class Placement(NamedTuple):
    rank: int
    ranks: int
    local_rank: int


def placement() -> Placement:
    """Where the launcher has put this process. With no launcher it is rank 0 of 1."""
    place = abi.weft_placement()
    load_library()("weft_placement_get", place)
    return Placement(place.rank, place.ranks, place.local_rank)


def device_count(target: str | None = None) -> int:
    return load_library(target).output(ctypes.c_int, "weft_device_count")


def create_id(interface: str | None = None, *, target: str | None = None) -> bytes:
    """An id for one `Comm`. This process hosts the rendezvous, so it must live until the ranks have joined."""
    made = ctypes.create_string_buffer(ID_BYTES)
    load_library(target)("weft_id_create", interface, made)
    return made.raw


def _await(finished: Callable[[], bool]) -> None:
    """The libraries' own waits do not answer Ctrl-C."""
    while not finished():
        time.sleep(0.001)


def _broadcast_by_torch(group: Any, data: bytearray, device: int) -> bytes:
    torch = sys.modules["torch"]
    place = "cpu" if "cpu:" in torch.distributed.get_backend_config(group) else f"cuda:{device}"
    tensor = torch.tensor(list(data), dtype=torch.uint8, device=place)
    work = torch.distributed.broadcast(tensor, torch.distributed.get_global_rank(group, 0), group, async_op=True)
    _await(work.is_completed)
    work.wait()
    return bytes(tensor.tolist())


def _broadcast_by_mpi(group: Any, data: bytearray, device: int) -> bytes:
    _await(group.Ibcast(data, root=0).Test)
    return bytes(data)


def share_id(group: Any, interface: str | None, target: str, device: int) -> tuple[bytes, int, int]:
    """Returns an id that all of the group have, this process's rank in the group, and its size."""
    distributed, mpi = sys.modules.get("torch.distributed"), sys.modules.get("mpi4py.MPI")
    if distributed and distributed.is_available() and isinstance(group, distributed.ProcessGroup):
        rank, ranks, broadcast = group.rank(), group.size(), _broadcast_by_torch
    elif mpi and isinstance(group, mpi.Intracomm) and group != mpi.COMM_NULL:
        rank, ranks, broadcast = group.Get_rank(), group.Get_size(), _broadcast_by_mpi
    else:
        raise DTypeError(
            f"cannot make a comm from {group!r}; give nothing, an address, an id as bytes, or a torch.distributed "
            "group or mpi4py communicator that this process is in"
        )
    try:
        made = create_id(interface, target=target) if rank == 0 else bytes(ID_BYTES)
    except Error:
        with contextlib.suppress(Exception):
            broadcast(group, bytearray(ID_BYTES), device)  # so that the others are not left waiting
        raise
    shared = broadcast(group, bytearray(made), device)
    if not any(shared):
        raise PeerLostError("the group's rank 0 could not open a rendezvous; its own error says why")
    return shared, rank, ranks
