"""One comm of a process group, with its coll and its queue: how its ranks meet, and what a failure does."""

import contextlib
import ctypes
import dataclasses
import functools
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
from torch import Tensor
from torch._C._distributed_c10d import Store

from weft._collectives.coll import Coll
from weft._errors import AbortedError, Error, TimeoutError
from weft._native import abi
from weft._native.library import load_library
from weft._runtime.comm import Comm
from weft._runtime.joining import create_id, target_of
from weft.distributed._queues import StreamQueue, StreamWork, ThreadQueue, ThreadWork

Operation = Callable[[Coll], None]

_NAP_MS = 5
_LONGEST = timedelta(days=24)


@dataclasses.dataclass(frozen=True)
class Options:
    """A process group's `pg_options`. The first three are those of `weft.Coll`."""

    scratch_bytes: int | None = None
    max_blocks: int | None = None
    any_order: bool | None = None
    exit_on_failure: bool = True
    """Whether the process ends when a failure holds its GPU's work up and no call raises it."""


@dataclasses.dataclass
class Meeting:
    """Where the ranks of a comm find each other."""

    store: Store
    key: str
    rank: int
    ranks: int
    absent: str  # whom this rank waits for while it has no id, and why that rank may not come


def _milliseconds(timeout: timedelta) -> int:
    """0 is no deadline, which is also what a program means by one of years."""
    return math.ceil(timeout / timedelta(milliseconds=1)) if timeout < _LONGEST else 0


def start_watchdog(comm: Comm) -> Callable[[], object]:
    """A failed comm's kernels hold, so that nothing runs on their output. A program that waits for the GPU then makes
    no call that could raise the failure, so this ends it, as the watchdog of PyTorch's NCCL backend would.

    Returns what stops it. Python's exit does too, since the GPU's runtime then frees what it reads."""
    held, ended = comm._held(), ctypes.pointer(ctypes.c_int(0))
    c = held.library.c
    threading.Thread(
        target=lambda: c.weft_python_watch(ctypes.c_void_p(held.pointer), ended), name="weft watchdog", daemon=True
    ).start()
    return weakref.finalize(comm, c.weft_python_end_watch, ended)


class Communicator:
    """It joins its peers in its first call."""

    def __init__(self, meeting: Meeting, device: torch.device, timeout: timedelta, options: Options) -> None:
        self._meeting, self._timeout, self._options = meeting, timeout, options
        self.device = device
        self._target = target_of(device)
        self._queue = ThreadQueue(self) if device.type == "cpu" else StreamQueue(self, device)
        self._coll: Coll | None = None
        self._failure: Exception | None = None
        self._stop_watchdog: Callable[[], object] = lambda: None

    def run(self, operation: Operation) -> None:
        self._queue.run(functools.partial(self._perform, operation))

    def submit(
        self, operation: Operation, results: Sequence[Tensor], inputs: Sequence[Tensor]
    ) -> StreamWork | ThreadWork:
        return self._queue.submit(functools.partial(self._perform, operation), results, inputs)

    def _perform(self, operation: Operation) -> None:
        coll = self._coll or self._join()
        try:
            operation(coll)
        except Error:
            if coll.comm._call("weft_library_has_failed"):
                self._release(coll.comm)
            raise
        except Exception as error:  # such as a lack of memory for a copy, after which peers would wait in vain
            held = coll.comm._held()
            held.library.attempt("weft_library_fail", held.pointer, held.library.report(error))
            self._release(coll.comm)
            raise

    def _await_id(self) -> bytes:
        """The store's own wait would hold its lock against other threads, and answer neither Ctrl-C nor an abort.
        Naps are counted, so time spent suspended is not."""
        meeting, library = self._meeting, load_library(self._target)
        stall_naps, naps = math.ceil(library.stall_ms() / _NAP_MS), 0
        while not meeting.store.check([meeting.key]):
            self.check()
            time.sleep(_NAP_MS / 1000)
            naps += 1
            line = f"a process has waited {naps * _NAP_MS / 1000:g} s for {meeting.absent}"
            if timedelta(0) < self._timeout <= timedelta(milliseconds=naps * _NAP_MS):
                raise TimeoutError(f"{line}; make the same calls on every rank")
            if naps == stall_naps:
                library("weft_log", abi.WEFT_LOG_ALWAYS, f"{line}; it goes on waiting")
        return meeting.store.get(meeting.key)

    def _make_comm(self) -> Comm:
        meeting = self._meeting
        with contextlib.ExitStack() as stack:
            if meeting.rank == 0:
                rendezvous = create_id(target=self._target)
                meeting.store.set(meeting.key, rendezvous)  # type: ignore[arg-type]
                stack.callback(meeting.store.delete_key, meeting.key)  # a later group may have this one's name
            else:
                rendezvous = self._await_id()
            return Comm(
                rendezvous,
                rank=meeting.rank,
                ranks=meeting.ranks,
                device=None if self._target == "cpu" else self.device,
                target=self._target,
                timeout_ms=_milliseconds(self._timeout),
                hold=self._target != "cpu",
            )

    def _join(self) -> Coll:
        if self._failure:
            raise self._failure
        options = self._options
        try:
            with contextlib.ExitStack() as stack:
                comm = stack.enter_context(self._make_comm())
                self._coll = coll = Coll(
                    comm,
                    scratch_bytes=options.scratch_bytes,
                    max_blocks=options.max_blocks,
                    any_order=options.any_order,
                )
                stack.pop_all()
        except Exception as error:  # peers have failed too, and would not come to a second try
            self._failure = error
            raise
        if self._target != "cpu" and options.exit_on_failure:
            self._stop_watchdog = start_watchdog(comm)
        if self._failure:  # an abort has come meanwhile
            self._release(comm)
        return coll

    def _release(self, comm: Comm) -> None:
        """Lets this rank's kernels end, once the program knows. Peers fail only if they still need this rank."""
        self._stop_watchdog()
        comm._call("weft_comm_leave")

    def check(self) -> None:
        if self._failure:
            raise self._failure
        if coll := self._coll:
            try:
                coll.comm.check()
            except Error:
                self._release(coll.comm)
                raise

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        if self._coll:
            self._coll.comm.set_timeout(_milliseconds(timeout) / 1000 or None)

    def timed_out(self, timeout: timedelta) -> Exception:
        peers = sorted({wait.peer for wait in self._coll.comm.slow_waits()}) if self._coll else []
        whom = f"rank {', '.join(map(str, peers))}" if peers else "its peers"
        self.abort()
        waited = f"rank {self._meeting.rank} has waited {timeout.total_seconds():g} s for {whom}"
        return TimeoutError(f"{waited} in a call, and has left the process group; make the same calls on every rank")

    def abort(self) -> None:
        """Waits for nothing; any thread may call it."""
        self._failure = self._failure or AbortedError("this process group has been aborted; make a new one")
        if coll := self._coll:
            self._release(coll.comm)

    def close_in_background(self) -> None:
        """Closing waits for the device, where other groups' kernels may hold until those are aborted too. The process
        waits for that at its exit, but not for a rendezvous, which no abort reaches."""

        def close() -> None:
            with contextlib.suppress(Error):
                self.close()

        threading.Thread(target=close, name="weft close", daemon=self._coll is None).start()

    def _close(self) -> None:
        self._stop_watchdog()
        coll, self._coll = self._coll, None
        if coll:
            coll.comm.close()

    def close(self) -> None:
        """Waits for the calls that are queued."""
        self._queue.finish(self._close)
