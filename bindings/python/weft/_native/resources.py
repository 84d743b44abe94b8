"""The lives of C objects. Each ends with the last Python object, array or running call that holds it."""

import contextlib
import ctypes
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from weft._errors import Error, InvalidError
from weft._native import abi, vendor
from weft._native.blocking import interruptibly
from weft._native.library import Library

if TYPE_CHECKING:
    from typing_extensions import Self

_LOOK_S = 0.1
_FAILURE_LOOK_S = 0.02
_REASON_S = 2.0  # a peer's reason comes after its kernel's stop, and an abort would take its place


def _end(process: int, destroy: Callable[[], object], needs: tuple[object, ...]) -> None:
    if os.getpid() == process:  # a forked child has no right to its parent's objects
        destroy()


class Resource:
    def __init__(self, pointer: int, destroy: Callable[[], object], *needs: object) -> None:
        """`needs` outlive `destroy`. At exit nothing is destroyed: the runtime says its goodbyes by itself."""
        self.pointer = pointer
        finalizer: Any = weakref.finalize(self, _end, os.getpid(), destroy, needs)
        finalizer.atexit = False


def _finish_kernels(library: Library, device: int) -> None:
    with library.on_device(device):
        vendor.synchronize_device(library.target, library.c)


def _finish_kernels_if_sound(library: Library, device: int) -> None:
    with contextlib.suppress(Error):  # a device that has failed runs no more kernels
        _finish_kernels(library, device)


def _destroy_comm(library: Library, pointer: int, device: int) -> None:
    _finish_kernels_if_sound(library, device)
    library("weft_comm_destroy", pointer)


def _log_unread_failure(reference: "weakref.ref[CommResource]") -> None:
    comm = reference()
    if comm and (status := comm.library.attempt("weft_comm_unread_failure", comm.pointer).value):
        line = f"rank {comm.rank} has not read its comm's failure, and its last results may be wrong"
        comm.library("weft_log", abi.WEFT_LOG_ALWAYS, f"{line}: {comm.library.error(status)}".replace("%", "%%"))


def _await_failure(reference: "weakref.ref[CommResource]", function: Callable[[Error], object]) -> None:
    """The comm's own thread cannot call Python: its heartbeats would wait for the GIL."""
    while (comm := reference()) and not comm.closed:
        if status := comm.library.attempt("weft_comm_status", comm.pointer).value:
            error = comm.library.error(status)
            del comm
            function(error)
            return
        del comm
        time.sleep(_FAILURE_LOOK_S)


class CommResource(Resource):
    def __init__(self, library: Library, pointer: int) -> None:
        self.library = library
        self.rank: int = library("weft_comm_rank", pointer)
        self.ranks: int = library("weft_comm_ranks", pointer)
        self.device: int = library("weft_comm_device", pointer)
        self.dependants: weakref.WeakSet[Closable[Any]] = weakref.WeakSet()
        self.windows: weakref.WeakValueDictionary[int, WindowResource] = weakref.WeakValueDictionary()
        self.dropped_windows: list[tuple[int, object]] = []
        self.closed = False
        self.trimming = threading.RLock()
        device = self.device
        super().__init__(pointer, lambda: _destroy_comm(library, pointer, device), self.dropped_windows)
        library.comms[pointer] = self
        if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
            # A forked child ends by os._exit, which leaves out the runtime's own report.
            processes.util.Finalize(self, _log_unread_failure, (weakref.ref(self),), exitpriority=0)

    def abort(self) -> None:
        self.library("weft_comm_abort", self.pointer)

    def lost(self) -> tuple[int, ...]:
        ranks = (ctypes.c_int * self.ranks)()
        count = self.library("weft_comm_lost", self.pointer, ranks, self.ranks)
        return tuple(ranks[:count])

    def on_failure(self, function: Callable[[Error], object]) -> None:
        threading.Thread(target=_await_failure, args=(weakref.ref(self), function), name="weft", daemon=True).start()

    def finish_kernels(self) -> None:
        _finish_kernels(self.library, self.device)

    def finish_kernels_if_sound(self) -> None:
        _finish_kernels_if_sound(self.library, self.device)

    @contextlib.contextmanager
    def aborting_on_failure(self) -> Iterator[None]:
        """For waits that no abort of the program's can follow. With `hold`, nothing else would end the kernels."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_LOOK_S):
                if self.library("weft_library_has_failed", self.pointer) and not done.wait(_REASON_S):
                    return self.abort()

        watcher = threading.Thread(target=watch, name="weft", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def close_dependants(self) -> None:
        for dependant in list(self.dependants):
            dependant.close()

    def block(self, name: str, *arguments: Any) -> None:
        """Calls a C function that waits. Nothing but an abort ends such a wait, so that is what Ctrl-C does."""
        interruptibly(lambda: self.library(name, *arguments), self.abort)

    def answering_signals(self, wait: Callable[[], object]) -> None:
        """The same with no other thread, for the waits that <weft/interrupt.h> can end."""
        self.library.native.answer_signals(wait, self.abort)

    @contextlib.contextmanager
    def voting(self) -> Iterator[None]:
        """For the checks ahead of a collective set-up call. That begins with a vote, to which an error still comes."""
        try:
            yield
        except Exception as error:
            library, refusal = self.library, error
            bootstrap = library("weft_comm_bootstrap", self.pointer)
            interruptibly(
                lambda: library.attempt("weft_bootstrap_agree", bootstrap, library.report(refusal)), self.abort
            )
            raise

    def trim(self) -> None:
        """A framework lets go of an array while kernels still use it, so those must end before it is unmapped."""
        with self.trimming:
            dropped = self.dropped_windows[:]
            if not dropped:
                return
            interruptibly(self.finish_kernels, self.abort)
            del self.dropped_windows[: len(dropped)]
            for pointer, _ in dropped:
                self.library("weft_window_destroy", pointer)
            self.block("weft_comm_trim", self.pointer)

    def drop_window(self, pointer: int, memory: object) -> None:
        """No trim follows a close, and `memory` may be all that keeps this comm alive."""
        if not self.closed:
            return self.dropped_windows.append((pointer, memory))
        self.finish_kernels_if_sound()
        self.library("weft_window_destroy", pointer)


class WindowResource(Resource):
    def __init__(self, comm: CommResource, pointer: int, memory: object) -> None:
        self.comm = comm
        comm.windows[comm.library("weft_window_span", pointer, comm.rank).window] = self
        super().__init__(pointer, lambda: comm.drop_window(pointer, memory))


R = TypeVar("R", bound=Resource)


class Closable(Generic[R]):
    _resource: R | None = None

    def _held(self) -> R:
        """A call keeps this in a variable, so that another thread may close meanwhile."""
        resource = self._resource
        if resource is None:
            raise InvalidError(f"this {type(self).__name__} is closed; make a new one")
        return resource

    def close(self) -> None:
        self._resource = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
