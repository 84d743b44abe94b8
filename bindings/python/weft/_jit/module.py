"""Kernels of your own, compiled and loaded at run time."""

import ctypes
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from weft._errors import CompileError, DTypeError, InvalidError, SizeError
from weft._jit.compilers import Source, compile_source
from weft._native import abi, vendor
from weft._native.arrays import Reader, Stream
from weft._native.blocking import interruptibly
from weft._runtime.comm import Comm
from weft._runtime.handles import pack


class Kernel:
    """One WEFT_KERNEL of a `Module`: for `launch`, or for `Coll.register`."""

    def __init__(self, comm: Comm, struct: abi.weft_kernel) -> None:
        self._comm = comm
        self._struct = struct
        self._library = comm._held().library
        self._reader = Reader(self._library, comm.device)
        self._block_threads: int = comm._device_info().block_threads
        self.name: str = struct.name.decode()
        self.args_bytes: int = struct.args_bytes
        with self._library.on_device(comm.device):  # a first launch would wait for kernels that may wait for it
            self._library("weft_kernel_load", struct, 0, None)

    def launch(
        self, *fields: object, blocks: int = 1, threads: int | None = None, stream: Stream | None = None
    ) -> None:
        """`fields` make up the kernel's one argument, in order: handles, arrays for pointers, scalars of NumPy or
        ctypes, or bytes. The stream is by default the current one."""
        held = self._comm._held()
        packed, own = pack(fields, self._reader)
        if len(packed) != self.args_bytes:
            raise SizeError(f"the argument of {self.name} has {self.args_bytes} bytes, but the fields {len(packed)}")
        shape = abi.weft_shape(blocks=blocks, threads=self._block_threads if threads is None else threads)
        if shape.blocks < 1 or not 1 <= shape.threads <= 1024:
            raise InvalidError(f"cannot launch {blocks} blocks of {shape.threads}; a block has 1 to 1024 threads")
        handle = self._reader.stream(stream, own)

        def queue() -> None:
            with self._library.on_device(held.device):
                self._library("weft_comm_wake", held.pointer)
                self._library("weft_launch", self._struct, shape, packed, handle)

        self._comm.check()
        if self._library.target == "cpu":
            interruptibly(queue, held.abort, fields)
        else:
            queue()
        self._comm.check()


# Code is never unloaded, since a graph or a coll may still refer to it.
@functools.cache
def _load_cubin(path: Path) -> tuple[ctypes.c_void_p, bytes]:
    loaded, image = ctypes.c_void_p(), path.read_bytes()
    vendor.cuda("cuLibraryLoadData", ctypes.byref(loaded), image, None, None, 0, None, None, 0)
    return loaded, image


def _find_in_cubin(path: Path, name: str) -> abi.weft_kernel | None:
    """CUDA's runtime takes the driver's handle of a kernel in the place of a function's address."""
    entry, loaded = ctypes.c_void_p(), _load_cubin(path)[0]
    if not vendor.cuda("cuLibraryGetKernel", ctypes.byref(entry), loaded, name.encode(), unless=vendor.CUDA_NOT_FOUND):
        return None

    def parameter_bytes(index: int) -> int:
        offset, size = ctypes.c_size_t(), ctypes.c_size_t()
        arguments = entry, ctypes.c_size_t(index), ctypes.byref(offset), ctypes.byref(size)
        return size.value if vendor.cuda("cuKernelGetParamInfo", *arguments, unless=vendor.CUDA_INVALID_VALUE) else 0

    first, second = parameter_bytes(0), parameter_bytes(1)
    return abi.weft_kernel(name=name, entry=entry, args_bytes=first) if first and not second else None


@functools.cache
def _load_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise CompileError(f"the compiled kernels cannot be loaded: {error}") from None


def _find_in_library(path: Path, name: str) -> abi.weft_kernel | None:
    try:
        struct = abi.weft_kernel.in_dll(_load_library(path), name)
    except ValueError:
        return None
    # The symbol may be anything. A kernel starts with its name's address, which must lie in some loaded file.
    place: Any = (ctypes.c_void_p * 4)()
    is_mapped = ctypes.CDLL(None).dladdr(ctypes.c_void_p.from_buffer(struct), place)
    return struct if is_mapped and struct.name == name.encode() else None


class Module:
    """A file of WEFT_KERNELs, compiled for a comm's device. Local: ranks that compile alike share one result."""

    def __init__(self, comm: Comm, path: str | os.PathLike[str], *, options: Sequence[str] = ()) -> None:
        """`options` go to the compiler, as in ["-DTILE=64", "-I/my/headers"]."""
        self._compile(comm, Source(Path(path).read_bytes(), Path(path).absolute()), options)

    @classmethod
    def from_source(cls, comm: Comm, source: str, *, options: Sequence[str] = ()) -> "Module":
        """The same for a string, as in a notebook."""
        module = cls.__new__(cls)
        module._compile(comm, Source(source.encode(), Path("source.cu").absolute()), options)
        return module

    def _compile(self, comm: Comm, source: Source, options: Sequence[str]) -> None:
        if isinstance(options, str):
            raise DTypeError(f"options is a list of words, such as [{options!r}]")
        self._comm = comm
        self._source = source.path
        self.path = compile_source(source, comm.target, comm.architecture, list(options))

    def kernel(self, name: str) -> Kernel:
        with self._comm._held().library.on_device(self._comm.device):
            struct = (_find_in_cubin if self._comm.target == "cuda" else _find_in_library)(self.path, name)
        if struct is None:
            raise InvalidError(f"{self._source} has no WEFT_KERNEL named {name!r}")
        return Kernel(self._comm, struct)
