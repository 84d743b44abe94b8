/* The one wait routine, and how a kernel fails. These calls are each for one thread.
 *
 * A wait first only polls. Once it is slow it says in the record whom it waits for, and minds the deadline and
 * other failures. It never traps: it returns false, the comm has then failed for good, and the host knows why. */
#pragma once

#include <weft/device/journal.h>
#include <weft/device/trace.h>

/* To look for a failure would make a signal a fifth slower. So a failure instead sets back each count that signals
 * add to, further than they can make up for. The peer's wait then turns slow, and finds the stop. */
WEFT_INLINE void weft_void_signals(const weft_watch *watch) {
  WEFT_ROLLED
  for (uint64_t i = 0; i < watch->channels; i++)
    if (watch->counters[i].added_to) weft_add_relaxed(watch->counters[i].added_to, -((uint64_t)1 << WEFT_VOID_SHIFT));
}

/* Fails the comm. The first fault is the one recorded; weft_fault says what the details mean. */
WEFT_OUTLINE void weft_fail(weft_watch *watch, weft_fault fault, int peer, uint64_t detail0, uint64_t detail1,
                            uint64_t detail2, uint64_t detail3) {
  weft_record *record = watch->record;
  if (!weft_exchange(&watch->claimed, 1)) {
    weft_store_relaxed(&record->peer, (uint64_t)peer);
    weft_store_relaxed(&record->detail[0], detail0);
    weft_store_relaxed(&record->detail[1], detail1);
    weft_store_relaxed(&record->detail[2], detail2);
    weft_store_relaxed(&record->detail[3], detail3);
    weft_show_journals(watch);
    weft_store_release(&record->fault, fault);
    WEFT_ROLLED
    for (int i = 0; i < watch->neighbours; i++) weft_store_relaxed(watch->neighbour_stops[i], watch->rank + 1);
    weft_void_signals(watch);
    /* Peers must see all this before any later signal, and before buffers that they may be reading are overwritten. */
    weft_store_release(&watch->told, 1);
  }
  WEFT_ROLLED
  while (!weft_load_acquire(&watch->told)) weft_nap();
  weft_fence_release();
  if (!weft_load_relaxed(&watch->stop)) weft_store_relaxed(&watch->stop, watch->rank + 1);
  WEFT_ROLLED
  while (watch->hold && !weft_load_relaxed(&record->aborted)) weft_nap();
}

/* Whether the comm is healthy, given a value loaded from watch->stop. Loading it early hides its latency. */
WEFT_INLINE bool weft_healthy(weft_watch *watch, uint64_t stop) {
  if (WEFT_RARELY(stop)) weft_fail(watch, WEFT_FAULT_STOPPED, (int)stop - 1, 0, 0, 0, 0);
  return !stop;
}

/* Adds or stores a word that a peer waits on, unless the comm has failed. The fence stands apart from the write, so
 * that `stop` is loaded while the group's writes drain. */
WEFT_INLINE void weft_notify(weft_watch *watch, uint64_t *word, uint64_t value, bool adds, bool release) {
  uint64_t stop = weft_load_relaxed(&watch->stop);
  if (release) weft_fence_release();
  if (!weft_healthy(watch, stop)) return;
  if (adds) weft_add_relaxed(word, value);
  else weft_store_relaxed(word, value);
}

/* `stop`, as the wait with number `count` should see it. A kernel whose waits are never slow would not hear of a
 * failure that only the host knows, such as an abort, so now and then this asks across the bus too. */
WEFT_INLINE uint64_t weft_poll_host_abort(const weft_watch *watch, uint64_t stop, uint64_t count) {
  return WEFT_RARELY(count % WEFT_HOST_POLL_PERIOD == 0) && !stop && weft_load_relaxed(&watch->record->halted)
             ? watch->rank + 1U
             : stop;
}

/* Whether [offset, offset + bytes) lies within `size`. If not, the comm fails. */
WEFT_INLINE bool weft_within(weft_watch *watch, int peer, size_t offset, size_t bytes, size_t size) {
  bool within = offset <= size && bytes <= size - offset;
  if (WEFT_RARELY(!within)) weft_fail(watch, WEFT_FAULT_RANGE, peer, offset, bytes, size, 0);
  return within;
}

/* Whether a range holds whole, aligned elements of `element` bytes. If not, the comm fails. */
WEFT_INLINE bool weft_whole_elements(weft_watch *watch, const char *base, size_t offset, size_t bytes, size_t element) {
  bool whole = (((size_t)base + offset) | bytes) % element == 0;
  if (WEFT_RARELY(!whole))
    weft_fail(watch, WEFT_FAULT_ELEMENTS, watch->rank, bytes % element ? bytes : offset, element, 0, 0);
  return whole;
}

/* Fails the comm unless the link to `peer` has `atomics`. */
WEFT_INLINE bool weft_has_atomics(weft_watch *watch, int peer, bool atomics) {
  if (WEFT_RARELY(!atomics)) weft_fail(watch, WEFT_FAULT_ATOMICS, peer, 0, 0, 0, 0);
  return atomics;
}

/* A packet must bear the very flag. A count may have gone further, and may have wrapped. */
WEFT_INLINE bool weft_reached(weft_wait_kind kind, uint64_t seen, uint64_t wanted) {
  return kind <= WEFT_WAIT_PACKET ? seen >> 32 == wanted : (int64_t)(seen - wanted) >= 0;
}

/* A vigil is the state of a wait with a timeout: what a slow wait keeps between its looks. A wait for any of several
 * words makes its own looks, and keeps one too. */
typedef struct weft_vigil {
  weft_fault fault;
  uint32_t waited_ms, departed_ms, mark;
  uint32_t host_began_ms;
} weft_vigil;

