/* How a turn finds its peers' buffers. */
#pragma once

#include <weft/collectives/turn.h>

/* Every rank's buffers, where this rank can reach them. */
typedef struct weft_buffers {
  char *in[WEFT_MAX_DOMAIN], *out[WEFT_MAX_DOMAIN];
} weft_buffers;

/* What a handshake has found. It is the same in all threads of all ranks, unless the comm has failed. */
enum {
  WEFT_FOUND_CALLS = 1,   /* the calls match; without this nothing else is found */
  WEFT_FOUND_INPUTS = 2,  /* every input that the algorithm has a use for is within reach */
  WEFT_FOUND_OUTPUTS = 4, /* likewise */
  WEFT_FOUND_APART = 8,   /* no input is WEFT_OVERWRITTEN */
};

WEFT_INLINE bool weft_has_found(uint32_t found, uint32_t wanted) { return (found & wanted) == wanted; }

WEFT_INLINE uint32_t weft_found_in(weft_descriptor call) {
  return WEFT_FOUND_CALLS | (call.in != WEFT_OUT_OF_REACH) * WEFT_FOUND_INPUTS |
         (call.out != WEFT_OUT_OF_REACH) * WEFT_FOUND_OUTPUTS | !(call.in & WEFT_OVERWRITTEN) * WEFT_FOUND_APART;
}

WEFT_INLINE uint64_t weft_place_offset(uint64_t place) { return (place & ~WEFT_OVERWRITTEN) >> WEFT_WINDOW_ID_BITS; }

/* How much of a buffer this launch may touch. */
WEFT_INLINE size_t weft_extent(const weft_task *a, bool has_parts) {
  return a->bytes + (has_parts ? (a->ranks - 1) * a->stride : 0);
}

/* `peer`'s part of the window or registration that `place` names, if it names one. */
WEFT_INLINE weft_span weft_span_of(const weft_task *a, int peer, uint64_t place) {
  weft_span none = {NULL, 0, 0};
  if (place <= WEFT_NOT_NEEDED) return none;
  const weft_span *span = weft_span_entry(a, peer, place);
  /* The host wrote a registration's before its owner could tell of it, which a sanitizer cannot see across processes.
   */
  weft_follow_earlier_kernels(&span->window);
  return *span;
}

/* Where `peer`'s buffer lies, or NULL. Clears `ok` if the place is not real. */
WEFT_INLINE char *weft_locate(const weft_task *a, int peer, uint64_t place, weft_span span, bool has_parts, bool *ok) {
  if (place <= WEFT_NOT_NEEDED) return NULL;
  uint64_t id = weft_place_id(place), offset = weft_place_offset(place);
  if (WEFT_RARELY(span.window != id)) weft_fail(a->watch, WEFT_FAULT_WINDOW, peer, id, 0, 0, 0);
  *ok = *ok && span.window == id && weft_within(a->watch, peer, offset, weft_extent(a, has_parts), span.bytes);
  return span.base + offset;
}

/* One thread waits for what `peer` has posted, which may be this rank, and then sees that rank's input. */
WEFT_INLINE bool weft_turn_hear_any(weft_turn t, int peer, weft_descriptor *theirs) {
  const weft_task *a = t.task;
  *theirs = a->call;
  bool ok = (peer == a->rank && !weft_is_registered(a->call.in)) || weft_turn_hear(t, peer, theirs);
  weft_acquire_again(weft_turn_mailbox(t, a->head, peer)->descriptor);
  return ok;
}

/* Checks and lists this thread's share of the ranks, and returns what it has found of those. */
WEFT_INLINE uint32_t weft_turn_list_buffers(weft_turn t, weft_buffers *all, bool *alike) {
  const weft_task *a = t.task;
  uint32_t found = ~0U;
  bool ok = t.flag;
  WEFT_ROLLED
  for (int peer = (int)weft_thread_index(); peer < t.ranks && ok; peer += (int)weft_block_threads()) {
    weft_descriptor theirs;
    ok = weft_turn_hear_any(t, peer, &theirs);
    if (!ok) break;
    if (theirs.out & WEFT_GROUP_HASH) theirs.out = WEFT_OUT_OF_REACH;
    weft_span in = weft_span_of(a, peer, theirs.in), out = weft_span_of(a, peer, theirs.out); /* they travel together */
    all->in[peer] = weft_locate(a, peer, theirs.in, in, weft_in_has_parts(a->collective), &ok);
    all->out[peer] = weft_locate(a, peer, theirs.out, out, weft_out_has_parts(a->collective), &ok);
    found &= weft_found_in(theirs);
    *alike &= theirs.in == a->call.in && theirs.out == a->call.out;
  }
  return ok ? found : 0;
}

typedef enum weft_reach {
  WEFT_REACH_FAILED,
  WEFT_REACH_NOT_ALL,
  WEFT_REACH_ALL,   /* every buffer that the algorithm uses in place is within reach */
  WEFT_REACH_ALIKE, /* and at the same offset of the same window on every rank */
} weft_reach;

/* The whole block checks every peer's call and lists the buffers, in shared memory. All ranks find the same. Only for
 * a coll of one domain. It tells WEFT_REACH_ALIKE only if asked to `compare`. */
WEFT_INLINE weft_reach weft_turn_shake_hands(weft_turn t, weft_buffers *all, bool compare) {
  bool alike = !weft_is_registered(t.task->call.in);
  uint32_t found = weft_turn_list_buffers(t, all, &alike);
  weft_reach reach = weft_block_all(weft_has_found(found, WEFT_FOUND_INPUTS | WEFT_FOUND_OUTPUTS)) ? WEFT_REACH_ALL
                     : weft_block_all(found)                                                       ? WEFT_REACH_NOT_ALL
                                                                                                   : WEFT_REACH_FAILED;
  weft_turn_release_successor(t);
  return compare && reach == WEFT_REACH_ALL && weft_block_all(alike) ? WEFT_REACH_ALIKE : reach;
}
