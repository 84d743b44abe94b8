"""A comm: ranks, their topology, and the record of what went wrong."""

import contextlib
import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from weft._errors import DeviceError, DTypeError, Error, InvalidError, PeerLostError
from weft._native import abi
from weft._native.arrays import Array, Reader, Stream
from weft._native.blocking import interruptibly
from weft._native.library import Library, load_library
from weft._native.resources import Closable, CommResource
from weft._native.signatures import if_unbound, vote_against
from weft._runtime import joining
from weft._runtime.bootstrap import Bootstrap
from weft._runtime.window import Window, item_bytes, shape_of

_LONGEST_S = (1 << 31) // 1000


class Topology(NamedTuple):
    domains: int
    domain_ranks: int
    ranks_per_device: int
    link: str
    multicast: bool


def topology_of(c: abi.weft_topology) -> Topology:
    return Topology(c.domains, c.domain_ranks, c.ranks_per_device, abi.LINKS[c.link], c.multicast)


class SlowWait(NamedTuple):
    peer: int
    kind: str
    wanted: int
    seen: int


class MemoryUse(NamedTuple):
    suspendable_bytes: int
    resident_bytes: int


class _Terms(NamedTuple):
    secret: str | None
    interface: str | None
    timeout_ms: int | None
    hold: bool | None
    host_id: str | None
    no_multicast: bool


def _options(timeout_ms: int | None, hold: bool | None, **others: Any) -> abi.weft_options:
    """C says "off" by -1, since its zero means the default."""
    if timeout_ms is not None and timeout_ms < 0:
        raise InvalidError(f"timeout_ms is {timeout_ms}; give a positive number, or 0 for no deadline")
    return abi.weft_options(timeout_ms=-1 if timeout_ms == 0 else timeout_ms, hold=abi.switch(hold), **others)


def _is_trouble(exception: object) -> bool:
    """An exit with status 0 would report success, and a generator that is closed reports nothing."""
    if isinstance(exception, SystemExit):
        return exception.code not in (None, 0)
    return exception is not None and not isinstance(exception, GeneratorExit)


def _device_number(library: Library, device: Any) -> int:
    if hasattr(device, "type"):  # PyTorch's
        if (device.type == "cpu") != (library.target == "cpu"):
            raise DeviceError(f"the {library.target} target cannot use {device}; choose another, or another target")
        device = device.index
    device = getattr(device, "id", device)  # CuPy's
    if device is None:
        return library.output(ctypes.c_int, "weft_device_get")
    return int(abi.checked(device, ctypes.c_int, "a device"))


def _refuse_shrink(comm: "Comm", error: Exception, *_: object) -> None:
    held = comm._held()
    held.library.attempt("weft_library_refuse_shrink", held.pointer, held.library.report(error))


_votes = if_unbound(lambda comm, error, *_: vote_against(comm, error))


