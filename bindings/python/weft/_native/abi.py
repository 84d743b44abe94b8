"""The C API's enumerations, structs and functions, for ctypes. Each struct bears its C name."""

import ctypes
import operator
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char, c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from ctypes import c_uint8 as u8
from ctypes import c_uint16 as u16
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from typing import Any

from weft._errors import DTypeError, InvalidError

TYPES = (
    *("f32", "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m3b15", "e4m3b15finite"),
    *("f64", "i8", "u8", "i32", "u32", "i64", "u64"),
)
OPS = ("sum", "product", "min", "max", "average", "premultiplied_sum")
COLLECTIVES = (
    *("allreduce", "allgather", "reduce_scatter", "broadcast", "reduce"),
    *("gather", "scatter", "alltoall", "barrier"),
)
ACCUMULATIONS = ("auto", "native", "f16", "f32")
SCALE_KINDS = ("static", "per_row", "per_128")
TRANSPORTS = ("auto", "memory", "copy", "tcp", "rdma")
LINKS = ("local", "fabric", "peer", "host")
WAIT_KINDS = ("call", "relayed", "packet", "signal", "barrier", "flag", "flush", "proxy", "send", "receive")
FAULTS = ("none", "deadline", "departed", "stopped", "range")
MOST_ARGUMENT_BYTES = 4096

_INTEGERS = {c_int, c_int64, c_size_t, u8, u16, u32, u64}


def number_of(name: str, names: Sequence[str], what: str) -> int:
    if name not in names:
        raise InvalidError(f"there is no {what} {name!r}; choose one of {', '.join(names)}")
    return names.index(name)


def checked(value: Any, c_type: Any, what: str) -> Any:
    """ctypes would cut an integer down to its type, and a string at a zero byte, without a word."""
    if c_type in _INTEGERS:
        try:
            value = operator.index(value)
        except TypeError:
            raise DTypeError(f"{what} must be an integer, not {value!r}") from None
        if c_type(value).value != value:
            raise InvalidError(f"{value} is out of range for {what}")
    elif c_type is c_char_p and value is not None:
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
        types = {field[0]: field[1] for field in self._fields_}
        if "size" in types:
            self.size = ctypes.sizeof(self)
        for name, value in values.items():
            if value is not None:
                setattr(self, name, checked(value, types[name], name))


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, c_type) for c_type, names in groups for name in names.split()]


class weft_options(Struct):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_int, "rank ranks"),
        (POINTER(u8), "id"),
        (c_char_p, "address secret"),
        (c_void_p, "allgather context"),
        (c_char_p, "interface"),
        (c_int64, "timeout_ms"),
        (c_int, "hold"),
        (c_char_p, "host_id"),
        (c_bool, "no_multicast"),
    )


class weft_placement(Struct):
    _fields_ = _fields((c_int, "rank ranks local_rank"))


class weft_topology(Struct):
    _fields_ = _fields((c_int, "domains domain_ranks ranks_per_device link"), (c_bool, "multicast"))


class weft_slow_wait(Struct):
    _fields_ = _fields((c_int, "peer kind"), (u64, "wanted seen"))


class weft_device_info(Struct):
    _fields_ = _fields(
        (c_char * 256, "name"),
        (u8 * 16, "uuid"),
        (c_int, "processors warp_size block_threads"),
        (c_char * 32, "architecture"),
    )


class weft_device_scope(Struct):
    _fields_ = _fields((c_int64 * 2, "saved"))


class weft_kernel(Struct):
    _fields_ = _fields((c_char_p, "name"), (c_void_p, "entry"), (c_size_t, "args_bytes"))


class weft_shape(Struct):
    _fields_ = _fields((c_int, "blocks threads"), (c_bool, "early"))


class weft_span(Struct):
    _fields_ = _fields((u64, "base bytes window"))


class weft_view(Struct):
    _fields_ = _fields((u64, "local multicast spans"), (c_int, "rank ranks"))


class weft_channel(Struct):
    _fields_ = _fields(
        (u64, "local remote local_bytes remote_bytes counters remote_arrived arrived watch"),
        (c_int, "peer atomics transport"),
        (u32, "port"),
        (u64, "fifo flushed"),
    )


