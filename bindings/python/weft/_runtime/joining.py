"""What a process knows before it has a comm, and how another library's group carries an id to all of its ranks."""

import array
import contextlib
import ctypes
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from weft._errors import DTypeError, PeerLostError
from weft._native import abi
from weft._native.library import Library, load_library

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


def target_of(device: Any) -> str:
    """For a device of PyTorch's, which calls AMD's GPUs "cuda" too."""
    return "cpu" if device.type == "cpu" else "hip" if sys.modules["torch"].version.hip else "cuda"


def create_id(interface: str | None = None, *, target: str | None = None) -> bytes:
    """An id for one `Comm`. This process hosts the rendezvous, so it must live until the ranks have joined."""
    made = ctypes.create_string_buffer(ID_BYTES)
    load_library(target)("weft_id_create", interface, made)
    return made.raw


class Group:
    """A torch.distributed group or an mpi4py communicator. Its ranks share an id, or a refusal, in one allreduce."""

    def __init__(self, group: Any) -> None:
        distributed, mpi = sys.modules.get("torch.distributed"), sys.modules.get("mpi4py.MPI")
        if distributed and distributed.is_available() and isinstance(group, distributed.ProcessGroup):
            self.rank, self.ranks, self._maximum = group.rank(), group.size(), self._maximum_by_torch
        elif mpi and isinstance(group, mpi.Intracomm) and group != mpi.COMM_NULL:
            self.rank, self.ranks, self._maximum = group.Get_rank(), group.Get_size(), self._maximum_by_mpi
        else:
            raise DTypeError(
                f"cannot make a comm from {group!r}; give nothing, an address, an id as bytes, or a torch.distributed "
                "group or mpi4py communicator that this process is in"
            )
        self.device: int | None = None  # for a group that needs one; by default the current one
        self._group = group
        self._stall_ms = 0
        self._log: Callable[[str], object] = print

    def _await(self, finished: Callable[[], bool]) -> None:
        """The libraries' own waits do not answer Ctrl-C. Naps are counted, so time spent suspended is not."""
        for naps in itertools.count(1):
            if finished():
                return
            time.sleep(0.001)
            if naps == self._stall_ms:
                self._log(f"rank {self.rank} has waited {naps / 1000:g} s for the rest of its group to make a comm")

    def _maximum_by_torch(self, words: list[int]) -> list[int]:
        torch = sys.modules["torch"]
        on_cpu = "cpu:" in torch.distributed.get_backend_config(self._group)
        tensor = torch.tensor(words, dtype=torch.int32, device="cpu" if on_cpu else torch.device("cuda", self.device))
        work = torch.distributed.all_reduce(tensor, torch.distributed.ReduceOp.MAX, self._group, async_op=True)
        self._await(work.is_completed)
        work.wait()
        return list(tensor.tolist())

    def _maximum_by_mpi(self, words: list[int]) -> list[int]:
        mpi, shared = sys.modules["mpi4py.MPI"], array.array("i", words)
        self._await(self._group.Iallreduce(mpi.IN_PLACE, shared, mpi.MAX).Test)
        return list(shared)

    @contextlib.contextmanager
    def voting(self) -> Iterator[None]:
        """For the checks ahead of `share_id`. An error still comes to the allreduce, or the others would wait."""
        try:
            yield
        except Exception:
            with contextlib.suppress(Exception):
                self._maximum([*bytes(ID_BYTES), self.ranks - self.rank])
            raise

    def share_id(self, library: Library, interface: str | None) -> bytes:
        self._stall_ms = abi.WEFT_DEFAULT_STALL_MS
        self._log = lambda line: library("weft_log", abi.WEFT_LOG_ALWAYS, line)
        with self.voting():
            self._stall_ms = library.stall_ms()
            made = create_id(interface, target=library.target) if self.rank == 0 else bytes(ID_BYTES)
        *shared, refusal = self._maximum([*made, 0])
        if refusal:
            raise PeerLostError(f"the group's rank {self.ranks - refusal} could not join; its own error says why")
        return bytes(shared)