class Comm(Closable[CommResource]):
    """Ranks that have joined each other, each on one device."""

    rank: int
    ranks: int
    device: int
    target: str
    _address: str | None = None  # where the ranks met

    def __init__(
        self,
        source: object = None,
        *,
        rank: int | None = None,
        ranks: int | None = None,
        device: Any = None,
        target: str | None = None,
        secret: str | None = None,
        interface: str | None = None,
        timeout_ms: int | None = None,
        hold: bool | None = None,
        host_id: str | None = None,
        no_multicast: bool = False,
    ) -> None:
        """Collective. `source` says how the ranks meet:

        - None: as the environment of torchrun, mpirun, srun or `weft run` says;
        - a torch.distributed group or an mpi4py communicator, which also gives `rank` and `ranks`;
        - "[interface:]host:port", where rank 0 listens, with a `secret` or WEFT_SECRET unless that is on loopback;
        - the bytes of `create_id`.

        `device` is by default the current one.
        """
        terms = _Terms(secret, interface, timeout_ms, hold, host_id, no_multicast)
        self._join(None, source, rank, ranks, device, target, terms)

    def _join(
        self,
        parent: CommResource | None,
        source: object,
        rank: int | None,
        ranks: int | None,
        device: Any,
        target: str | None,
        terms: _Terms,
    ) -> None:
        group = None if isinstance(source, str | bytes | bytearray | None) else joining.Group(source)
        shared_id = (ctypes.c_uint8 * joining.ID_BYTES)()  # a group's is known only after the checks
        with group.voting() if group else contextlib.nullcontext():
            library = load_library(target)
            number = _device_number(library, device)
            if group:
                group.device = number
            if (rank is None) != (ranks is None) or ranks == 0:
                raise InvalidError("give both rank and a positive number of ranks, or neither")
            if group and ranks is not None:
                raise InvalidError("a group has ranks of its own; leave out rank and ranks")
            if isinstance(source, bytes | bytearray) and len(source) != joining.ID_BYTES:
                raise InvalidError(f"an id has {joining.ID_BYTES} bytes, not {len(source)}; make one with create_id")
            options = _options(
                **terms._asdict(),
                rank=group.rank if group else rank,
                ranks=group.ranks if group else ranks,
                id=None if isinstance(source, str | None) else shared_id,
                address=source if isinstance(source, str) else None,
            )
        if group:
            source = group.share_id(library, terms.interface)
        if isinstance(source, bytes | bytearray):
            ctypes.memmove(shared_id, bytes(source), joining.ID_BYTES)

        def join() -> CommResource:
            with library.on_device(number):
                call = ("weft_comm_grow", parent.pointer) if parent else ("weft_comm_create",)
                return CommResource(library, library.output(ctypes.c_void_p, *call, options))

        self._take(interruptibly(join))
        self._address = source if isinstance(source, str) else None

    def _take(self, resource: CommResource) -> None:
        self._resource = resource
        self.rank, self.ranks, self.device = resource.rank, resource.ranks, resource.device
        self.target = resource.library.target

    def _call(self, name: str, *arguments: Any) -> Any:
        held = self._held()
        return held.library(name, held.pointer, *arguments)

    def __repr__(self) -> str:
        return f"<weft.Comm rank {self.rank} of {self.ranks} on {self.target} device {self.device}>"

    @property
    def topology(self) -> Topology:
        return topology_of(self._call("weft_comm_topology").contents)

    @property
    def architecture(self) -> str:
        """Of this rank's device: such as "sm_90", "gfx942" or "cpu"."""
        return str(self._device_info().architecture.decode())

    def _device_info(self) -> abi.weft_device_info:
        info = abi.weft_device_info()
        self._held().library("weft_device_describe", self.device, info)
        return info

    @property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self)

    @property
    def watch(self) -> numpy.uint64:
        """A kernel's `weft_watch *`."""
        return numpy.uint64(self._call("weft_comm_watch"))

    def domain(self, rank: int) -> int:
        number: int = self._call("weft_comm_domain", rank)
        if number < 0:
            raise InvalidError(f"there is no rank {rank} of {self.ranks}")
        return number

    def barrier_bytes(self, slots: int = 1) -> int:
        """The room that `Window.barrier` takes."""
        if slots < 1:
            raise InvalidError(f"a barrier has at least one slot, not {slots}")
        return int(self._call("weft_barrier_bytes", slots))

    @_votes
    def symmetric(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """Collective. Zeros in a window of their own, which lasts as long as any view of them: see `Window.array`."""
        with self._held().voting():
            size = max(math.prod(shape_of(shape)), 1) * item_bytes(dtype)
        return Window(self, size).array(dtype, shape)

    def check(self) -> None:
        """Raises the first failure on any rank, if there has been one. It makes no GPU call."""
        self._call("weft_comm_status")

    @property
    def lost(self) -> tuple[int, ...]:
        """The ranks that are known to have died, fallen silent, or left while they were needed. Any thread may ask."""
        return self._held().lost()

    def on_failure(self, function: Callable[[Error], object]) -> None:
        """Has a thread of its own call `function` once, with the comm's first failure, unless the comm is closed by
        then. The failure then counts as read."""
        if not callable(function):
            raise DTypeError(f"on_failure takes a function of the error, not a {type(function).__name__}")
        self._held().on_failure(function)

    def set_timeout(self, seconds: float | None) -> None:
        """Local. Sets the deadline of the host's later waits, and of kernels launched afterwards. None is for none."""
        if seconds is not None and not 0 < seconds <= _LONGEST_S:
            raise InvalidError(f"the timeout is {seconds} s; give more than 0 and up to {_LONGEST_S}, or None")
        self._call("weft_comm_set_timeout", -1 if seconds is None else math.ceil(seconds * 1000))

    def synchronize(self, stream: Stream | None = None) -> None:
        """Waits for a stream, by default the current one, and then raises any failure. Ctrl-C aborts the comm."""
        held = self._held()
        handle = Reader(held.library, held.device).stream(stream)
        with held.library.on_device(held.device):
            held.answering_signals(lambda: held.library("weft_stream_synchronize", handle))
        self.check()

    def abort(self) -> None:
        """Fails the comm on every rank, and lets this rank's kernels end. Any thread may call it."""
        self._held().abort()

    def slow_waits(self) -> list[SlowWait]:
        """Whom this rank's kernels wait for now. Any thread may ask."""
        waits = (abi.weft_slow_wait * (self.ranks * len(abi.WAIT_KINDS)))()
        count = self._call("weft_comm_slow_waits", waits, len(waits))
        return [SlowWait(wait.peer, abi.WAIT_KINDS[wait.kind], wait.wanted, wait.seen) for wait in waits[:count]]

    def wake(self) -> None:
        """Wakes the proxy of the port channels, before a launch of your own that follows a pause."""
        self._call("weft_comm_wake")

    def trim(self) -> None:
        """Waits for the device and unmaps the windows and peers' registrations that are gone, as making a window or a
        coll also does."""
        held = self._held()
        with held.trimming:
            held.trim()
            held.block("weft_comm_trim", held.pointer)

    @_votes
    def split(
        self,
        color: int | None,
        key: int = 0,
        *,
        interface: str | None = None,
        timeout_ms: int | None = None,
        hold: bool | None = None,
        host_id: str | None = None,
        no_multicast: bool = False,
    ) -> "Comm | None":
        """Collective. Ranks of one color form a comm, in the order of their keys. None gives None."""
        with self._held().voting():
            options = _options(timeout_ms, hold, interface=interface, host_id=host_id, no_multicast=no_multicast)
            color = abi.checked(-1 if color is None else color, ctypes.c_int, "a color")
            key = abi.checked(key, ctypes.c_int, "a key")
        return self._child("weft_comm_split", color, key, options)

    @if_unbound(_refuse_shrink)
    def shrink(
        self,
        excluded: Sequence[int],
        *,
        interface: str | None = None,
        timeout_ms: int | None = None,
        hold: bool | None = None,
        host_id: str | None = None,
        no_multicast: bool = False,
    ) -> "Comm":
        """Collective over the ranks that stay. This comm may have failed."""
        try:
            options = _options(timeout_ms, hold, interface=interface, host_id=host_id, no_multicast=no_multicast)
            listed = abi.array_of(ctypes.c_int, excluded, "a rank")
        except Exception as error:
            _refuse_shrink(self, error)
            raise
        try:
            child = self._child("weft_comm_shrink", listed, len(listed), options)
        except PeerLostError as error:
            error.ranks = tuple(sorted({*listed, *self.lost}))
            raise
        assert child
        child._address = self._address
        return child

    def grow(
        self,
        source: object = None,
        *,
        rank: int | None = None,
        ranks: int | None = None,
        secret: str | None = None,
        interface: str | None = None,
        timeout_ms: int | None = None,
        hold: bool | None = None,
        host_id: str | None = None,
        no_multicast: bool = False,
    ) -> "Comm":
        """Collective over the ranks that stay and the newcomers, which call `Comm`. This comm may have failed.

        `source` is as for `Comm`, and by default the address at which this comm's ranks met, if it was given one.
        Unless it is a group, `rank` and `ranks` default to this comm's.
        """
        held = self._held()
        if source is None:
            source = self._address
        if isinstance(source, str | bytes | bytearray | None):
            rank, ranks = self.rank if rank is None else rank, self.ranks if ranks is None else ranks
        child = Comm.__new__(Comm)
        terms = _Terms(secret, interface, timeout_ms, hold, host_id, no_multicast)
        child._join(held, source, rank, ranks, self.device, self.target, terms)
        return child

    @_votes
    def suspend(self) -> None:
        """Collective. Waits for the device, and gives back the device memory of the comm's colls and of the windows
        that weft has allocated. Until `resume`, no array of those windows may be used and no graph replayed."""
        held = self._held()
        with held.voting():
            held.trim()
        held.block("weft_comm_suspend", held.pointer)

    @_votes
    def resume(self) -> None:
        """Collective. Restores that memory and its contents, at the same addresses."""
        held = self._held()
        held.block("weft_comm_resume", held.pointer)

    @property
    def suspended(self) -> bool:
        return bool(self._call("weft_comm_suspended"))

    @property
    def memory(self) -> MemoryUse:
        """The device memory that this rank has allocated for the comm: what `suspend` gives back, and what it keeps."""
        use = self._call("weft_comm_memory")
        return MemoryUse(use.suspendable_bytes, use.resident_bytes)

    def _child(self, function: str, *arguments: Any) -> "Comm | None":
        held = self._held()

        def make() -> CommResource | None:
            pointer = held.library.output(ctypes.c_void_p, function, held.pointer, *arguments)
            return CommResource(held.library, pointer) if pointer else None

        # A shrink waits at a rendezvous of its own, which an abort of this comm does not reach.
        resource = interruptibly(make, held.abort if function == "weft_comm_split" else None)
        if resource is None:
            return None
        child = Comm.__new__(Comm)
        child._take(resource)
        return child

    def close(self) -> None:
        """Local. Waits for this rank's work, closes the comm's colls, windows and proxies, and then raises a failure
        that no call has raised. This rank leaves once their arrays are gone.

        While an exception is being handled, as in a `finally`, the failure goes to standard error instead.
        """
        self._close(sys.exc_info()[1])

    def _close(self, in_flight: object) -> None:
        held = self._resource
        if held is None:
            return
        with held.aborting_on_failure():
            interruptibly(held.finish_kernels_if_sound, held.abort)  # here, where Ctrl-C is answered
            held.close_dependants()
        held.closed = True
        with contextlib.suppress(Error):  # what a failed device keeps mapped goes with the comm
            held.trim()
        super().close()
        if _is_trouble(in_flight):
            return
        library, status = held.library, held.library.attempt("weft_comm_unread_failure", held.pointer).value
        if status:
            failure = library.error(status)
            del held  # or the traceback would keep the comm
            raise failure

    def __exit__(self, *exception: object) -> None:
        """An exception's traceback may keep the comm alive for long, and peers would wait for it meanwhile."""
        if isinstance(exception[1], Exception) and self._resource is not None:
            self._call("weft_comm_leave")
        self._close(exception[1])