class weft_barrier(Struct):
    _fields_ = _fields((weft_view, "window"), (u64, "offset watch"), (u32, "slots slot_bytes"), (u64, "members"))


class weft_flags(Struct):
    _fields_ = _fields((weft_view, "window"), (u64, "offset watch"), (u32, "count"), (c_int, "atomics"))


class weft_switch(Struct):
    _fields_ = _fields((u64, "local multicast bytes watch"), (c_int, "rank"))


class weft_counters(Struct):
    _fields_ = _fields((u64, "arrived"), (u64 * 3, "padding"), (u64, "awaited sent added_to more_padding"))


class weft_watch(Struct):
    _fields_ = _fields(
        (u64, "stop claimed told record"),
        (u32, "timeout_ms ticks_per_ms"),
        (c_int, "rank hold neighbours"),
        (u64, "counters channels"),
        (u64 * 72, "neighbour_stops"),
        (u64, "deferred journals shown_in tracer"),
    )


class weft_journal_notes(Struct):
    _fields_ = _fields((u64 * 32, "entries"), (u64, "epoch epoch_at"))


class weft_record(Struct):
    _fields_ = _fields((u64, "halted aborted fault peer"), (u64 * 4, "detail"))


class weft_peer_record(Struct):
    _fields_ = _fields((u64, "departed"), (u64 * 3 * len(WAIT_KINDS), "waits"))


class weft_channel_options(Struct):
    _fields_ = _fields((c_size_t, "size"), (c_int, "transport"))


class weft_request(Struct):
    _fields_ = _fields((u64, "to from bytes"), (u32, "value"), (u16, "port"), (u8, "kind"))


weft_handler_fn = CFUNCTYPE(c_int, c_void_p, POINTER(weft_request))
weft_initializer_fn = CFUNCTYPE(c_int, c_void_p)


class weft_proxy_options(Struct):
    _fields_ = _fields(
        (c_size_t, "size"),
        (weft_handler_fn, "handler"),
        (weft_initializer_fn, "initializer"),
        (c_void_p, "context"),
        (c_size_t, "capacity"),
    )


class weft_coll_options(Struct):
    _fields_ = _fields(
        (c_size_t, "size scratch_bytes"), (c_int, "max_blocks"), (c_void_p, "scratch"), (c_int, "any_order")
    )


class weft_call_options(Struct):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_char_p, "algorithm"),
        (c_int, "blocks threads accumulation"),
        (c_bool, "f32_wire factor_on_device"),
        (c_void_p, "factor extra"),
    )


class weft_call(Struct):
    _fields_ = _fields((c_int, "collective"), (c_void_p, "in out"), (c_size_t, "count"), (c_int, "type op root"))


class weft_rmsnorm(Struct):
    _fields_ = _fields(
        (c_size_t, "size rows width"),
        (c_int, "type"),
        (c_void_p, "in residual gamma"),
        (c_float, "epsilon gamma_offset"),
        (c_void_p, "sum new_residual norm codes scales"),
        (c_int, "scale_kind"),
        (c_bool, "power_of_two fnuz"),
    )


class weft_parts(Struct):
    _fields_ = _fields((POINTER(c_size_t), "counts offsets"))


class weft_message(Struct):
    _fields_ = _fields((c_int, "peer"), (c_void_p, "buffer"), (c_size_t, "bytes"), (c_int, "direction"))


class weft_site(Struct):
    _fields_ = _fields(
        (c_int, "ranks"),
        (weft_topology, "topology"),
        (c_int, "min_domain_ranks"),
        (c_char * 32, "architecture"),
        (c_int, "warp_size block_threads places max_blocks"),
        (c_size_t, "packet_area_bytes staging_bytes network_bytes"),
        (c_bool, "any_order plans_named"),
    )


class weft_reduction(Struct):
    _fields_ = _fields((c_int, "type op accumulation"))


