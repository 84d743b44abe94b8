"""What kernels take by value. Each handle is a NumPy array of one C struct, which is how CuPy takes a struct."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy

from weft._errors import DTypeError
from weft._native import abi
from weft._native.arrays import Reader
from weft._native.resources import WindowResource
from weft._runtime.port import Port

if TYPE_CHECKING:
    from typing_extensions import Self


class Handle(numpy.ndarray[Any, Any]):
    """Keeps its window alive. `handle["name"]` reads a field, and `handle.ctypes.data` is where the struct lies."""

    _STRUCT: ClassVar[type[abi.Struct]]
    _window: WindowResource

    @classmethod
    def _wrap(cls, struct: abi.Struct, window: WindowResource) -> "Self":
        handle = numpy.frombuffer(bytes(struct), numpy.dtype(cls._STRUCT)).reshape(()).view(cls)
        handle._window = window
        return handle

    def __array_finalize__(self, source: Any) -> None:
        if hasattr(source, "_window"):
            self._window = source._window

    def __getitem__(self, key: Any) -> Any:
        return numpy.asarray(self)[key][()]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={self[name]}" for name in self.dtype.names or ())
        return f"{type(self).__name__}({fields})"


class View(Handle):
    """A weft_view: every rank's part of a window."""

    _STRUCT = abi.weft_view


class Channel(Handle):
    """A weft_channel: a memory channel or a port channel."""

    _STRUCT = abi.weft_channel

    @property
    def peer(self) -> int:
        return int(self["peer"])

    @property
    def transport(self) -> str:
        return abi.TRANSPORTS[int(self["transport"])]

    def port(self) -> Port:
        """The host's way to drive a port channel."""
        comm = self._window.comm
        return Port(self._window, comm.library.output(ctypes.c_void_p, "weft_port_of", comm.pointer, self.ctypes.data))


class Switch(Handle):
    """A weft_switch: a switch channel."""

    _STRUCT = abi.weft_switch


class Barrier(Handle):
    """A weft_barrier."""

    _STRUCT = abi.weft_barrier


class Flags(Handle):
    """A weft_flags."""

    _STRUCT = abi.weft_flags


def _encode(field: object, reader: Reader) -> tuple[bytes, int, int | None]:
    """A field's bytes, its alignment, and its stream if it is an array that has one."""
    if isinstance(field, Handle | numpy.generic):
        return field.tobytes(), field.dtype.alignment, None
    if isinstance(field, ctypes.Structure | ctypes.Array | ctypes._SimpleCData):
        return bytes(field), ctypes.alignment(field), None
    if isinstance(field, bytes):
        return field, 1, None
    if isinstance(field, int | float):
        raise DTypeError(f"the number {field} does not say how wide it is; pass it as in numpy.int32({field})")
    found = reader.read(field, "a kernel's argument", False)
    return bytes(ctypes.c_uint64(found[0])), 8, found[7]


def pack(fields: Sequence[object], reader: Reader) -> tuple[bytes, int | None]:
    """Lays fields out as C lays out a struct, with arrays as pointers. Also gives the first array's stream."""
    packed, widest, stream = b"", 1, None
    for field in fields:
        data, alignment, own = _encode(field, reader)
        packed += bytes(-len(packed) % alignment) + data
        widest = max(widest, alignment)
        stream = own if stream is None else stream
    return packed + bytes(-len(packed) % widest), stream
