"""Keeps windows over the segments of an allocator, which each rank fills and empties at its own pace."""

import ctypes
import struct
from collections.abc import Mapping

from weft._native.arrays import Buffer
from weft._runtime.comm import Comm
from weft._runtime.window import Window


class Segments:
    def __init__(self, comm: Comm) -> None:
        self._comm = comm
        self._windows: list[tuple[int | None, Window]] = []  # with this rank's segment in it, if it had one to give

    def share(self, segments: Mapping[int, int]) -> None:
        """Collective. `segments` are this rank's sizes by address. A window goes once no rank has a use for it."""
        known = {address for address, _ in self._windows}
        new = [(address, size) for address, size in segments.items() if address not in known]
        report = struct.pack("=Q", len(new)) + bytes(address in segments for address, _ in self._windows)
        reports = self._comm.bootstrap.allgather(report)
        self._windows = [each for i, each in enumerate(self._windows) if any(theirs[8 + i] for theirs in reports)]
        for i in range(max(struct.unpack_from("=Q", theirs)[0] for theirs in reports)):
            self._windows.append((new[i][0], self._register(*new[i])) if i < len(new) else (None, self._stand_in()))

    def _register(self, address: int, size: int) -> Window:
        return Window.register(self._comm, Buffer(address, size, "u8"))

    def _stand_in(self) -> Window:
        """Every rank must bring something to a window."""
        library = self._comm._held().library
        with library.on_device(self._comm.device):
            address = library.output(ctypes.c_void_p, "weft_alloc", 1)
        try:
            return self._register(address, 1)
        finally:
            library("weft_free", address)  # the window holds it now