class weft_query(Struct):
    _fields_ = _fields(
        (POINTER(weft_site), "site"),
        (c_int, "collective"),
        (c_size_t, "bytes"),
        (weft_reduction, "how"),
        (c_bool, "uneven row_wise"),
        (c_int, "wire"),
    )


weft_selector_fn = CFUNCTYPE(None, c_void_p, POINTER(weft_query), POINTER(weft_call_options))
obstacle_fn = CFUNCTYPE(c_void_p, c_void_p, POINTER(weft_query))
capacity_fn = CFUNCTYPE(c_size_t, c_void_p, POINTER(weft_query))
cost_fn = CFUNCTYPE(c_double, c_void_p, POINTER(weft_query))
shape_fn = CFUNCTYPE(None, c_void_p, POINTER(weft_query), POINTER(weft_shape))


class weft_algorithm(Struct):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_char_p, "name"),
        (c_int, "collective"),
        (POINTER(weft_kernel), "kernel"),
        (c_size_t, "extra_bytes"),
        (POINTER(weft_kernel), "common_kernel uneven_kernel"),
        (c_int, "max_threads max_blocks"),
        (c_bool, "spans_domains reads_inputs writes_outputs"),
        (c_void_p, "context"),
        (obstacle_fn, "obstacle"),
        (capacity_fn, "capacity"),
        (cost_fn, "cost"),
        (shape_fn, "shape"),
        (c_void_p, "divide extra release"),
    )


class weft_plan_options(Struct):
    _fields_ = _fields((c_size_t, "size"), (c_char_p, "name"), (c_size_t, "scratch_bytes"), (c_bool, "only_when_named"))


class weft_trial(Struct):
    _fields_ = _fields((c_char_p, "algorithm"), (c_int, "blocks threads"), (c_double, "microseconds"))


class weft_tuned(Struct):
    _fields_ = _fields(
        (c_int, "done total collective"), (c_size_t, "bytes"), (c_int, "tried"), (weft_trial, "untuned fastest kept")
    )


weft_tuned_fn = CFUNCTYPE(None, c_void_p, POINTER(weft_tuned))


class weft_tune_options(Struct):
    _fields_ = _fields(
        (c_size_t, "size"),
        (u32, "collectives"),
        (c_int, "size_count"),
        (POINTER(c_size_t), "sizes"),
        (c_int, "type"),
        (c_bool, "windows exhaustive"),
        (c_void_p, "extra"),
        (c_char_p, "path"),
        (weft_tuned_fn, "progress"),
        (c_void_p, "context"),
    )


class weft_status(c_int):
    pass


_p, _n = c_void_p, c_size_t

