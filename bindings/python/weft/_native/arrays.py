"""Finds an array's memory and stream by DLPack, and refuses one that a kernel could not use."""

import ctypes
import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy

from weft._errors import DeviceError, DTypeError, InvalidError, SizeError, StrideError
from weft._native import abi
from weft._native.library import Library

Array: TypeAlias = Any
"""An array of PyTorch, CuPy or NumPy, anything else that speaks DLPack, or a `Buffer`."""

Stream: TypeAlias = Any
"""A stream of PyTorch or CuPy, anything with `__cuda_stream__`, or a raw handle."""

# An element's format is DLPack's code << 16 | bits. The last two types have no such code, and borrow unused ones.
_TYPES = {
    "f32": ("float32", 2, 32),
    "f16": ("float16", 2, 16),
    "bf16": ("bfloat16", 4, 16),
    "f64": ("float64", 2, 64),
    "i8": ("int8", 0, 8),
    "u8": ("uint8", 1, 8),
    "i32": ("int32", 0, 32),
    "u32": ("uint32", 1, 32),
    "i64": ("int64", 0, 64),
    "u64": ("uint64", 1, 64),
    "e4m3": ("float8_e4m3fn", 10, 8),
    "e4m3fnuz": ("float8_e4m3fnuz", 11, 8),
    "e5m2": ("float8_e5m2", 12, 8),
    "e5m2fnuz": ("float8_e5m2fnuz", 13, 8),
    "e4m3b15": ("e4m3b15", 256, 8),
    "e4m3b15finite": ("e4m3b15finite", 257, 8),
}
FORMATS = {name: code << 16 | bits for name, (_, code, bits) in _TYPES.items()}
_NAMES = {spelling: name for name, (theirs, _, _) in _TYPES.items() for spelling in (name, theirs)}
_KINDS = {0: "int", 1: "uint", 2: "float", 5: "complex", 6: "bool"}
TYPE_OF_FORMAT = {form: abi.TYPES.index(name) for name, form in FORMATS.items()}

# DLPack's kinds of device. The CPU can also use pinned memory, and CUDA managed memory.
DEVICE_KIND = {"cpu": 1, "cuda": 2, "hip": 10}
_ALSO_USABLE = {"cpu": (3, 11), "cuda": (13,), "hip": ()}
_PLACES = {1: "the CPU", 2: "CUDA device {}", 3: "the CPU", 10: "ROCm device {}", 11: "the CPU"}

Found: TypeAlias = tuple[int, int, int, int, int, bool, bool, int | None]
"""Address, count, format, device kind, device, contiguous, writable, and the stream if that is known."""


def type_name(kind: object) -> str:
    """weft's name for a type, which may be given as a framework's dtype."""
    spelling = str(numpy.dtype(kind) if isinstance(kind, type) else kind).removeprefix("torch.")
    if spelling not in _NAMES:
        raise DTypeError(f"weft has no type {spelling}; choose one of {', '.join(abi.TYPES)}")
    return _NAMES[spelling]


def format_name(form: int) -> str:
    if form in TYPE_OF_FORMAT:
        return abi.TYPES[TYPE_OF_FORMAT[form]]
    return f"{_KINDS.get(form >> 16, f'DLPack type {form >> 16} of ')}{form & 0xFFFF}"


def element_bytes(form: int) -> int:
    return (form & 0xFFFF) // 8


@dataclasses.dataclass(frozen=True)
class Buffer:
    """`count` elements of `type` at a raw address, which you vouch for. Or, with an array in the address's place,
    that array's memory seen as another type, such as one that its framework lacks."""

    memory: int | Array
    count: int
    type: object


def stream_handle(stream: Stream) -> int:
    if hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        stream = stream.ptr
    elif hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    return int(abi.checked(stream, ctypes.c_uint64, "a stream's handle"))


def _find_tensor(find: Callable[[Any], Found], tensor: Array) -> Found:
    """DLPack tells neither of these."""
    found = find(tensor)
    if tensor.is_neg():
        raise DTypeError("a tensor is only marked as negated; pass its resolve_neg()")
    end = (tensor.storage_offset() + found[1]) * element_bytes(found[2])
    if found[1] and found[5] and end > tensor.untyped_storage().nbytes():
        raise SizeError("a tensor's storage has been freed or shrunk; resize it first")
    return found


