"""<weft/moe.h>, for ctypes."""

import functools
from ctypes import c_bool, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from weft._native.abi import Struct, _fields, weft_status
from weft._native.library import Library

FORMATS = ("bf16", "e4m3", "quantize", "quantize_power_of_two", "quantize_e8m0")
MAX_ROUTES = 16
MAX_BLOCKS = 128
SCALED_VALUES = 128


class weft_moe_options(Struct):
    _fields_ = _fields((c_size_t, "size scratch_bytes"), (c_int, "max_blocks max_tokens"), (c_void_p, "in_turn_with"))


class weft_moe_footprint(Struct):
    _fields_ = _fields((c_size_t, "domain_bytes network_bytes"), (c_int, "blocks threads"))


class weft_moe_batch(Struct):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_void_p, "handle"),
        (c_int, "tokens max_tokens routes experts alignment"),
        (c_bool, "by_expert"),
    )


class weft_moe_layout(Struct):
    _fields_ = _fields((c_size_t, "size"), (c_void_p, "by_rank by_domain by_expert in_rank"))


class weft_moe_dispatch_args(Struct):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_int, "hidden format"),
        (c_void_p, "input scales weights output out_scales out_routes out_weights"),
        (c_size_t, "rows"),
        (c_int, "blocks"),
        (c_bool, "direct route"),
        (c_void_p, "routes counts totals ticket"),
    )


class weft_moe_combine_args(Struct):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_int, "hidden"),
        (c_void_p, "input"),
        (c_size_t, "rows"),
        (c_void_p, "output"),
        (c_void_p * 2, "biases"),
        (c_void_p, "weights routes in_weights out_weights"),
        (c_int, "blocks"),
        (c_bool, "input_stays"),
        (c_void_p, "ticket"),
    )


_p = c_void_p

FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "weft_moe_create": (weft_status, _p, _p, _p),
    "weft_moe_destroy": (None, _p),
    "weft_moe_footprint_of": (weft_moe_footprint, _p),
    "weft_moe_scratch_hint": (c_size_t, c_int, c_int, c_int),
    "weft_moe_handle_bytes": (weft_status, _p, _p, _p),
    "weft_moe_lay_out": (weft_status, _p, _p, _p, _p, _p),
    "weft_moe_route": (weft_status, _p, _p, _p, _p, _p),
    "weft_moe_dispatch": (weft_status, _p, _p, _p, _p),
    "weft_moe_combine": (weft_status, _p, _p, _p, _p),
    "weft_moe_receive": (weft_status, _p, c_uint64, _p),
}


@functools.cache
def declared(library: Library) -> Library:
    for name, (result, *arguments) in FUNCTIONS.items():
        function = getattr(library.c, name)
        function.restype, function.argtypes = result, arguments
    return library