# The result, and then the arguments.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "weft_last_error": (c_char_p,),
    "weft_set_last_error": (None, c_char_p, c_char_p),
    "weft_placement_get": (weft_status, _p),
    "weft_id_create": (weft_status, c_char_p, _p),
    "weft_device_count": (weft_status, _p),
    "weft_device_get": (weft_status, _p),
    "weft_device_describe": (weft_status, c_int, _p),
    "weft_device_enter": (weft_status, c_int, _p),
    "weft_device_leave": (None, _p),
    "weft_stream_synchronize": (weft_status, _p),
    "weft_kernel_load": (weft_status, _p, c_int, _p),
    "weft_launch": (weft_status, _p, weft_shape, _p, _p),
    "weft_alloc": (weft_status, _n, _p),
    "weft_free": (weft_status, _p),
    "weft_bootstrap_barrier": (weft_status, _p),
    "weft_bootstrap_allgather": (weft_status, _p, _p, _p, _n),
    "weft_bootstrap_broadcast": (weft_status, _p, _p, _n, c_int),
    "weft_bootstrap_agree": (weft_status, _p, c_int),
    "weft_bootstrap_send": (weft_status, _p, c_int, u32, _p, _n),
    "weft_bootstrap_receive": (weft_status, _p, c_int, u32, _p, _n),
    "weft_comm_create": (weft_status, _p, _p),
    "weft_comm_split": (weft_status, _p, c_int, c_int, _p, _p),
    "weft_comm_shrink": (weft_status, _p, _p, c_int, _p, _p),
    "weft_comm_destroy": (None, _p),
    "weft_comm_status": (weft_status, _p),
    "weft_comm_abort": (None, _p),
    "weft_comm_leave": (None, _p),
    "weft_comm_rank": (c_int, _p),
    "weft_comm_ranks": (c_int, _p),
    "weft_comm_device": (c_int, _p),
    "weft_comm_bootstrap": (_p, _p),
    "weft_comm_watch": (_p, _p),
    "weft_comm_topology": (POINTER(weft_topology), _p),
    "weft_comm_domain": (c_int, _p, c_int),
    "weft_comm_slow_waits": (c_int, _p, _p, c_int),
    "weft_comm_trim": (weft_status, _p),
    "weft_comm_wake": (None, _p),
    "weft_window_alloc": (weft_status, _p, _n, _p),
    "weft_window_alloc_host": (weft_status, _p, _n, _p),
    "weft_window_alloc_network": (weft_status, _p, _n, _p),
    "weft_window_register": (weft_status, _p, _p, _n, _p),
    "weft_window_destroy": (None, _p),
    "weft_window_in_host_memory": (c_bool, _p),
    "weft_window_span": (weft_span, _p, c_int),
    "weft_window_view": (weft_view, _p),
    "weft_window_find": (c_bool, _p, _p, _n, _p, _p),
    "weft_channels_create_with": (weft_status, _p, c_int, _p, _p, _p),
    "weft_barrier_place": (weft_status, _p, _n, c_int, _p),
    "weft_barrier_bytes": (_n, _p, c_int),
    "weft_flags_place": (weft_status, _p, _n, c_int, _p),
    "weft_switch_create": (weft_status, _p, _p),
    "weft_port_of": (weft_status, _p, _p, _p),
    "weft_port_put": (weft_status, _p, _n, _n, _n),
    "weft_port_get": (weft_status, _p, _n, _n, _n),
    "weft_port_atomic_add": (weft_status, _p, _n, c_int64),
    "weft_port_signal": (weft_status, _p),
    "weft_port_flush": (weft_status, _p),
    "weft_port_wait": (weft_status, _p),
    "weft_port_poll": (weft_status, _p, _p),
    "weft_proxy_create": (weft_status, _p, _p, _p),
    "weft_proxy_fifo": (_p, _p),
    "weft_proxy_start": (weft_status, _p),
    "weft_proxy_stop": (None, _p),
    "weft_proxy_destroy": (None, _p),
    "weft_coll_create": (weft_status, _p, _p, _p),
    "weft_coll_destroy": (None, _p),
    "weft_coll_site": (POINTER(weft_site), _p),
    "weft_coll_choice": (weft_status, _p, _p, _p, _p),
    "weft_coll_synchronize": (weft_status, _p),
    "weft_coll_select": (None, _p, _p, _p),
    "weft_coll_tune": (weft_status, _p, _p),
    "weft_tuning_load": (weft_status, _p, c_char_p),
    "weft_algorithm_name": (c_char_p, _p, c_int, c_int),
    "weft_algorithm_register": (weft_status, _p, _p),
    "weft_plan_load": (weft_status, _p, _p, _n, _p),
    "weft_plan_load_file": (weft_status, _p, c_char_p, _p),
    "weft_plan_load_setting": (weft_status, _p),
    "weft_allreduce_rmsnorm": (weft_status, _p, _p, _p, _p),
    "weft_allgatherv": (weft_status, _p, _p, _p, weft_parts, c_int, _p, _p),
    "weft_reduce_scatterv": (weft_status, _p, _p, weft_parts, _p, c_int, c_int, _p, _p),
    "weft_alltoallv": (weft_status, _p, _p, weft_parts, _p, weft_parts, c_int, _p, _p),
    "weft_sendrecv": (weft_status, _p, _p, c_int, _p, _p),
    "weft_connect": (weft_status, _p, c_int, _p),
    "weft_connected": (c_bool, _p, c_int),
}


def switch(value: bool | None) -> int:
    """An option that is on, off or left to its default."""
    return 0 if value is None else 1 if value else -1
