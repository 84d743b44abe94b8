"""What the two modes of a buffer share: its making, its streams and its end."""

import contextlib
import ctypes
import functools
from collections.abc import Callable
from typing import Any, cast

import torch

from weft._errors import InvalidError, UnsupportedError
from weft._native import abi
from weft._native.signatures import Method, if_unbound, vote_against
from weft._runtime.comm import Comm
from weft.ep._moe import Footprint, Moe
from weft.ep._streams import Call, EventHandle, EventOverlap, call_on
from weft.torch import device_of

_LEAST_SHARE = 64 << 20  # of a budget that domains divide
_NETWORK_BLOCKS = 32  # each has channels of its own to each relay


def refuse(**features: object) -> None:
    for name, value in features.items():
        if value is not None and value is not False:
            raise UnsupportedError(f"weft has no {name}; leave it out")


def collective(name: str, *, low_latency: bool = False) -> Callable[[Method], Method]:
    """Makes a buffer's method take the turn of a `name`, even if it raises."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def in_turn(self: "Base", /, *arguments: Any, **keywords: Any) -> Any:
            with self._moes[-1 if low_latency else 0].turn(name, self._device):
                return method(self, *arguments, **keywords)

        return cast(Method, in_turn)

    return decorate


def _refuse_making(buffer: "Base", error: TypeError, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    group = arguments[0] if arguments else keywords.get("group")
    group = keywords.get("comm") if group is None else group
    if isinstance(group, Comm):
        vote_against(group, error)
    elif group is not None:
        with Comm(group) as comm:
            vote_against(comm, error)


class Base:
    num_sms = 32

    @if_unbound(_refuse_making)
    def __init__(
        self,
        group: Any,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 0,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: Any = None,
        *,
        use_fabric: bool = False,
        max_tokens: int | None = None,
        num_low_latency_sms: int | None = None,
    ) -> None:
        """Collective, on the current device. `group`, or else `comm`, is a torch.distributed group, an mpi4py
        communicator or a `weft.Comm`. A size of 0 means 64 MiB. The arguments about links have no effect, since weft
        finds those by itself. `max_tokens` is the most that a rank may send in one call, by default WEFT_MOE_MAX_TOKENS
        or 32,768. `num_low_latency_sms` is that mode's budget of blocks."""
        self.group = comm if group is None else group
        if self.group is None:
            raise InvalidError("a buffer needs a group or a comm")
        self.comm = self.group if isinstance(self.group, Comm) else Comm(self.group)
        with self.comm._held().voting():
            refuse(enable_shrink=enable_shrink)
            for size in num_nvl_bytes, num_rdma_bytes:
                abi.checked(size, ctypes.c_size_t, "a buffer's size")
        self.rank, self.group_size = self.comm.rank, self.comm.ranks
        self.num_nvl_bytes, self.num_rdma_bytes, self.low_latency_mode = num_nvl_bytes, num_rdma_bytes, low_latency_mode
        self._device = device_of(self.comm)
        self._domains = self.comm.topology.domains
        self._side = torch.cuda.Stream(self._device, priority=-1) if self._device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._moes: list[Moe] = []  # the first for throughput, and the last for latency
        self._combine_buffers: dict[tuple[int, ...], list[torch.Tensor]] = {}
        if num_nvl_bytes or not low_latency_mode:
            budget = num_nvl_bytes if low_latency_mode else max(num_nvl_bytes, num_rdma_bytes)
            share = max(budget // self._domains, min(budget, _LEAST_SHARE))
            self._moes.append(Moe(self.comm, share, self.num_sms, max_tokens, None))
        if low_latency_mode:
            blocks = num_low_latency_sms or (abi.WEFT_MOE_MAX_BLOCKS if self._domains == 1 else _NETWORK_BLOCKS)
            self._moes.append(Moe(self.comm, num_rdma_bytes, blocks, max_tokens, next(iter(self._moes), None)))

    def destroy(self) -> None:
        """Local. Waits for this rank's eager calls; its graphs must have ended. A `weft.Comm` that was given stays."""
        for moe in self._moes:
            moe.close()
        self._combine_buffers.clear()
        if self.comm is not self.group:
            self.comm.close()

    def footprint(self, *, low_latency: bool = False) -> Footprint:
        """The scratch and the blocks that a mode has on this rank."""
        return self._moes[-1 if low_latency else 0].footprint

    @staticmethod
    def capture() -> EventOverlap:
        """Marks what the current stream has been given so far, for a call's `previous_event`."""
        return EventOverlap(EventHandle())

    def get_comm_stream(self) -> torch.cuda.Stream | None:
        """Where calls with `async_finish` run; None on the CPU target."""
        return self._side

    def _call(self, async_finish: bool, after: EventOverlap | None = None) -> contextlib.AbstractContextManager[Call]:
        return call_on(self._device, self._side if async_finish else None, after)
