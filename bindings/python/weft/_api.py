"""The package's public names."""

from weft._collectives.calls import Call
from weft._collectives.coll import Coll
from weft._collectives.options import CallOptions
from weft._collectives.selection import Choice, Query, Site, Trial, Tuned
from weft._errors import (
    AbortedError,
    CompileError,
    DeviceError,
    DTypeError,
    Error,
    ExhaustedError,
    GpuError,
    InvalidError,
    MismatchError,
    PeerLostError,
    SizeError,
    StrideError,
    SystemCallError,
    TimeoutError,
    UnsupportedError,
)
from weft._jit.module import Kernel, Module
from weft._native.arrays import Buffer
from weft._paths import get_include, get_nccl, get_prefix, target, targets
from weft._runtime.bootstrap import Bootstrap
from weft._runtime.comm import Comm, MemoryUse, SlowWait, Topology
from weft._runtime.handles import Barrier, Channel, Flags, Handle, Switch, View
from weft._runtime.joining import Placement, create_id, device_count, placement
from weft._runtime.peer import Listener, Peer
from weft._runtime.port import Port
from weft._runtime.proxy import Proxy, Request
from weft._runtime.registration import Registration
from weft._runtime.route import Route, Ticket
from weft._runtime.segment import Segment
from weft._runtime.window import Span, Window
from weft.plan import CompiledPlan, Plan, PlanError, compile

__all__ = [
    "AbortedError",
    "Barrier",
    "Bootstrap",
    "Buffer",
    "Call",
    "CallOptions",
    "Channel",
    "Choice",
    "Coll",
    "Comm",
    "CompileError",
    "CompiledPlan",
    "DTypeError",
    "DeviceError",
    "Error",
    "ExhaustedError",
    "Flags",
    "GpuError",
    "Handle",
    "InvalidError",
    "Kernel",
    "Listener",
    "MemoryUse",
    "MismatchError",
    "Module",
    "Peer",
    "PeerLostError",
    "Placement",
    "Plan",
    "PlanError",
    "Port",
    "Proxy",
    "Query",
    "Registration",
    "Request",
    "Route",
    "Segment",
    "Site",
    "SizeError",
    "SlowWait",
    "Span",
    "StrideError",
    "Switch",
    "SystemCallError",
    "Ticket",
    "TimeoutError",
    "Topology",
    "Trial",
    "Tuned",
    "UnsupportedError",
    "View",
    "Window",
    "compile",
    "create_id",
    "device_count",
    "get_include",
    "get_nccl",
    "get_prefix",
    "placement",
    "target",
    "targets",
]
