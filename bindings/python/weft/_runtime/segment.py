"""Segments: memory that a process registers once, for all its peers."""

import ctypes
from typing import Any

from weft._errors import InvalidError
from weft._native import abi
from weft._native.arrays import DEVICE_KIND, Array, Buffer, Reader, element_bytes
from weft._native.library import Library, load_library
from weft._native.resources import Closable, Resource, _finish_kernels_if_sound
from weft._runtime.comm import _device_number
from weft._runtime.window import owner_of


class _HostReader(Reader):
    """Reads host arrays, whatever the target."""

    def __init__(self, library: Library) -> None:
        super().__init__(library, 0)
        self._target, self._kind = "cpu", DEVICE_KIND["cpu"]


def _place_of(array: Array) -> tuple[int, int] | None:
    """DLPack's kind and number of its device, if it tells them."""
    if isinstance(array, Buffer):
        return _place_of(array.memory)
    return array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else None


# The runtime still delivers transfers after Python has ended and freed its objects, so this is never freed.
_registered: dict[object, object] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_registered))


class SegmentResource(Resource):
    def __init__(self, library: Library, pointer: int, device: int, memory: object) -> None:
        """With no `memory` the segment has its own, which kernels may use after their array has gone."""

        def destroy() -> None:
            if memory is None:
                _finish_kernels_if_sound(library, device)
            library("weft_segment_destroy", pointer)
            del _registered[key]

        key = object()
        _registered[key] = memory
        self.library, self.device, self.allocated = library, device, memory is None
        super().__init__(pointer, destroy)


class Segment(Closable[SegmentResource]):
    """Memory that peers may read and write, given its `descriptor`. Closing it ends their access, once the transfers
    that have been started are complete."""

    descriptor: bytes
    bytes: int

    def __init__(self, array: Array, *, target: str | None = None) -> None:
        """Registers an array on the host or on a device, and keeps it alive."""
        library, place = load_library(target), _place_of(array)
        on_host = library.target != "cpu" and place is not None and place[0] in (1, 3, 11)
        device = _device_number(library, place[1] if place and place[0] in (2, 10) else None)
        reader = _HostReader(library) if on_host else Reader(library, device)
        address, count, form, *_ = reader.read(array, "the array", True)
        function, size = "weft_segment_register" + "_host" * on_host, count * element_bytes(form)
        with library.on_device(device):
            pointer = library.output(ctypes.c_void_p, function, address, size)
        self._take(SegmentResource(library, pointer, device, owner_of(array)), size)

    @classmethod
    def alloc(cls, bytes: int, *, device: Any = None, target: str | None = None) -> "Segment":
        """Zeroed device memory, which any framework takes as bytes by DLPack. Between two such segments kernels get a
        memory channel. It lasts until this object is closed and its arrays are gone."""
        library, segment = load_library(target), cls.__new__(cls)
        number = _device_number(library, device)
        with library.on_device(number):
            pointer = library.output(ctypes.c_void_p, "weft_segment_alloc", bytes)
        segment._take(SegmentResource(library, pointer, number, None), bytes)
        return segment

    def _take(self, resource: SegmentResource, size: int) -> None:
        self._resource, self.bytes = resource, size
        self.descriptor = bytes(resource.library("weft_segment_describe", resource.pointer))

    def __dlpack_device__(self) -> tuple[int, int]:
        held = self._held()
        return DEVICE_KIND[held.library.target], 0 if held.library.target == "cpu" else held.device

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, copy: bool | None = None, **_: object) -> Any:
        held = self._held()
        if copy or not held.allocated:
            raise BufferError("only a segment from Segment.alloc lends its memory, and only where it is")
        base, versioned = held.library("weft_segment_base", held.pointer), bool(max_version and max_version[0])
        return held.library.native.lend(held, base, self.bytes, *self.__dlpack_device__(), versioned)


def read_descriptor(descriptor: bytes) -> abi.weft_segment_descriptor:
    size = ctypes.sizeof(abi.weft_segment_descriptor)
    if not isinstance(descriptor, bytes | bytearray) or len(descriptor) != size:
        raise InvalidError(f"a descriptor is the {size} bytes of a Segment's `descriptor`")
    return abi.weft_segment_descriptor.from_buffer_copy(descriptor)