class Reader:
    """Reads arrays for one device of one target."""

    def __init__(self, library: Library, device: int) -> None:
        self._native = library.native
        self._target = library.target
        self._kind = DEVICE_KIND[library.target]
        self._device = 0 if library.target == "cpu" else device
        self._ways: dict[type, Callable[[Any], Found]] = {Buffer: self._find_buffer}

    def read(self, array: Array, role: str, written: bool) -> Found:
        try:
            found = (self._ways.get(type(array)) or self._learn(array, role))(array)
        except InvalidError:
            raise
        except (BufferError, RuntimeError) as error:
            raise InvalidError(f"{role} has no plain memory to give: {error}") from error
        _, _, form, kind, device, contiguous, writable, _ = found
        if (kind != self._kind or device != self._device) and kind not in _ALSO_USABLE[self._target]:
            theirs = _PLACES.get(kind, f"a device of DLPack kind {kind}").format(device)
            ours = _PLACES[self._kind].format(self._device)
            raise DeviceError(f"{role} is on {theirs}, but the comm is on {ours}; move it, or make the comm there")
        if not contiguous:
            raise StrideError(f"{role} is not contiguous in row-major order; pass a contiguous copy")
        if written and not writable:
            raise InvalidError(f"{role} is read-only; pass an array that may be written")
        if form not in TYPE_OF_FORMAT:
            if form & 7:
                raise DTypeError(f"the elements of {role} are not whole bytes; pass it as uint8")
            if hasattr(array, "is_conj") and array.is_conj():
                raise DTypeError(f"{role} is only marked as conjugated; pass its resolve_conj()")
        return found

    def stream(self, given: Stream | None, own: int | None = None) -> int:
        """The stream given, or else an array's `own`, or else the one that PyTorch or CuPy has been told to use."""
        if given is not None:
            return stream_handle(given)
        if own is not None or self._target == "cpu":
            return own or 0
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        handle = torch.cuda.current_stream(self._device).cuda_stream if torch and torch.cuda.is_initialized() else 0
        return int(handle or (cupy.cuda.get_current_stream(self._device).ptr if cupy else 0))

    def _learn(self, array: Array, role: str) -> Callable[[Any], Found]:
        exchange = getattr(type(array), "__dlpack_c_exchange_api__", None)
        frameworks = {kind.__module__.partition(".")[0] for kind in type(array).__mro__}
        way: Callable[[Any], Found]
        # A tensor that wraps others, such as a DTensor, gives its storage offset where its address should be.
        dispatch = getattr(type(array), "__torch_dispatch__", None)
        if dispatch and dispatch is not sys.modules["torch"].Tensor.__torch_dispatch__:
            raise DTypeError(f"{role} is a {type(array).__name__}, which may have no memory; pass a plain tensor")
        if self._native.can_borrow(exchange):
            way = functools.partial(self._native.borrow, exchange)
        elif isinstance(array, numpy.ndarray):
            way = self._find_numpy
        elif "torch" in frameworks and hasattr(array, "detach"):
            way = self._find_old_torch
        elif "cupy" in frameworks and hasattr(array, "__dlpack__"):
            way = self._find_cupy
        elif hasattr(array, "__dlpack__"):
            way = self._find_other
        else:
            raise DTypeError(f"{role} is a {type(array).__name__}; pass an array, or a weft.Buffer for a raw address")
        if "torch" in frameworks:
            way = functools.partial(_find_tensor, way)
        self._ways[type(array)] = way
        return way

    def _export(self, array: Array, stream: int | None) -> Found:
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
        except TypeError:  # a producer from before DLPack 1
            capsule = array.__dlpack__(stream=stream)
        found: Found = self._native.read_capsule(capsule)
        return found

    def _find_numpy(self, array: Array) -> Found:
        try:
            return self._export(array, None)
        except BufferError:  # NumPy exports only its own types, and those of ml_dtypes are not among them
            form = FORMATS[type_name(array.dtype)]
            flags = array.flags
            return array.ctypes.data, array.size, form, 1, 0, flags.c_contiguous, flags.writeable, None

    # A stream of -1 asks the producer to order nothing, since the call goes on its own stream.
    def _find_cupy(self, array: Array) -> Found:
        found = self._export(array, -1)
        return *found[:7], sys.modules["cupy"].cuda.get_current_stream(found[4]).ptr

    def _find_old_torch(self, array: Array) -> Found:
        if not array.is_cuda:
            return self._export(array.detach(), None)
        stream = sys.modules["torch"].cuda.current_stream(array.device).cuda_stream
        return *self._export(array.detach(), -1)[:7], stream

    def _find_other(self, array: Array) -> Found:
        """With no stream, a producer orders its work before the default stream's."""
        return *self._export(array, None)[:7], 0

    def _find_buffer(self, buffer: Buffer) -> Found:
        form = FORMATS[type_name(buffer.type)]
        count = abi.checked(buffer.count, ctypes.c_uint64, "a buffer's count")
        if isinstance(buffer.memory, int | numpy.integer):
            address = abi.checked(buffer.memory, ctypes.c_uint64, "a buffer's address")
            return address, count, form, self._kind, self._device, True, True, None
        found = self.read(buffer.memory, "a buffer's array", False)
        has, needs = found[1] * element_bytes(found[2]), count * element_bytes(form)
        if needs > has:
            raise SizeError(f"a buffer of {count} {format_name(form)} takes {needs} bytes, but its array has {has}")
        return found[0], count, form, *found[3:]
