"""The control plane: host data between a comm's ranks."""

import ctypes
from typing import TYPE_CHECKING, Any

from weft._native import abi

if TYPE_CHECKING:
    from weft._runtime.comm import Comm


def _room(size: int) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(abi.checked(size, ctypes.c_size_t, "a size"))


def _copy(data: bytes) -> "ctypes.Array[ctypes.c_char]":
    view = memoryview(data)
    return (ctypes.c_char * view.nbytes).from_buffer_copy(view)


class Bootstrap:
    """`Comm.bootstrap`. Its collective steps are taken in the same order by all ranks, with data of one length."""

    def __init__(self, comm: "Comm") -> None:
        self._comm = comm

    def _call(self, name: str, *arguments: Any) -> None:
        held = self._comm._held()
        held.block(name, held.library("weft_comm_bootstrap", held.pointer), *arguments)

    def barrier(self) -> None:
        self._call("weft_bootstrap_barrier")

    def allgather(self, data: bytes) -> list[bytes]:
        mine, ranks = _copy(data), self._comm.ranks
        size = len(mine)
        gathered = _room(size * ranks)
        self._call("weft_bootstrap_allgather", mine, gathered, size)
        whole = gathered.raw
        return [whole[rank * size : (rank + 1) * size] for rank in range(ranks)]

    def broadcast(self, data: bytes, root: int = 0) -> bytes:
        shared = _copy(data)
        self._call("weft_bootstrap_broadcast", shared, len(shared), root)
        return shared.raw

    def send(self, peer: int, data: bytes, tag: int = 0) -> None:
        sent = _copy(data)
        self._call("weft_bootstrap_send", peer, tag, sent, len(sent))

    def receive(self, peer: int, size: int, tag: int = 0) -> bytes:
        received = _room(size)
        self._call("weft_bootstrap_receive", peer, tag, received, size)
        return received.raw
