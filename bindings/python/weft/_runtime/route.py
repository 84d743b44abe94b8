"""Routes, which join a segment to a peer's; their transfers, and the tickets of those."""

import ctypes
import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar, cast

import numpy

from weft._errors import DTypeError, InvalidError, SizeError
from weft._native import abi
from weft._native.arrays import Stream, stream_handle
from weft._native.library import Library
from weft._native.resources import Closable, Resource, WindowResource, _finish_kernels_if_sound
from weft._runtime.handles import Channel
from weft._runtime.port import Port
from weft._runtime.segment import Segment

Offsets: TypeAlias = Sequence[int] | int | Any
"""Bytes from the start of a segment: a sequence, an array on the host, or one number."""

P = ParamSpec("P")
T = TypeVar("T")


def clearing_frames(method: Callable[P, T]) -> Callable[P, T]:
    """A traceback holds its frames' variables, and a resource among them would outlive `close`, with its access."""

    @functools.wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return method(*arguments, **keywords)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)
            raise

    return call


class PeerResource(Resource):
    def __init__(self, library: Library, pointer: int, device: int) -> None:
        self.library, self.device = library, device
        super().__init__(pointer, lambda: library("weft_peer_destroy", pointer))

    def abort(self) -> None:
        self.library("weft_peer_abort", self.pointer)


class RouteResource(Resource):
    def __init__(self, peer: PeerResource, local: Segment, pointer: int) -> None:
        self.peer, self.library = peer, peer.library
        library, device = peer.library, peer.device
        channels = self.channels = list[bool]()  # not empty once kernels may have the route

        def destroy() -> None:
            if channels:
                _finish_kernels_if_sound(library, device)
            library("weft_route_destroy", pointer)

        super().__init__(pointer, destroy, peer, local)

    def wait(self, name: str, *arguments: int) -> None:
        """Ctrl-C ends only the wait, and the transfer goes on."""
        self.library.native.answer_signals(functools.partial(self.library, name, *arguments), lambda: None)


class _RoutePort(Port):
    def __init__(self, route: RouteResource) -> None:
        self._route = route
        self._pointer = route.library.output(ctypes.c_void_p, "weft_route_port", route.pointer)

    def _call(self, name: str, *arguments: int) -> None:
        self._route.wait(name, self._pointer, *arguments)

    def poll(self) -> bool:
        return bool(self._route.library.output(ctypes.c_bool, "weft_port_poll", self._pointer))


class _RouteChannel(Channel):
    """What it keeps alive is a route, in a window's place."""

    def port(self) -> Port:
        return _RoutePort(cast(RouteResource, self._window))


class Ticket:
    """One transfer. It is complete once its pages have arrived, and those of the route's earlier tickets."""

    def __init__(self, route: "Route", number: int) -> None:
        self._route, self._number = route, number

    @clearing_frames
    def poll(self) -> bool:
        """Whether it is complete. Raises the reason if it never will be."""
        held = self._route._held()
        return bool(held.library.output(ctypes.c_bool, "weft_route_poll", held.pointer, self._number))

    @clearing_frames
    def wait(self, stream: Stream | None = None) -> None:
        """Waits until it is complete. Given a stream, that waits in the host's place; `poll` then tells the outcome."""
        held = self._route._held()
        if stream is None:
            held.wait("weft_route_wait", held.pointer, self._number)
        else:
            held.library("weft_route_stream_wait", held.pointer, self._number, stream_handle(stream))


def _offsets(given: Offsets, role: str) -> "numpy.ndarray[Any, Any]":
    offsets = numpy.asarray(given).reshape(-1)
    if offsets.size and offsets.dtype.kind not in "iu":
        raise DTypeError(f"the offsets in `{role}` must be integers of up to 64 bits, not {offsets.dtype}")
    if offsets.size and offsets.min() < 0:
        raise InvalidError(f"`{role}` has the negative offset {offsets.min()}")
    return offsets


class Route(Closable[RouteResource]):
    """From `Peer.route`. It and its channels keep the local segment alive, unless that is closed."""

    transport: str
    remote_bytes: int

    def __init__(self, resource: RouteResource, local: Segment) -> None:
        self._resource, self._local = resource, local  # so that `close` never waits for the segment's transfers
        channel = resource.library("weft_route_channel", resource.pointer)
        self.transport, self.remote_bytes = abi.TRANSPORTS[channel.transport], channel.remote_bytes

    @clearing_frames
    def _start(
        self, name: str, to: Offsets, source: Offsets, size: int, notification: bytes | None, stream: Stream | None
    ) -> Ticket:
        held = self._held()
        destinations, sources = _offsets(to, "to"), _offsets(source, "source")
        if destinations.size != sources.size:
            raise SizeError(f"`to` has {destinations.size} offsets, but `source` has {sources.size}")
        listed = numpy.empty((sources.size, 2), numpy.uint64)
        listed[:, 0], listed[:, 1] = destinations, sources
        words = None if notification is None else numpy.frombuffer(notification, numpy.uint8)
        pages = abi.weft_pages(
            pages=ctypes.c_void_p(listed.ctypes.data),
            count=sources.size,
            page_bytes=size,
            notification=None if words is None else words.ctypes.data,
            notification_bytes=None if words is None else words.size,
            ordered=stream is not None,
            stream=None if stream is None else stream_handle(stream),
        )
        return Ticket(self, held.library.output(ctypes.c_uint64, name, held.pointer, pages))

    def put(
        self, to: Offsets, source: Offsets, bytes: int, *, notify: bytes | None = None, stream: Stream | None = None
    ) -> Ticket:
        """Starts to copy a page of `bytes` from each local offset in `source` to the remote one in `to`.

        The peer receives `notify` once the pages are there. Given a stream, the transfer starts after the work that
        it has now; otherwise at once, so the pages must be ready.
        """
        return self._start("weft_route_put", to, source, bytes, notify, stream)

    def get(
        self, to: Offsets, source: Offsets, bytes: int, *, notify: bytes | None = None, stream: Stream | None = None
    ) -> Ticket:
        """The same, from remote offsets in `source` to local ones in `to`."""
        return self._start("weft_route_get", to, source, bytes, notify, stream)

    def channel(self) -> Channel:
        """The route for kernels. The peer stays connected for as long as this handle is alive."""
        held = self._held()
        held.channels[:] = [True]
        return _RouteChannel._wrap(held.library("weft_route_channel", held.pointer), cast(WindowResource, held))

    def close(self) -> None:
        """Transfers go on, but their tickets can no longer be asked."""
        super().close()
