"""The generated declarations of the C API, put to the C compiler."""

import ctypes
import re
from pathlib import Path

import numpy
import pytest

import weft
from tests.python.ranks import run, tool
from weft import _errors
from weft._native import abi

HEADERS = sorted(Path(weft.get_include(), "weft").glob("*.h"))


def assert_in_c(claims, tmp_path):
    lines = [f"#include <weft/{header.name}>" for header in HEADERS]
    (tmp_path / "claims.c").write_text("\n".join([*lines, *(f'_Static_assert({c}, "{c}");' for c in claims)]))
    run(tool("cc"), "-fsyntax-only", "-I", weft.get_include(), tmp_path / "claims.c")


def layout(name, size, alignment, fields):
    yield f"sizeof({name}) == {size} && _Alignof({name}) == {alignment}"
    for field, offset, field_size in fields:
        yield f"offsetof({name}, {field}) == {offset} && sizeof((({name} *)0)->{field}) == {field_size}"


@pytest.mark.parametrize("kind", [weft.View, weft.Channel, weft.Switch, weft.Barrier, weft.Flags])
def test_a_handle_as_a_kernel_gets_it(kind, tmp_path):
    handle = kind._wrap(kind._STRUCT(), None)
    assert isinstance(handle, numpy.ndarray) and handle.size == 1  # what CuPy passes by value
    fields = [(field, offset, dtype.itemsize) for field, (dtype, offset) in handle.dtype.fields.items()]
    assert_in_c(layout(f"weft_{kind.__name__.lower()}", handle.nbytes, handle.dtype.alignment, fields), tmp_path)


def test_every_struct(tmp_path):
    def claims(c):
        fields = [(name, getattr(c, name).offset, getattr(c, name).size) for name, _ in c._fields_]
        name = c.__name__.replace("weft_peer_record_waits", "__typeof__(*((weft_peer_record *)0)->waits)")
        return layout(name, ctypes.sizeof(c), ctypes.alignment(c), fields)

    assert {abi.weft_options, abi.weft_moe_batch, abi.weft_watch} <= set(abi.Struct.__subclasses__())
    assert_in_c([claim for c in abi.Struct.__subclasses__() for claim in claims(c)], tmp_path)


def test_every_enumeration(tmp_path):
    types = [re.sub("(fnuz|finite)", r"_\1", name) for name in abi.TYPES]
    errors = [re.sub("(Call)?Error", "", kind.__name__).replace("Lost", "_lost") for kind in _errors.BY_STATUS.values()]
    enumerations = [
        ("", types),
        ("", abi.OPS),
        ("", [*abi.COLLECTIVES, "collectives"]),
        ("", ["ok", *errors]),
        ("ACCUMULATE_", abi.ACCUMULATIONS),
        ("MEMORY_", abi.MEMORY_KINDS),
        ("SCALE_", abi.SCALE_KINDS),
        ("TRANSPORT_", abi.TRANSPORTS),
        ("LINK_", abi.LINKS),
        ("WAIT_", [*abi.WAIT_KINDS, "kinds"]),
    ]
    claims = [f"WEFT_{start}{name.upper()} == {i}" for start, names in enumerations for i, name in enumerate(names)]
    claims += [f"{name} == {value}" for name, value in vars(abi).items() if name.startswith("WEFT_")]
    assert_in_c(claims, tmp_path)


def test_every_function(tmp_path):
    text = re.sub(r"/\*.*?\*/", "", "".join(header.read_text() for header in HEADERS), flags=re.DOTALL)
    claims = []
    for name, (result, *arguments) in abi.FUNCTIONS.items():
        returned, parameters = re.search(rf"WEFT_API ([^;(]*)\b{name}\(([^;]*?)\)(?:;| __attr)", text).groups()
        parameters = re.sub(r"\w+\[\d\]|\(\*\w+\)\(.*?\)", "*unnamed", parameters)  # arrays and callbacks are pointers
        declared = [re.sub(r"\w+$", "", each) for each in parameters.split(",") if each.strip() not in ("void", "...")]
        assert len(declared) == len(arguments), name
        assert (result is None) == (returned == "void "), name
        assert (result is abi.Status) == (returned == "weft_status "), name
        pairs = [(returned, result), *zip(declared, arguments)]
        claims += [f"sizeof({' '.join(c.split())}) == {ctypes.sizeof(ours)}" for c, ours in pairs if ours]
    assert_in_c(claims, tmp_path)
