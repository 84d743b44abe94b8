"""What the generated declarations stand on: structs and numbers that check the values given to them."""

import ctypes
import operator
from collections.abc import Sequence
from typing import Any

from weft._errors import DTypeError, InvalidError

__all__ = ["Status", "Struct", "array_of", "checked"]

_INTEGERS = {getattr(ctypes, f"c_{sign}int{bits}") for sign in ["", "u"] for bits in [8, 16, 32, 64]}


class Status(ctypes.c_int):
    """A weft_status as a function's result."""


def checked(value: Any, c_type: Any, what: str) -> Any:
    """ctypes would cut an integer down to its type, and a string at a zero byte, without a word."""
    if c_type in _INTEGERS:
        try:
            value = operator.index(value)
        except TypeError:
            raise DTypeError(f"{what} must be an integer, not {value!r}") from None
        if c_type(value).value != value:
            raise InvalidError(f"{value} is out of range for {what}")
    elif c_type is ctypes.c_char_p and value is not None:
        if not isinstance(value, str):
            raise DTypeError(f"{what} must be a string, not {value!r}")
        if "\0" in value:
            raise InvalidError(f"{what} has a zero byte in it")
        value = value.encode(errors="surrogateescape")
    return value


def array_of(c_type: Any, values: Sequence[int], what: str) -> Any:
    return (c_type * len(values))(*(checked(value, c_type, what) for value in values))


class Struct(ctypes.Structure):
    def __init__(self, **values: Any) -> None:
        """Options get their `size`, and what is None stays zero, which means the default."""
        super().__init__()
        types: dict[str, Any] = {field[0]: field[1] for field in self._fields_}
        if "size" in types:
            self.size = ctypes.sizeof(self)
        for name, value in values.items():
            if isinstance(value, ctypes.Array | ctypes.c_void_p) and not isinstance(value, types[name]):
                setattr(self, name, ctypes.cast(value, types[name]))  # which keeps an array alive
            elif value is not None:
                setattr(self, name, checked(value, types[name], name))

    @classmethod
    def type_of(cls, name: str) -> Any:
        """A field's, such as that of a callback."""
        return next(field[1] for field in cls._fields_ if field[0] == name)
