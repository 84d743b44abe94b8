"""A call's options, from keywords to a weft_call_options."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy

from weft._errors import DTypeError, InvalidError, SizeError
from weft._native import abi
from weft._native.arrays import Array, Reader, Stream, format_name
from weft._runtime.handles import pack


class CallOptions(TypedDict, total=False):
    """The keywords of every collective. All but `stream`, `factor` and `extra` are the same on every rank."""

    stream: Stream | None
    algorithm: str | None
    blocks: int | None
    threads: int | None
    accumulation: str
    f32_wire: bool
    factor: float | Array | None
    extra: Sequence[object] | bytes | None
    memory: str | None
    captured: bool  # only for `choice`, since a call asks its stream


def memory_kind(name: str | None) -> int:
    return abi.WEFT_MEMORY_UNKNOWN if name is None else abi.number_of(name, abi.MEMORY_KINDS, "kind of memory")


def _element(value: Any, name: str) -> bytes:
    if name == "bf16":
        bits = int(numpy.float32(value).view(numpy.uint32))
        return (bits + 0x7FFF + (bits >> 16 & 1) >> 16 & 0xFFFF).to_bytes(2, "little")  # to nearest even
    if name.startswith("e"):
        raise DTypeError(f"give the factor for {name} as an array of one element")
    dtype = numpy.dtype(f"{name[0]}{int(name[1:]) // 8}")
    if dtype.kind != "f" and not (value % 1 == 0 and numpy.iinfo(dtype).min <= value <= numpy.iinfo(dtype).max):
        raise InvalidError(f"the factor {value} is no value of {name}")
    return bytes(dtype.type(value).tobytes())


def extra_arguments(extra: Sequence[object] | bytes, reader: Reader) -> tuple["ctypes.Array[ctypes.c_char]", int]:
    """Returns them and their length. Zeros follow, so that no algorithm can read past their end."""
    if not isinstance(extra, bytes | tuple | list):
        raise DTypeError("extra is a tuple of the fields that follow the task, or their bytes")
    packed = extra if isinstance(extra, bytes) else pack(extra, reader)[0]
    if len(packed) > abi.WEFT_MAX_ARGUMENT_BYTES:
        raise SizeError(f"the extra arguments have {len(packed)} bytes, more than any kernel takes")
    return ctypes.create_string_buffer(packed, abi.WEFT_MAX_ARGUMENT_BYTES), len(packed)


def read_options(
    options: CallOptions,
    reader: Reader,
    form: int,
    extra_bytes: Mapping[str, int],
    op: str = "sum",
    tags: Sequence[int] | None = None,
) -> abi.weft_call_options:
    """`form` is that of the call's elements, and `extra_bytes` what each algorithm takes, by its name in lower case."""
    if unknown := options.keys() - CallOptions.__optional_keys__:
        raise TypeError(f"there is no option {min(unknown)!r}; there are {', '.join(CallOptions.__annotations__)}")
    algorithm, factor, extra = options.get("algorithm"), options.get("factor"), options.get("extra")
    if factor is not None and op != "premultiplied_sum":
        raise InvalidError(f'a factor goes only with op="premultiplied_sum", and not with "{op}"')
    c = abi.weft_call_options(
        algorithm=algorithm,
        blocks=options.get("blocks"),
        threads=options.get("threads"),
        accumulation=abi.number_of(options.get("accumulation", "auto"), abi.ACCUMULATIONS, "accumulation"),
        f32_wire=options.get("f32_wire"),
        memory=memory_kind(options.get("memory")),
        captured=options.get("captured"),
    )
    kept: list[Any] = []
    if tags:
        kept.append(ctypes.create_string_buffer(bytes(tags)))
        c.type_tags = ctypes.addressof(kept[-1])
    if isinstance(factor, int | float | numpy.number):
        kept.append(ctypes.create_string_buffer(_element(factor, format_name(form))))
        c.factor = ctypes.addressof(kept[-1])
    elif factor is not None:
        c.factor, count, its_form, *_ = reader.read(factor, "the factor", False)
        c.factor_on_device = True
        if its_form != form:
            raise DTypeError(f"the factor is {format_name(its_form)}, but the elements are {format_name(form)}")
        if count != 1:
            raise SizeError(f"the factor has {count} elements; give one")
    if extra is not None:
        packed, length = extra_arguments(extra, reader)
        kept.append(packed)
        c.extra = ctypes.addressof(packed)
        room = extra_bytes.get((algorithm or "").lower(), length)
        if not 0 <= room - length < 16:  # a task's alignment pads them
            raise SizeError(f"the extra arguments have {length} bytes, but {algorithm} has {room} after its task")
    c.kept = kept
    return c
