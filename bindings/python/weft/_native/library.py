"""Loads a target's native library, and turns its statuses into exceptions."""

import contextlib
import ctypes
import functools
import importlib.machinery
import importlib.util
import weakref
from collections.abc import Iterator
from typing import Any

from weft import _paths
from weft._errors import BY_STATUS, Error, PeerLostError
from weft._native import abi


class Library:
    def __init__(self, target: str) -> None:
        self.target = target
        self.path = str(_paths.prefix(target) / "lib" / "libweft_python.so")
        self.c = ctypes.CDLL(self.path)
        self._functions: dict[str, Any] = {}
        self.comms: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by pointer
        loader = importlib.machinery.ExtensionFileLoader(f"weft._targets.{target}.native", self.path)
        self.native: Any = importlib.util.module_from_spec(
            importlib.machinery.ModuleSpec(loader.name, loader, origin=self.path)
        )
        loader.exec_module(self.native)

    def _function(self, name: str) -> Any:
        """Declared on first use, since a target's library lacks some that the headers have."""
        if name not in self._functions:
            function = self.c[name]
            function.restype, *function.argtypes = abi.FUNCTIONS[name]
            self._functions[name] = function
        return self._functions[name]

    def error(self, status: int) -> Error:
        """Only on the thread whose call has failed."""
        error = BY_STATUS[status](self._function("weft_last_error")().decode(errors="replace"))
        if isinstance(error, PeerLostError):
            for reference in self.comms.valuerefs():
                if (comm := reference()) and self("weft_library_is_last_error", comm.pointer):
                    error.ranks = comm.lost()
        return error

    def attempt(self, name: str, *arguments: Any) -> Any:
        """Calls a C function, without the GIL. Structs that it takes by pointer are given as they are."""
        function = self._function(name)
        passed = [
            ctypes.byref(value)
            if c_type is ctypes.c_void_p and isinstance(value, ctypes.Structure)
            else abi.checked(value, c_type, f"an argument of {name}")
            for value, c_type in zip(arguments, function.argtypes, strict=True)
        ]
        return function(*passed)

    def __call__(self, name: str, *arguments: Any) -> Any:
        """The same, but raises a failure."""
        result = self.attempt(name, *arguments)
        if isinstance(result, abi.Status) and result.value:
            raise self.error(result.value)
        return result

    def output(self, c_type: Any, name: str, *arguments: Any) -> int:
        """Calls a function whose last argument is the place for a number or a pointer."""
        place = c_type()
        self(name, *arguments, ctypes.byref(place))
        return int(place.value or 0)

    def stall_ms(self) -> int:
        """How long a wait lasts before it is logged; 0 for never."""
        setting = ctypes.c_int64(abi.WEFT_DEFAULT_STALL_MS)
        self("weft_setting_number", "WEFT_STALL_MS", 0, (1 << 31) - 1, ctypes.byref(setting))
        return setting.value

    def report(self, error: BaseException) -> int:
        """Makes an exception this thread's last error, and returns the status for it."""
        text = f"{type(error).__name__}: {error}".replace("\0", "")
        self._function("weft_set_last_error")(b"%s", text.encode(errors="surrogateescape"))
        return next((status for status, kind in BY_STATUS.items() if isinstance(error, kind)), abi.WEFT_INVALID)

    @contextlib.contextmanager
    def on_device(self, device: int) -> Iterator[None]:
        scope = abi.weft_device_scope()
        self("weft_device_enter", device, scope)
        try:
            yield
        finally:
            self("weft_device_leave", scope)


_load_once = functools.cache(Library)


def load_library(target: str | None = None) -> Library:
    return _load_once(target or _paths.target())