/* Starts the clock of a slow wait. */
WEFT_INLINE weft_vigil weft_vigil_begin(void) {
  weft_vigil vigil = {WEFT_FAULT_NONE, 0, 0, (uint32_t)weft_ticks(), 0};
  return vigil;
}

/* Follows each look that was in vain. Returns false if the comm has failed. */
WEFT_INLINE bool weft_vigil_keep(weft_vigil *vigil, weft_watch *watch, weft_wait_kind kind, int peer, uint64_t wanted,
                                 uint64_t seen) {
  /* A fault counts only after one more look: this thread may have been suspended for long. The caller's loop is left
   * by the stop that it sets, since on AMD what follows a loop waits for every lane of the wave. */
  if (vigil->fault != WEFT_FAULT_NONE) weft_fail(watch, vigil->fault, peer, kind, wanted, seen, 0);
  if (!weft_healthy(watch, weft_load_relaxed(&watch->stop))) {
    weft_trace_wait(watch, kind, peer, vigil->waited_ms, vigil->mark);
    return false;
  }
  weft_nap();

  /* The record is across the bus, so it is consulted only once a millisecond. */
  uint32_t elapsed_ms = ((uint32_t)weft_ticks() - vigil->mark) / watch->ticks_per_ms;
  if (!elapsed_ms) return true;
  uint32_t host_ms = (uint32_t)weft_load_relaxed(&watch->record->host_ms);
  if (!vigil->waited_ms) vigil->host_began_ms = host_ms;
  vigil->mark += elapsed_ms * watch->ticks_per_ms;
  vigil->waited_ms += elapsed_ms;

  weft_peer_record *about = (weft_peer_record *)(watch->record + 1) + peer;
  weft_store_relaxed(&about->waits[kind].wanted, wanted);
  weft_store_relaxed(&about->waits[kind].seen, kind <= WEFT_WAIT_PACKET ? seen >> 32 : seen);
  weft_store_relaxed(&about->waits[kind].waited_ms, vigil->waited_ms);
  if (vigil->waited_ms % WEFT_SHOW_MS < elapsed_ms) weft_show_journals_once(watch, vigil->mark / watch->ticks_per_ms);
  if (weft_load_relaxed(&about->departed)) vigil->departed_ms += elapsed_ms;
  /* The peer may itself be waiting, at an earlier stage of a collective, and is given time to say so first. */
  uint32_t sixteenths = kind == WEFT_WAIT_SIGNAL ? 1 : kind == WEFT_WAIT_BARRIER || kind == WEFT_WAIT_RELAYED ? 2 : 0;
  uint32_t limit_ms = watch->timeout_ms + watch->timeout_ms / 16 * sixteenths;
  /* Kernels run on while a job is suspended, but no host launches what they wait for. That time does not count. */
  if (limit_ms && vigil->waited_ms >= limit_ms && host_ms - vigil->host_began_ms + WEFT_HOST_LAG_MS >= limit_ms)
    vigil->fault = WEFT_FAULT_DEADLINE;
  if (vigil->departed_ms >= WEFT_GRACE_MS) vigil->fault = WEFT_FAULT_DEPARTED;
  if (weft_load_relaxed(&watch->record->halted)) vigil->fault = WEFT_FAULT_STOPPED;
  return true;
}

/* Follows the look that was not. */
WEFT_INLINE void weft_vigil_end(const weft_vigil *vigil, weft_watch *watch, weft_wait_kind kind, int peer) {
  if (vigil->waited_ms) weft_store_relaxed(&((weft_peer_record *)(watch->record + 1))[peer].waits[kind].waited_ms, 0);
  weft_trace_wait(watch, kind, peer, vigil->waited_ms, vigil->mark);
}

WEFT_OUTLINE bool weft_wait_slowly(weft_watch *watch, const uint64_t *word, uint64_t wanted, weft_wait_kind kind,
                                   int peer) {
  weft_vigil vigil = weft_vigil_begin();
  uint64_t seen;
  WEFT_ROLLED
  while (!weft_reached(kind, seen = weft_load_acquire(word), wanted))
    if (!weft_vigil_keep(&vigil, watch, kind, peer, wanted, seen)) return false;
  weft_vigil_end(&vigil, watch, kind, peer);
  return true;
}

WEFT_INLINE uint64_t weft_load_as(const uint64_t *word, bool acquire) {
  return acquire ? weft_load_acquire(word) : weft_load_relaxed(word);
}

/* weft_wait_for, after a first look that has `seen` this. Looks are counted in fours, since every instruction between
 * two of them delays the one that succeeds. */
WEFT_INLINE bool weft_wait_on(uint64_t seen, weft_watch *watch, const uint64_t *word, uint64_t wanted,
                              weft_wait_kind kind, int peer, bool acquire) {
  if (weft_reached(kind, seen, wanted)) return true;
  WEFT_ROLLED
  for (int spins = 0; spins < WEFT_SPINS; spins += 4) {
    WEFT_UNROLL
    for (int i = 0; i < 4; i++) {
      weft_pause();
      if (weft_reached(kind, weft_load_as(word, acquire), wanted)) return true;
    }
  }
  return weft_wait_slowly(watch, word, wanted, kind, peer);
}

/* Waits until `word`, which `peer` writes, has reached `wanted`. With `acquire`, this thread then sees what the
 * peer released. */
WEFT_INLINE bool weft_wait_for(weft_watch *watch, const uint64_t *word, uint64_t wanted, weft_wait_kind kind, int peer,
                               bool acquire) {
  return weft_wait_on(weft_load_as(word, acquire), watch, word, wanted, kind, peer, acquire);
}
