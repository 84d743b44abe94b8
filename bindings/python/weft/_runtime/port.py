"""A port channel, driven from the host."""

import ctypes

from weft._native.resources import WindowResource


class Port:
    """From `Channel.port`. Offsets count bytes from the start of each side's part of the window."""

    def __init__(self, window: WindowResource, pointer: int) -> None:
        self._window = window
        self._pointer = pointer

    def _call(self, name: str, *arguments: int) -> None:
        comm = self._window.comm
        comm.answering_signals(lambda: comm.library(name, self._pointer, *arguments))

    def put(self, to: int, source: int, bytes: int) -> None:
        self._call("weft_port_put", to, source, bytes)

    def get(self, to: int, source: int, bytes: int) -> None:
        self._call("weft_port_get", to, source, bytes)

    def atomic_add(self, to: int, value: int) -> None:
        self._call("weft_port_atomic_add", to, value)

    def signal(self) -> None:
        self._call("weft_port_signal")

    def flush(self) -> None:
        """Waits until the sources of earlier puts may be changed, and the data of earlier gets used."""
        self._call("weft_port_flush")

    def wait(self) -> None:
        """Waits for the peer's next signal. Leave a channel's waiting either to the host or to kernels."""
        self._call("weft_port_wait")

    def poll(self) -> bool:
        """Whether `wait` would find a signal."""
        return bool(self._window.comm.library.output(ctypes.c_bool, "weft_port_poll", self._pointer))
