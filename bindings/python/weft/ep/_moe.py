"""A weft_moe, and the handles of its batches."""

import contextlib
import ctypes
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from weft._errors import DTypeError, Error, InvalidError
from weft._native import abi
from weft._native.blocking import interruptibly
from weft._native.resources import Closable, Resource
from weft._runtime.comm import Comm
from weft.ep._streams import Call

Hook = Callable[[], None]

_numbers = itertools.count()


class Footprint(NamedTuple):
    domain_bytes: int
    network_bytes: int
    blocks: int
    threads: int


class Handle(NamedTuple):
    """Where a dispatch has put each token. It serves any number of later calls of the same buffer."""

    memory: torch.Tensor
    tokens: int
    max_tokens: int
    routes: int
    experts: int
    by_expert: bool
    hidden: int
    rows: int  # of the dispatch's result; by expert, of each expert
    moe: int  # the number of the one that has made it


def count_scales(hidden: int) -> int:
    return -(-hidden // abi.WEFT_MOE_SCALED_VALUES)


class Moe(Closable[Resource]):
    def __init__(
        self, comm: Comm, scratch_bytes: int, blocks: int, max_tokens: int | None, other: "Moe | None"
    ) -> None:
        self._comm = held = comm._held()
        self._library = library = held.library
        self._number = next(_numbers)
        self._turn_taken = False  # by the call under way
        self._unreceived: dict[tuple[str, int], Call] = {}  # C points to their tensors
        with held.voting():
            options = abi.weft_moe_options(scratch_bytes=scratch_bytes, max_blocks=blocks, max_tokens=max_tokens)
            options.in_turn_with = other._held().pointer if other else None
            held.trim()

        def create() -> Resource:
            pointer = library.output(ctypes.c_void_p, "weft_moe_create", held.pointer, options)
            return Resource(pointer, lambda: library("weft_moe_destroy", pointer), held)

        self._resource = interruptibly(create, held.abort)
        held.dependants.add(self)

    def close(self) -> None:
        if self._resource is not None:
            interruptibly(super().close, self._comm.abort)
        self._unreceived.clear()

    @property
    def footprint(self) -> Footprint:
        c = self._library("weft_moe_footprint_of", self._held().pointer)
        return Footprint(c.domain_bytes, c.network_bytes, c.blocks, c.threads)

    def new_handle(self, call: Call, batch: abi.weft_moe_batch, hidden: int, rows: int) -> Handle:
        """Gives it to `batch` too."""
        size = self._library.output(ctypes.c_size_t, "weft_moe_handle_bytes", self._held().pointer, batch)
        memory = call.empty(torch.uint8, size)
        batch.handle = memory.data_ptr()
        return Handle(
            memory,
            batch.tokens,
            batch.max_tokens,
            batch.routes,
            batch.experts,
            batch.by_expert,
            hidden,
            rows,
            self._number,
        )

    def batch_of(self, handle: Handle, call: Call, *, by_expert: bool) -> abi.weft_moe_batch:
        if not isinstance(handle, Handle) or handle.by_expert != by_expert:
            raise DTypeError(f"pass the handle that {'low_latency_dispatch' if by_expert else 'dispatch'} has returned")
        if handle.moe != self._number:
            raise InvalidError("the handle is another buffer's; give it to the buffer whose dispatch has returned it")
        return abi.weft_moe_batch(
            handle=call.given(handle.memory, "the handle", torch.uint8, None),
            tokens=handle.tokens,
            max_tokens=handle.max_tokens,
            routes=handle.routes,
            experts=handle.experts,
            by_expert=by_expert,
        )

    @contextlib.contextmanager
    def turn(self, name: str, device: torch.device) -> Iterator[None]:
        """Around a collective call. One that raises before C has seen it takes its turn here, so that peers hear."""
        self._turn_taken = False
        try:
            yield
        except Exception as error:
            if not self._turn_taken:
                with contextlib.suppress(Error):
                    self.launch(Call(device), "weft_moe_refuse", name, self._library.report(error))
            raise

    def launch(self, call: Call, name: str, *arguments: Any) -> None:
        """A GPU's launch returns at once. The CPU target's runs the kernel, and so may wait for a peer."""
        held = self._held()
        try:
            if call.device.type == "cuda":
                self._library(name, held.pointer, *arguments, call.stream)
            else:
                interruptibly(lambda: self._library(name, held.pointer, *arguments, 0), self._comm.abort, call)
        except Error:
            self._turn_taken = True  # C does that for the calls that it refuses
            raise

    def is_lent(self, tensor: torch.Tensor) -> bool:
        """Whether a call that has only sent was given this very tensor."""
        return any(tensor is given for call in self._unreceived.values() for given in call.tensors)

    def send(self, call: Call, name: str, batch: abi.weft_moe_batch, args: Any) -> Hook:
        """Launches a call that only sends, and returns the function that receives."""
        ticket = ctypes.c_uint64()
        args.ticket = ctypes.addressof(ticket)
        self.launch(call, name, batch, args)
        self._unreceived[name, ticket.value] = call
        device = call.device

        def receive() -> None:
            receiving = Call(device)
            self.launch(receiving, "weft_moe_receive", ticket.value)
            for key in [key for key in self._unreceived if key[0] == name and key[1] <= ticket.value]:
                sent = self._unreceived.pop(key)
                for tensor in sent.tensors if sent.stream != receiving.stream else ():
                    tensor.record_stream(torch.cuda.current_stream(device))

        return receive
