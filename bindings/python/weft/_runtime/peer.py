"""Peers, each a connection to one other process, and the listener that admits them."""

import ctypes
import functools
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy

from weft._errors import InvalidError, TimeoutError
from weft._native import abi
from weft._native.blocking import interruptibly
from weft._native.library import Library, load_library
from weft._native.resources import Closable, Resource
from weft._runtime.comm import Comm, _device_number, _options
from weft._runtime.joining import ID_BYTES
from weft._runtime.route import PeerResource, Route, RouteResource, clearing_frames
from weft._runtime.segment import Segment, read_descriptor

_LOOK_MS = 50  # between two looks for Ctrl-C


def _peer_options(timeout_ms: int | None, transport: str, **others: Any) -> abi.weft_peer_options:
    way = abi.number_of(transport, abi.TRANSPORTS, "transport")
    return abi.weft_peer_options(timeout_ms=_options(timeout_ms, None).timeout_ms, transport=way, **others)


def _naps(wait_ms: int | None) -> Iterator[int]:
    """At least one, and without end for None. They are counted, so time spent suspended is not."""
    if wait_ms is None:
        return itertools.repeat(_LOOK_MS)
    if abi.checked(wait_ms, ctypes.c_int64, "wait_ms") < 0:
        raise InvalidError(f"wait_ms is {wait_ms}; give 0 or more")
    return (min(_LOOK_MS, wait_ms - waited) for waited in range(0, wait_ms or 1, _LOOK_MS))


def _create_route(peer: PeerResource, local: Segment, *arguments: object) -> RouteResource:
    pointer = peer.library.output(ctypes.c_void_p, "weft_route_create", peer.pointer, *arguments)
    return RouteResource(peer, local, pointer)


class Peer(Closable[PeerResource]):
    """A connection to one other process. If that dies, only this connection fails."""

    def __init__(
        self,
        listener: str | bytes,
        *,
        device: Any = None,
        target: str | None = None,
        secret: str | None = None,
        interface: str | None = None,
        timeout_ms: int | None = None,
        host_id: str | None = None,
        transport: str = "auto",
    ) -> None:
        """Connects to a listener: by its `id`, or by its address, at which it may yet have to start."""
        library = load_library(target)
        number = _device_number(library, device)
        if isinstance(listener, str):
            place: dict[str, Any] = {"address": listener}
        elif isinstance(listener, bytes | bytearray) and len(listener) == ID_BYTES:
            place = {"id": (ctypes.c_uint8 * ID_BYTES).from_buffer_copy(listener)}
        else:
            raise InvalidError(f"give a listener's address, or the {ID_BYTES} bytes of its id")
        options = _peer_options(timeout_ms, transport, secret=secret, interface=interface, host_id=host_id, **place)

        def connect() -> PeerResource:
            with library.on_device(number):
                return PeerResource(library, library.output(ctypes.c_void_p, "weft_peer_connect", options), number)

        self._take(interruptibly(connect))

    @classmethod
    def of(cls, comm: Comm, rank: int, *, timeout_ms: int | None = None, transport: str = "auto") -> "Peer":
        """Connects to another rank of a comm, which must name this one. The peer does not need the comm to live on."""
        held, options = comm._held(), _peer_options(timeout_ms, transport)

        def connect() -> PeerResource:
            pointer = held.library.output(ctypes.c_void_p, "weft_peer_create", held.pointer, rank, options)
            return PeerResource(held.library, pointer, held.device)

        return cls.__new__(cls)._take(interruptibly(connect, held.abort))

    def _take(self, resource: PeerResource) -> "Peer":
        self._resource = resource
        self._routes: weakref.WeakSet[Route] = weakref.WeakSet()
        return self

    @clearing_frames
    def send(self, data: bytes) -> None:
        """Sends from 1 byte to 1 MiB of host data, such as a descriptor, without waiting for its receive."""
        held, sent = self._held(), numpy.frombuffer(data, numpy.uint8)
        held.library("weft_peer_send", held.pointer, sent.ctypes.data, sent.size)

    @clearing_frames
    def poll(self, wait_ms: int | None = 0) -> bytes | None:
        """The next message or notification, or None if none has come after `wait_ms`."""
        held, room = self._held(), numpy.empty(abi.WEFT_MOST_MESSAGE_BYTES, numpy.uint8)
        for nap in _naps(wait_ms):
            arguments = held.pointer, nap, room.ctypes.data, room.size
            if size := held.library.output(ctypes.c_size_t, "weft_peer_receive", *arguments):
                return room[:size].tobytes()
        return None

    @clearing_frames
    def receive(self) -> bytes:
        """Waits for the next message or notification. At the deadline it raises TimeoutError; the peer stays usable."""
        held = self._held()
        timeout_ms = held.library("weft_peer_timeout_ms", held.pointer)
        if message := self.poll(timeout_ms or None):
            return message
        raise TimeoutError(f"the peer sent nothing for {timeout_ms} ms; look at that process, or raise WEFT_TIMEOUT_MS")

    @clearing_frames
    def route(self, local: Segment, descriptor: bytes) -> Route:
        """Joins `local` to the peer's segment, and lets the peer reach `local` too. Its program need do nothing."""
        if not isinstance(local, Segment):
            raise InvalidError(f"a route starts at a Segment, not a {type(local).__name__}; register the array first")
        held, segment, remote = self._held(), local._held(), read_descriptor(descriptor)
        if segment.library is not held.library:
            raise InvalidError(f"the segment is for {segment.library.target}, but the peer for {held.library.target}")
        create = functools.partial(_create_route, held, local, segment.pointer, remote)
        route = Route(held.library.native.answer_signals(create, held.abort), local)
        self._routes.add(route)
        return route

    @clearing_frames
    def check(self) -> None:
        """Raises the connection's failure, if it has had one. PeerLostError means that the peer has died or left."""
        held = self._held()
        held.library("weft_peer_status", held.pointer)

    def abort(self) -> None:
        """Fails the connection at both ends, and so ends every wait for this peer. Any thread may call it."""
        self._held().abort()

    def close(self) -> None:
        """Completes the transfers that have been started, and closes the peer's routes."""
        for route in list(self._routes):
            route.close()
        super().close()


