"""For Triton: tables of peers' pointers, and signals, waits and barriers on weft's own handles.

The device functions are for a whole program, as the C ones are for a block, and keep the same counts, deadline and
error record. Under TRITON_INTERPRET=1 they run on the CPU target.
"""

import ctypes
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from weft._errors import DTypeError, InvalidError, UnsupportedError
from weft._native import abi
from weft._native.resources import WindowResource
from weft._runtime.handles import Barrier, Channel
from weft._runtime.window import Window
from weft._triton_wait import at, fail, half, healthy, load_acquire, notify, pointer, store, wait_for, word_of

__all__ = ["barrier_arrive", "barrier_sync", "barrier_wait", "peer_pointer", "pointers", "signal", "table", "wait"]


def _on_device(words: bytes, windows: Sequence[WindowResource]) -> torch.Tensor:
    comm = windows[0].comm
    tensor = torch.frombuffer(bytearray(words), dtype=torch.int64)
    tensor = tensor if comm.library.target == "cpu" else tensor.to(f"cuda:{comm.device}")
    tensor._weft_windows = windows  # type: ignore[attr-defined]
    return tensor


def pointers(window: Window, offset: int = 0) -> torch.Tensor:
    """The address of `offset` in each rank's part, or 0 outside this rank's domain. It keeps the window alive."""
    held = window._held()
    spans = [window.span(rank) for rank in range(held.comm.ranks)]
    if not all(0 <= offset <= span.bytes for span in spans if span.base):
        raise InvalidError(f"the offset {offset} lies outside some rank's part of the window")
    addresses = [span.base and span.base + offset for span in spans]
    return _on_device(bytes(abi.array_of(ctypes.c_uint64, addresses, "an address")), [held])


def table(handles: Barrier | Channel | Sequence[Channel]) -> torch.Tensor:
    """A barrier, or memory channels, as a kernel's argument. It keeps their windows alive."""
    listed = [handles] if isinstance(handles, Barrier | Channel) else list(handles)
    if not isinstance(handles, Barrier) and not (listed and all(isinstance(each, Channel) for each in listed)):
        raise DTypeError("a table holds one barrier, or one or more channels")
    if any(isinstance(each, Channel) and each.transport != "memory" for each in listed):
        raise UnsupportedError("Triton's helpers serve memory channels; drive a port channel from C or from the host")
    return _on_device(b"".join(each.tobytes() for each in listed), [each._window for each in listed])


