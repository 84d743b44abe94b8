"""A proxy of your own: a host thread that hands each request of a kernel to a Python function."""

import atexit
import ctypes
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from weft._errors import InvalidError
from weft._native import abi
from weft._native.blocking import interruptibly
from weft._native.resources import Closable, Resource
from weft._runtime.comm import Comm


class Request(NamedTuple):
    """A weft_request, whose `from` is `source` here."""

    to: int
    source: int
    bytes: int
    value: int
    port: int
    kind: int


# Only `stop` may end a thread: the collector could do so from that very thread, and Python's exit under its feet.
_running: set["Proxy"] = set()


@atexit.register
def _stop_all() -> None:
    for proxy in list(_running):
        proxy.stop()


class Proxy(Closable[Resource]):
    """Kernels push requests to `fifo`. An exception in the handler fails the comm, with that exception's message."""

    def __init__(
        self,
        comm: Comm,
        handler: Callable[[Request], object],
        *,
        initializer: Callable[[], object] | None = None,
        capacity: int | None = None,
    ) -> None:
        """Local. The proxy starts out stopped."""
        self._comm = comm
        held = comm._held()
        library = self._library = held.library

        thread = self._thread = threading.local()

        def attempt(function: Callable[..., object], *arguments: object) -> int:
            thread.is_its_own = True
            try:
                function(*arguments)
            except BaseException as error:  # noqa: BLE001 - it becomes the comm's failure
                return library.report(error)
            return 0

        def handle(context: object, request: Any) -> int:
            c = request.contents
            return attempt(handler, Request(c.to, getattr(c, "from"), c.bytes, c.value, c.port, c.kind))

        options = abi.weft_proxy_options(
            handler=abi.weft_handler_fn(handle),
            initializer=abi.weft_initializer_fn(lambda _: attempt(initializer)) if initializer else None,
            capacity=capacity,
        )
        pointer = library.output(ctypes.c_void_p, "weft_proxy_create", held.pointer, options)

        def destroy() -> None:
            held.finish_kernels_if_sound()
            library("weft_proxy_destroy", pointer)

        self._resource = Resource(pointer, destroy, options)
        held.dependants.add(self)

    def _refuse_own_thread(self) -> None:
        if hasattr(self._thread, "is_its_own"):
            raise InvalidError("a proxy's handler cannot start, stop or close it; raise an exception to end its work")

    def _block(self, name: str) -> None:
        self._refuse_own_thread()
        held = self._held()
        interruptibly(lambda: self._library(name, held.pointer), self._comm.abort)

    @property
    def fifo(self) -> numpy.uint64:
        """A kernel's `weft_fifo *`. It is a plain address, so keep this proxy open for as long as kernels use it."""
        return numpy.uint64(self._library("weft_proxy_fifo", self._held().pointer))

    def start(self) -> None:
        self._block("weft_proxy_start")
        _running.add(self)

    def stop(self) -> None:
        """Handles the requests that have arrived, and ends the thread."""
        self._block("weft_proxy_stop")
        _running.discard(self)

    def close(self) -> None:
        """Waits for the device first, since kernels may still be pushing."""
        self._refuse_own_thread()
        if self._resource is not None:
            held = self._comm._held()
            interruptibly(held.finish_kernels_if_sound, held.abort)
            self.stop()
        super().close()