class _ListenerResource(Resource):
    def __init__(self, library: Library, pointer: int, device: int) -> None:
        self.library, self.device = library, device
        super().__init__(pointer, lambda: library("weft_listener_destroy", pointer))


class Listener(Closable[_ListenerResource]):
    """Admits processes that start at any time and show its secret. Its `id` holds both the address and the secret."""

    id: bytes

    def __init__(
        self,
        address: str | None = None,
        *,
        device: Any = None,
        target: str | None = None,
        secret: str | None = None,
        interface: str | None = None,
        timeout_ms: int | None = None,
        host_id: str | None = None,
        transport: str = "auto",
    ) -> None:
        """An address needs a `secret` or WEFT_SECRET, unless it is on loopback. With none, it takes a free port."""
        library = load_library(target)
        number = _device_number(library, device)
        given = {"address": address, "secret": secret, "interface": interface, "host_id": host_id}
        with library.on_device(number):
            options = _peer_options(timeout_ms, transport, **given)
            pointer = library.output(ctypes.c_void_p, "weft_listener_create", options)
        self._resource = _ListenerResource(library, pointer, number)
        self.id = bytes(library("weft_listener_id", pointer))

    def poll(self, wait_ms: int | None = 0) -> Peer | None:
        """The next peer that has connected, or None if none has after `wait_ms`."""
        held = self._held()
        for nap in _naps(wait_ms):
            if pointer := held.library.output(ctypes.c_void_p, "weft_listener_accept", held.pointer, nap):
                return Peer.__new__(Peer)._take(PeerResource(held.library, pointer, held.device))
        return None

    def accept(self) -> Peer:
        """Waits for the next peer, for as long as that takes."""
        peer = self.poll(None)
        assert peer
        return peer