_CHANNEL_WORDS = tl.constexpr(ctypes.sizeof(abi.weft_channel) // 8)
_COUNTERS = word_of(abi.weft_channel, "counters")
_REMOTE_ARRIVED = word_of(abi.weft_channel, "remote_arrived")
_ARRIVED = word_of(abi.weft_channel, "arrived")
_CHANNEL_WATCH = word_of(abi.weft_channel, "watch")
_PEER = tl.constexpr(abi.weft_channel.peer.offset)
_ATOMICS = tl.constexpr(abi.weft_channel.atomics.offset)
_AWAITED = word_of(abi.weft_counters, "awaited")
_SENT = word_of(abi.weft_counters, "sent")

_LOCAL = word_of(abi.weft_view, "local")
_SPANS = word_of(abi.weft_view, "spans")
_RANK = tl.constexpr(abi.weft_view.rank.offset)
_RANKS = tl.constexpr(abi.weft_view.ranks.offset)
_SPAN_WORDS = tl.constexpr(ctypes.sizeof(abi.weft_span) // 8)
_OFFSET = word_of(abi.weft_barrier, "offset")
_BARRIER_WATCH = word_of(abi.weft_barrier, "watch")
_SLOTS = tl.constexpr(abi.weft_barrier.slots.offset)
_SLOT_BYTES = tl.constexpr(abi.weft_barrier.slot_bytes.offset)

_WAIT_SIGNAL = tl.constexpr(abi.WEFT_WAIT_SIGNAL)
_WAIT_BARRIER = tl.constexpr(abi.WEFT_WAIT_BARRIER)
_FAULT_RANGE = tl.constexpr(abi.WEFT_FAULT_RANGE)


@triton.jit
def peer_pointer(addresses: tl.tensor, rank: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """A rank's entry of `pointers`, as a pointer to `dtype`."""
    return tl.load(addresses + rank).to(tl.pointer_type(dtype))


@triton.jit
def signal(channels: tl.tensor, index: tl.tensor) -> None:
    """Lets one wait of the peer return, after everything that this program has written."""
    channel = channels + index * _CHANNEL_WORDS
    tl.debug_barrier()
    if half(channel, _ATOMICS) != 0:
        # After a failure too, which has set the count back further than signals can make up for.
        tl.atomic_add(at(channel, _REMOTE_ARRIVED), 1, sem="release", scope="sys")
    else:
        sent = tl.atomic_add(at(channel, _COUNTERS) + _SENT, 1, sem="relaxed") + 1
        notify(at(channel, _CHANNEL_WATCH), at(channel, _REMOTE_ARRIVED), sent)


@triton.jit
def wait(channels: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Waits for the peer's next signal. Returns false if the comm has failed."""
    channel = channels + index * _CHANNEL_WORDS
    wanted = tl.atomic_add(at(channel, _COUNTERS) + _AWAITED, 1, sem="relaxed") + 1
    return wait_for(at(channel, _CHANNEL_WATCH), at(channel, _ARRIVED), wanted, _WAIT_SIGNAL, half(channel, _PEER))


@triton.jit
def _counts(barrier: tl.tensor, base: tl.tensor, slot: tl.tensor) -> tl.tensor:
    """A slot holds how often each rank has arrived, and then how often its own rank has been through."""
    return pointer(base + tl.load(barrier + _OFFSET) + slot * half(barrier, _SLOT_BYTES))


@triton.jit
def barrier_arrive(barrier: tl.tensor, slot: tl.tensor) -> None:
    """Tells every rank that this program has come to `slot`, which one program of each rank uses at a time."""
    watch, rank, ranks = at(barrier, _BARRIER_WATCH), half(barrier, _RANK), half(barrier, _RANKS)
    tl.debug_barrier()
    if (slot < 0) | (slot >= half(barrier, _SLOTS)):
        fail(watch, _FAULT_RANGE, rank, slot, 1, half(barrier, _SLOTS))
    else:
        count = load_acquire(_counts(barrier, tl.load(barrier + _LOCAL), slot) + ranks) + 1
        peer = rank * 0
        while peer < ranks:
            if peer != rank:
                notify(watch, _counts(barrier, tl.load(at(barrier, _SPANS) + peer * _SPAN_WORDS), slot) + rank, count)
            peer += 1


@triton.jit
def barrier_wait(barrier: tl.tensor, slot: tl.tensor) -> tl.tensor:
    """Follows each barrier_arrive. Returns false if the comm has failed."""
    watch, rank, ranks = at(barrier, _BARRIER_WATCH), half(barrier, _RANK), half(barrier, _RANKS)
    arrived = healthy(watch) & (slot >= 0) & (slot < half(barrier, _SLOTS))
    if arrived:
        counts = _counts(barrier, tl.load(barrier + _LOCAL), slot)
        wanted = load_acquire(counts + ranks) + 1
        peer = rank * 0
        while arrived & (peer < ranks):
            if peer != rank:
                arrived = wait_for(watch, counts + peer, wanted, _WAIT_BARRIER, peer)
            peer += 1
        store(counts + ranks, wanted)
    return arrived


@triton.jit
def barrier_sync(barrier: tl.tensor, slot: tl.tensor) -> tl.tensor:
    barrier_arrive(barrier, slot)
    return barrier_wait(barrier, slot)
