"""<weft/device/wait.h> in Triton: the one wait routine, and how a kernel fails.

Each thread of a program makes a scalar load by itself, and may see another value. But one thread makes a scalar atomic,
and hands the result to all. So whatever decides a branch and can change is read by an atomic.
"""

import ctypes
import time
from typing import Any

import triton
import triton.language as tl

from weft._native import abi


def word_of(struct: type[abi.Struct], field: str) -> tl.constexpr:
    return tl.constexpr(getattr(struct, field).offset // 8)


_STOP = word_of(abi.weft_watch, "stop")
_CLAIMED = word_of(abi.weft_watch, "claimed")
_TOLD = word_of(abi.weft_watch, "told")
_RECORD = word_of(abi.weft_watch, "record")
_COUNTERS = word_of(abi.weft_watch, "counters")
_CHANNELS = word_of(abi.weft_watch, "channels")
_NEIGHBOUR_STOPS = word_of(abi.weft_watch, "neighbour_stops")
_DEFERRED = word_of(abi.weft_watch, "deferred")
_JOURNALS = word_of(abi.weft_watch, "journals")
_SHOWN_IN = word_of(abi.weft_watch, "shown_in")
_TIMEOUT_MS = tl.constexpr(abi.weft_watch.timeout_ms.offset)
_TICKS_PER_MS = tl.constexpr(abi.weft_watch.ticks_per_ms.offset)
_RANK = tl.constexpr(abi.weft_watch.rank.offset)
_HOLD = tl.constexpr(abi.weft_watch.hold.offset)
_NEIGHBOURS = tl.constexpr(abi.weft_watch.neighbours.offset)
_COUNTERS_WORDS = tl.constexpr(ctypes.sizeof(abi.weft_counters) // 8)
_ADDED_TO = word_of(abi.weft_counters, "added_to")

_HALTED = word_of(abi.weft_record, "halted")
_ABORTED = word_of(abi.weft_record, "aborted")
_HOST_MS = word_of(abi.weft_record, "host_ms")
_FAULT = word_of(abi.weft_record, "fault")
_PEER = word_of(abi.weft_record, "peer")
_DETAIL = word_of(abi.weft_record, "detail")
_RECORD_WORDS = tl.constexpr(ctypes.sizeof(abi.weft_record) // 8)
_PEER_WORDS = tl.constexpr(ctypes.sizeof(abi.weft_peer_record) // 8)
_DEPARTED = word_of(abi.weft_peer_record, "departed")
_WAITS = word_of(abi.weft_peer_record, "waits")
_WAIT_WORDS = tl.constexpr(ctypes.sizeof(abi.weft_peer_record_waits) // 8)
_WAITED_MS = word_of(abi.weft_peer_record_waits, "waited_ms")
_WANTED = word_of(abi.weft_peer_record_waits, "wanted")
_SEEN = word_of(abi.weft_peer_record_waits, "seen")

_MAX_JOURNALS = tl.constexpr(abi.WEFT_MAX_JOURNALS)
_NOTES_WORDS = tl.constexpr(ctypes.sizeof(abi.weft_journal_notes) // 8)
_EPOCH = word_of(abi.weft_journal_notes, "epoch")
_EPOCH_AT = word_of(abi.weft_journal_notes, "epoch_at")

_FAULT_DEADLINE = tl.constexpr(abi.WEFT_FAULT_DEADLINE)
_FAULT_DEPARTED = tl.constexpr(abi.WEFT_FAULT_DEPARTED)
_FAULT_STOPPED = tl.constexpr(abi.WEFT_FAULT_STOPPED)
_GRACE_MS = tl.constexpr(abi.WEFT_GRACE_MS)
_HOST_LAG_MS = tl.constexpr(abi.WEFT_HOST_LAG_MS)
_SHOW_MS = tl.constexpr(abi.WEFT_SHOW_MS)
_HOST_POLL_PERIOD = tl.constexpr(abi.WEFT_HOST_POLL_PERIOD)
_VOID = tl.constexpr(-(1 << abi.WEFT_VOID_SHIFT))

_INTERPRETED = triton.knobs.runtime.interpret
_SPINS = tl.constexpr(4 if _INTERPRETED else abi.WEFT_GPU_SPINS)

if _INTERPRETED:

    def _ticks() -> tl.tensor:
        time.sleep(0.001)
        return tl.full((), time.monotonic_ns(), tl.int64)

    def _release(word: tl.tensor, value: tl.tensor) -> None:
        tl.atomic_xchg(word, value, sem="release", scope="sys")

else:

    @tl.core.builtin
    def _is_amd(_semantic: Any = None) -> tl.constexpr:
        return tl.constexpr(_semantic.builder.options.backend_name == "hip")

    @triton.jit
    def _ticks() -> tl.tensor:
        """Threads read the clock apart. A reduction over as many elements as there can be threads makes them agree."""
        if _is_amd():
            own = tl.extra.hip.memrealtime()
        else:
            own = tl.extra.cuda.globaltimer()
        return tl.min(own + tl.arange(0, 1024), 0)

    @triton.jit
    def _release(word: tl.tensor, value: tl.tensor) -> None:
        """A store and no exchange on NVIDIA, since the word may lie in host memory or across a link with no atomics."""
        if _is_amd():
            tl.atomic_xchg(word, value, sem="release", scope="sys")
        else:
            tl.inline_asm_elementwise(
                "{ .reg .pred p; mov.u32 $0, %tid.x; setp.eq.u32 p, $0, 0; @p st.release.sys.global.u64 [$1], $2; }",
                "=&r,l,l,~{memory}",
                [word.to(tl.int64), value],
                dtype=tl.int32,
                is_pure=False,
                pack=1,
            )


@triton.jit
def pointer(address: tl.tensor) -> tl.tensor:
    return address.to(tl.pointer_type(tl.int64))


@triton.jit
def at(struct: tl.tensor, word: tl.tensor) -> tl.tensor:
    """A field that points to words."""
    return pointer(tl.load(struct + word))


@triton.jit
def half(struct: tl.tensor, offset: tl.constexpr) -> tl.tensor:
    """A field of 32 bits, by its offset in bytes."""
    return tl.load(struct + offset // 8) >> offset % 8 * 8 & 0xFFFFFFFF


@triton.jit
def load_acquire(word: tl.tensor) -> tl.tensor:
    """An acquiring load, which is what Triton makes of an add of zero."""
    return tl.atomic_add(word, 0, sem="acquire", scope="sys")


@triton.jit
def store(word: tl.tensor, value: tl.tensor) -> None:
    """A releasing store, by the thread that makes the atomics."""
    _release(word, tl.zeros((), tl.int64) + value)


@triton.jit
def _show_journals(watch: tl.tensor) -> None:
    for j in range(_MAX_JOURNALS):
        notes = at(watch, _JOURNALS) + j * _NOTES_WORDS
        epoch = load_acquire(notes + _EPOCH_AT)
        if epoch != 0:
            store(notes + _EPOCH, load_acquire(pointer(epoch)))
            for i in range(_EPOCH):  # the entries lie before it
                word = load_acquire(at(watch, _DEFERRED) + j * _NOTES_WORDS + i)
                if word != 0:
                    store(notes + i, word)


@triton.jit
def fail(
    watch: tl.tensor, fault: tl.tensor, peer: tl.tensor, detail0: tl.tensor, detail1: tl.tensor, detail2: tl.tensor
) -> None:
    record, mark = at(watch, _RECORD), half(watch, _RANK) + 1
    if tl.atomic_xchg(watch + _CLAIMED, 1, sem="relaxed") == 0:
        store(record + _PEER, peer)
        store(record + _DETAIL, detail0)
        store(record + _DETAIL + 1, detail1)
        store(record + _DETAIL + 2, detail2)
        _show_journals(watch)
        store(record + _FAULT, fault)
        i = mark * 0
        while i < half(watch, _NEIGHBOURS):
            store(at(watch, _NEIGHBOUR_STOPS + i), mark)
            i += 1
        i = mark * 0
        channels = load_acquire(watch + _CHANNELS)
        while i < channels:
            count = load_acquire(at(watch, _COUNTERS) + i * _COUNTERS_WORDS + _ADDED_TO)
            if count != 0:
                tl.atomic_add(pointer(count), _VOID, sem="relaxed", scope="sys")
            i += 1
        store(watch + _TOLD, 1)
    while load_acquire(watch + _TOLD) == 0:
        _ticks()
    if load_acquire(watch + _STOP) == 0:
        store(watch + _STOP, mark)
    if half(watch, _HOLD) != 0:
        while load_acquire(record + _ABORTED) == 0:
            _ticks()


@triton.jit
def healthy(watch: tl.tensor) -> tl.tensor:
    stop = load_acquire(watch + _STOP)
    if stop != 0:
        fail(watch, _FAULT_STOPPED, stop - 1, 0, 0, 0)
    return stop == 0


@triton.jit
def notify(watch: tl.tensor, word: tl.tensor, value: tl.tensor) -> None:
    """Stores a word that a peer waits on, unless the comm has failed."""
    if healthy(watch):
        store(word, value)


@triton.jit
def _wait_slowly(watch: tl.tensor, word: tl.tensor, wanted: tl.tensor, kind: tl.tensor, peer: tl.tensor) -> None:
    record, timeout_ms, ticks_per_ms = at(watch, _RECORD), half(watch, _TIMEOUT_MS), half(watch, _TICKS_PER_MS)
    about = record + _RECORD_WORDS + peer * _PEER_WORDS
    entry = about + _WAITS + kind * _WAIT_WORDS
    began, host_began_ms = _ticks(), load_acquire(record + _HOST_MS)
    waited_ms, departed_ms, fault, seen = began * 0, began * 0, began * 0, load_acquire(word)
    # A fault counts only after one more look: this program may have been suspended for long.
    while (seen - wanted < 0) & (fault == 0):
        elapsed_ms = (_ticks() - began) // ticks_per_ms - waited_ms
        if elapsed_ms > 0:  # the record is across the bus
            waited_ms += elapsed_ms
            store(entry + _WANTED, wanted)
            store(entry + _SEEN, seen)
            store(entry + _WAITED_MS, waited_ms)
            if waited_ms % _SHOW_MS < elapsed_ms:
                period = (began // ticks_per_ms + waited_ms) // _SHOW_MS
                if tl.atomic_xchg(watch + _SHOWN_IN, period, sem="relaxed") != period:
                    _show_journals(watch)
            departed_ms += tl.where(load_acquire(about + _DEPARTED) != 0, elapsed_ms, 0)
            host_waited_ms = load_acquire(record + _HOST_MS) - host_began_ms + _HOST_LAG_MS  # less any suspension
            fault = tl.where(
                (timeout_ms != 0) & (tl.minimum(waited_ms, host_waited_ms) >= timeout_ms), _FAULT_DEADLINE, fault
            )
            fault = tl.where(departed_ms >= _GRACE_MS, _FAULT_DEPARTED, fault)
            fault = tl.where(load_acquire(record + _HALTED) != 0, _FAULT_STOPPED, fault)
        fault = tl.where(load_acquire(watch + _STOP) != 0, _FAULT_STOPPED, fault)
        seen = load_acquire(word)
    if seen - wanted < 0:
        if load_acquire(watch + _STOP) == 0:
            fail(watch, fault, peer, kind, wanted, seen)
    elif waited_ms != 0:
        store(entry + _WAITED_MS, 0)


@triton.jit
def wait_for(watch: tl.tensor, word: tl.tensor, wanted: tl.tensor, kind: tl.tensor, peer: tl.tensor) -> tl.tensor:
    """Waits until a count that `peer` raises has reached `wanted`. Returns whether the comm is still healthy."""
    spins, seen = wanted * 0, load_acquire(word)
    while (seen - wanted < 0) & (spins < _SPINS):
        spins, seen = spins + 1, load_acquire(word)
    if seen - wanted < 0:
        _wait_slowly(watch, word, wanted, kind, peer)
    elif wanted % _HOST_POLL_PERIOD == 0:  # waits that are never slow would not hear of an abort
        halted = load_acquire(at(watch, _RECORD) + _HALTED)
        if halted != 0:
            fail(watch, _FAULT_STOPPED, half(watch, _RANK), 0, 0, 0)
    return healthy(watch)
