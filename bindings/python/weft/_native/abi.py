"""The C API for ctypes. Structs, constants and functions bear their C names, and come from the headers."""

from collections.abc import Sequence

from weft._errors import InvalidError
from weft._native.structs import *
from weft._targets.declarations import *


def _names(enum: str, prefix: str = "", count: int | None = None) -> tuple[str, ...]:
    """Python's names for the values of an enumeration, which count from 0."""
    return tuple(name.removeprefix(prefix).lower() for name in ENUMS[enum][:count])


TYPES = tuple(name.replace("_", "") for name in _names("weft_type"))
OPS = _names("weft_op")
COLLECTIVES = _names("weft_collective", count=WEFT_COLLECTIVES)
ACCUMULATIONS = _names("weft_accumulation", "ACCUMULATE_")
MEMORY_KINDS = _names("weft_memory_kind", "MEMORY_")
SCALE_KINDS = _names("weft_scale_kind", "SCALE_")
TRANSPORTS = _names("weft_transport", "TRANSPORT_", WEFT_TRANSPORTS)
LINKS = _names("weft_link", "LINK_")
WAIT_KINDS = _names("weft_wait_kind", "WAIT_", WEFT_WAIT_KINDS)


def number_of(name: str, names: Sequence[str], what: str) -> int:
    if name not in names:
        raise InvalidError(f"there is no {what} {name!r}; choose one of {', '.join(names)}")
    return names.index(name)


def switch(value: bool | None) -> int:
    """An option that is on, off or left to its default."""
    return 0 if value is None else 1 if value else -1
