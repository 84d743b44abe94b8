"""A coll in C: one call at a time, and the turn of a call that Python has refused."""

import contextlib
import ctypes
import threading
from collections.abc import Callable
from typing import Any

from weft._collectives import selection
from weft._collectives.options import CallOptions
from weft._errors import Error, InvalidError
from weft._native import abi
from weft._native.arrays import Reader
from weft._native.blocking import interruptibly
from weft._native.resources import CommResource, Resource


class CollResource(Resource):
    def __init__(self, comm: CommResource, pointer: int) -> None:
        library = comm.library
        self.comm = comm
        self.reader = Reader(library, comm.device)
        self.site = selection.site_of(library("weft_coll_site", pointer).contents)
        self.callbacks = selection.Callbacks(self.site)
        self.extra_bytes: dict[str, dict[str, int]] = {name: {} for name in abi.COLLECTIVES}
        self.kept: dict[object, object] = {}  # what C points to
        self.on_gpu = library.target != "cpu"
        self._turn = threading.Lock()
        self._intruders: list[str] = []  # calls that came during another, and take their turns ahead of the next
        super().__init__(pointer, lambda: library("weft_coll_destroy", pointer), comm, self.kept)

    def run(self, call: str | None, stream: int, function: Callable[..., int], *arguments: Any) -> None:
        """Calls what takes the coll first and gives a status. `call` names it if it takes a turn on `stream`."""
        if not self._turn.acquire(False):
            self._intruders += [call] if call else []
            raise InvalidError("this coll is in a call already; call from one thread at a time, and not in a callback")
        try:
            while self._intruders and call:
                status = self.comm.library.report(InvalidError("the coll was in a call already"))
                self.comm.library.attempt("weft_coll_refuse", self.pointer, self._intruders.pop(0), status, stream)
            status = function(self.pointer, *arguments)
            if raised := self.callbacks.raised:
                first = raised[0]
                raised.clear()
                raise first
            if status:
                raise self.comm.library.error(status)
        finally:
            self._turn.release()

    def _named(self, name: str) -> Callable[..., int]:
        return lambda *given: self.comm.library.attempt(name, *given).value

    def run_named(self, name: str, *arguments: Any) -> None:
        self.run(None, 0, self._named(name), *arguments)

    def block(self, name: str, *arguments: Any, holding: object = None) -> None:
        interruptibly(lambda: self.run_named(name, *arguments), self.comm.abort, holding)

    def queue(self, call: str, stream: int, function: Callable[..., int], *arguments: Any, holding: object) -> None:
        """A GPU's launch returns at once. The CPU target's runs the kernel, and so may wait for a peer."""
        if self.on_gpu:
            self.run(call, stream, function, *arguments)
        else:
            interruptibly(lambda: self.run(call, stream, function, *arguments), self.comm.abort, holding)

    def launch(
        self, call: str, *arguments: Any, stream: int, options: abi.weft_call_options | None, holding: object
    ) -> None:
        self.queue(call, stream, self._named(f"weft_{call}"), *arguments, stream, options, holding=holding)

    def refuse(
        self, call: str, error: Exception, options: CallOptions, group: "ctypes.Array[abi.weft_message] | None" = None
    ) -> None:
        """Takes the turn of a call whose checks have raised `error`. The caller then raises that, whatever else fails."""
        try:
            stream = self.reader.stream(options.get("stream"))
        except Exception:  # noqa: BLE001 - the stream may be the very thing that is wrong
            stream = self.reader.stream(None)
        what = ("weft_coll_refuse", call) if group is None else ("weft_sendrecv_refuse", group, len(group))

        def take_turn(pointer: int) -> int:
            return self._named(what[0])(pointer, *what[1:], self.comm.library.report(error), stream)

        with contextlib.suppress(Error):
            self.queue(call, stream, take_turn, holding=None)
