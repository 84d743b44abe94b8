"""Windows, the arrays that lie in them, and the handles that are made on them."""

import contextlib
import ctypes
import dataclasses
import importlib
import math
import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy

from weft._errors import DTypeError, Error, InvalidError, SizeError, UnsupportedError
from weft._native import abi
from weft._native.arrays import DEVICE_KIND, Array, Buffer, Reader, element_bytes
from weft._native.resources import Closable, CommResource, WindowResource
from weft._native.signatures import refused_on_all
from weft._runtime.handles import Barrier, Channel, Flags, Switch, View

if TYPE_CHECKING:
    from weft._runtime.comm import Comm

_ALLOCATORS = {"device": "weft_window_alloc", "host": "weft_window_alloc_host", "network": "weft_window_alloc_network"}


@dataclasses.dataclass(frozen=True)
class Span:
    """A stretch of a window, as this rank's device sees it. Any framework takes it as bytes, by DLPack."""

    base: int  # 0 if this rank cannot address it
    bytes: int
    _window: WindowResource = dataclasses.field(repr=False, compare=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        comm = self._window.comm
        return DEVICE_KIND[comm.library.target], 0 if comm.library.target == "cpu" else comm.device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("a window lends its memory only where it is; copy the array afterwards")
        if not self.base:
            raise BufferError("this part of the window is in another domain; reach it by a port channel")
        versioned = max_version is not None and max_version[0] >= 1
        return self._window.comm.library.native.lend(self._window, self.base, self.bytes, *device, versioned)


class _HostBytes:
    """A span for NumPy, whose from_dlpack gave read-only arrays until 2.2."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self.__array_interface__ = {
            "version": 3,
            "data": (span.base, False),
            "shape": (span.bytes,),
            "typestr": "|u1",
        }


def _is_torch(dtype: object) -> bool:
    return "torch" in sys.modules and isinstance(dtype, sys.modules["torch"].dtype)


def item_bytes(dtype: Any) -> int:
    if _is_torch(dtype):
        return int(dtype.itemsize)
    if isinstance(dtype, str) and dtype in abi.TYPES:  # to NumPy, "f16" has 16 bytes
        raise DTypeError(f"{dtype!r} is weft's name for a type; give a dtype of PyTorch or NumPy")
    try:
        plain = numpy.dtype(dtype)
    except TypeError:
        raise DTypeError(f"{dtype!r} is no dtype of PyTorch or NumPy") from None
    if plain.hasobject or not plain.itemsize:
        raise DTypeError(f"a window cannot hold {plain}; choose a type of plain bytes")
    return int(plain.itemsize)


def shape_of(shape: int | Sequence[int]) -> tuple[int, ...]:
    lengths = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if min(lengths, default=0) < 0:
        raise SizeError(f"the shape {lengths} has a negative length")
    return lengths


def owner_of(array: Array) -> object:
    """What keeps an array's memory alive. A tensor does not: `Module.to` and `.data =` give it another storage."""
    if isinstance(array, Buffer):
        return owner_of(array.memory)
    return array.untyped_storage() if hasattr(array, "untyped_storage") else array


def make(comm: CommResource, function: str, arguments: Sequence[int], memory: object = None) -> WindowResource:
    made = ctypes.c_void_p()
    with comm.trimming:  # the runtime trims too
        with comm.voting():
            abi.checked(arguments[-1], ctypes.c_size_t, "a window's size")
            comm.trim()
        comm.block(function, comm.pointer, *arguments, ctypes.byref(made))
    return WindowResource(comm, made.value or 0, memory)


class Window(Closable[WindowResource]):
    """Memory that the ranks share. It lasts until this object is closed and its arrays and handles are gone."""

    @refused_on_all
    def __init__(self, comm: "Comm", bytes: int, *, memory: Literal["device", "host", "network"] = "device") -> None:
        """Collective. Allocates zeroed memory; sizes may differ between ranks."""
        held = comm._held()
        with held.voting():
            abi.number_of(memory, list(_ALLOCATORS), "kind of memory")
        self._take(make(held, _ALLOCATORS[memory], [bytes]))

    @classmethod
    @refused_on_all
    def register(cls, comm: "Comm", array: Array) -> "Window":
        """Collective. Shares an array that exists already, and keeps it alive."""
        held = comm._held()
        with held.voting():
            address, count, form, *_ = Reader(held.library, held.device).read(array, "the array", True)
        return cls._of(make(held, "weft_window_register", [address, count * element_bytes(form)], owner_of(array)))

    @classmethod
    def find(cls, comm: "Comm", array: Array) -> "tuple[Window, int] | None":
        """The window that holds the whole array, and the offset in it; or None."""
        held = comm._held()
        address, count, form, *_ = Reader(held.library, held.device).read(array, "the array", False)
        number, offset = ctypes.c_uint64(), ctypes.c_size_t()
        places = ctypes.byref(number), ctypes.byref(offset)
        held.library("weft_window_find", held.pointer, address, count * element_bytes(form), *places)
        resource = held.windows.get(number.value)
        return (cls._of(resource), offset.value) if resource else None

    @classmethod
    def _of(cls, resource: WindowResource) -> "Window":
        window = cls.__new__(cls)
        window._take(resource)
        return window

    def _take(self, resource: WindowResource) -> None:
        self._resource = resource
        resource.comm.dependants.add(self)

    def _call(self, name: str, *arguments: Any) -> Any:
        held = self._held()
        return held.comm.library(name, held.pointer, *arguments)

    @property
    def in_host_memory(self) -> bool:
        return bool(self._call("weft_window_in_host_memory"))

    def span(self, rank: int | None = None) -> Span:
        """A rank's part; by default this rank's."""
        held = self._held()
        rank = held.comm.rank if rank is None else rank
        if not 0 <= rank < held.comm.ranks:
            raise InvalidError(f"there is no rank {rank} of {held.comm.ranks}")
        part = self._call("weft_window_span", rank)
        return Span(part.base, part.bytes, held)

    def array(
        self, dtype: Any, shape: int | Sequence[int] | None = None, *, rank: int | None = None, offset: int = 0
    ) -> Array:
        """An array on a rank's part, from `offset` bytes and by default to its end.

        PyTorch's dtypes give a tensor; NumPy's give an array of CuPy, or of NumPy on the CPU target.
        """
        part, item = self.span(rank), item_bytes(dtype)
        if not part.base:
            raise UnsupportedError(f"rank {rank} is in another domain; reach its part by a port channel")
        if offset < 0 or (part.base + offset) % min(item & -item, 16):
            raise InvalidError(f"the offset {offset} is negative, or not aligned to elements of {item} bytes")
        lengths = shape_of(max(part.bytes - offset, 0) // item if shape is None else shape)
        size = math.prod(lengths) * item
        if offset + size > part.bytes:
            raise SizeError(f"{size} bytes from offset {offset} do not fit a part of {part.bytes}")
        stretch = Span(part.base + offset, size, part._window)
        if _is_torch(dtype):
            return sys.modules["torch"].from_dlpack(stretch).view(dtype).view(lengths).detach()
        if part._window.comm.library.target == "cpu":
            return numpy.asarray(_HostBytes(stretch)).view(dtype).reshape(lengths)
        return importlib.import_module("cupy").from_dlpack(stretch).view(dtype).reshape(lengths)

    def view(self) -> View:
        return View._wrap(self._call("weft_window_view"), self._held())

    def channels(self, peers: Sequence[int], *, transport: str = "auto") -> list[Channel]:
        """A channel to each peer, which must name this rank as often. "copy", "tcp" and "rdma" make port channels."""
        held = self._held()

        def create(named: Sequence[int], way: int) -> list[Channel]:
            made, options = (abi.weft_channel * len(named))(), abi.weft_channel_options(transport=way)
            held.comm.block("weft_channels_create_with", held.pointer, len(named), named, options, made)
            return [Channel._wrap(channel, held) for channel in made]

        try:
            numbers = abi.array_of(ctypes.c_int, peers, "a peer")
            way = abi.number_of(transport, abi.TRANSPORTS, "transport")
        except InvalidError:
            known = [int(peer) for peer in peers if peer in range(held.comm.ranks)]
            with contextlib.suppress(Error):  # C refuses the unknown transport, and tells the peers
                create(abi.array_of(ctypes.c_int, known, "a peer"), abi.WEFT_TRANSPORTS)
            raise
        return create(numbers, way)

    def switch(self) -> Switch:
        """A switch channel. Raises UnsupportedError, with the reason, if the window has no multicast address."""
        made = abi.weft_switch()
        self._call("weft_switch_create", made)
        return Switch._wrap(made, self._held())

    def barrier(self, slots: int = 1, *, offset: int = 0) -> Barrier:
        """Lays barriers over `comm.barrier_bytes(slots)` of the window, which must be zero on all ranks."""
        made = abi.weft_barrier()
        self._call("weft_barrier_place", offset, slots, made)
        return Barrier._wrap(made, self._held())

    def flags(self, count: int, *, offset: int = 0) -> Flags:
        """Lays flags of 8 bytes over the window."""
        made = abi.weft_flags()
        self._call("weft_flags_place", offset, count, made)
        return Flags._wrap(made, self._held())
