"""The backend as a whole process group, for PyTorch before 2.16, whose Backend cannot be written in Python in full."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed import Work
from torch.distributed import distributed_c10d as c10d
from torch.distributed.algorithms.join import Join

from weft.distributed._communicator import Communicator, Operation, Options
from weft.distributed._methods import Methods, Tensors
from weft.distributed._queues import untraced


def _match_the_other_ranks_split(members: Sequence[int], name: str) -> None:
    """Under a default group that has a device, these releases make the ranks outside a new group split the default
    one, whatever the new one's backend. NCCL then waits for the members. A hashed name shows that only they call."""
    default, find = c10d._get_default_group(), c10d._get_split_source
    always_splits = len(inspect.signature(find).parameters) == 1
    others_split = always_splits and default.bound_device_id and len(members) < default.size() and name.isdigit()
    if others_split and (source := find(default)):
        source.perform_nocolor_split(default.bound_device_id)


def _locals_of_caller(function: Callable[..., object]) -> Mapping[str, Any]:
    """Empty unless this call comes from that function of PyTorch's."""
    frame, code = sys._getframe(), function.__code__
    for _ in range(9):
        frame = frame.f_back or frame
        if frame.f_code is code:
            return frame.f_locals
    return {}


def _place_in_batch() -> tuple[bool, bool]:
    """Whether a message is the first and the last of a batch_isend_irecv, which coalesces for no derived group. One
    at a time, two ranks that both send first would wait for each other."""
    names = _locals_of_caller(dist.batch_isend_irecv)
    if "reqs" not in names:
        return False, False
    return not names["reqs"], len(names["reqs"]) == len(names["p2p_op_list"]) - 1


@untraced
class _BatchWork(Work):
    """Stands for a message whose batch is yet to be queued."""

    whole: Any

    def is_completed(self) -> bool:
        return bool(self.whole.is_completed())

    def wait(self, *timeout: timedelta, **named: timedelta) -> bool:
        return bool(self.whole.wait(*timeout, **named))

    def get_future(self) -> Any:
        return self.whole.get_future()


@untraced
class Group(Methods, dist.ProcessGroup):  # type: ignore[misc]
    """It is its own backend."""

    options = None

    def __init__(self, store: Store, rank: int, ranks: int, timeout: timedelta, options: Options) -> None:
        dist.ProcessGroup.__init__(self, rank, ranks)  # type: ignore[call-arg]
        Methods.__init__(self, store, rank, ranks, timeout, options)
        self._name = self._description = ""
        self._batch_work = _BatchWork()
        self._join_work: Work | None = None
        self._parents_devices: list[torch.device] = []

    @classmethod
    def create(cls, group: Any, options: Options) -> "Group":
        if group.global_ranks_in_group and dist.is_initialized():
            _match_the_other_ranks_split(group.global_ranks_in_group, group.group_id)
        return cls(group.store, group.group_rank, group.group_size, group.timeout, options)

    def getBackendName(self) -> str:
        return "weft"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> Store:
        return self._store

    def _get_backend(self, device: torch.device) -> Any:
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        if entries := c10d._world.pg_backend_config.get(self):
            return [torch.device(entry.partition(":")[0]) for entry in entries.split(",")]
        # While it splits a group, 2.15 asks twice: for a backend, and for a flight recorder, which this cannot have.
        devices, self._parents_devices = self._parents_devices, []
        return devices

    def _has_hooks(self) -> bool:
        return False

    def _start_coalescing(self, device: torch.device) -> None:
        Methods.start_coalescing(self)

    def _end_coalescing(self, device: torch.device) -> Any:
        return Methods.end_coalescing(self)

    _allgather_base = Methods.all_gather_single  # type: ignore[assignment]
    allgather_into_tensor_coalesced = Methods.all_gather_single_coalesced  # type: ignore[assignment]
    _reduce_scatter_base = Methods.reduce_scatter_single  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = Methods.reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = Methods.all_to_all_single  # type: ignore[assignment]

    def _submit(  # type: ignore[override]
        self, communicator: Communicator, operation: Operation, results: Tensors, inputs: Tensors
    ) -> Work:
        """DDP's join keeps only the C++ part of a Work, which cannot wait once the Python part is gone."""
        work = communicator.submit(operation, results, inputs)
        if results and results[0].numel() == 1 and _locals_of_caller(Join.notify_join_context):
            self._join_work = work
        return work

    def _message(self, tensor: Tensor, peer: int, is_send: bool) -> Work | None:
        is_first, is_last = _place_in_batch()
        if is_first:
            self.start_coalescing()
            self._batch_work = _BatchWork()
        try:
            work = super()._message(tensor, peer, is_send)
        except Exception:
            self._take_batch()
            raise
        if is_last:
            self._batch_work.whole = self.end_coalescing()
        return work or self._batch_work

    def eager_connect_single_device(self, device: torch.device) -> None:
        super().eager_connect_single_device(device)
        self.bound_device_id = device

    def split_group(  # type: ignore[override]
        self, ranks: list[int], *, timeout: timedelta, group_name: str, group_desc: str | None, **_: object
    ) -> "Group | None":
        if self._rank not in ranks:
            return None
        store = PrefixStore(f"{group_name}/", self._store)
        child = Group(store, ranks.index(self._rank), len(ranks), timeout, self._options)
        child._name, child._description = group_name, group_desc or ""
        child._parents_devices = self._device_types
        if self._bound:
            child.eager_connect_single_device(self._bound)
        return child
