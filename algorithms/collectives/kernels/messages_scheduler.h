/* A block's seats at the queues of a group, and the choice of its next piece. These calls are for its steward warp.
 *
 * Peers may group their messages as they like, so no order of queues is safe to wait in. A block looks at all its
 * seats instead, and takes a piece only once nothing can hold it up. */
#pragma once

#include <weft/device/channel.h>

#include "algorithms/collectives/kernels/messages.h"

typedef struct seat {
  const uint64_t *word; /* the next piece can move once this has reached `wanted` */
  uint64_t wanted;
  uint32_t number; /* of that piece in its ring */
  uint32_t index;  /* and in its parcel */
  uint16_t parcel, queue, peer;
  uint8_t way, far;
} seat;

/* What the movers copy in one step, and what the steward needs to finish it in the next. */
typedef struct piece {
  char *to;
  const char *from;
  uint64_t header;
  uint32_t bytes, number;
  uint16_t queue, peer;
  uint8_t way, packets;
} piece;

/* One block's work on a group. */
typedef struct shift {
  const group_launch *args;
  const plan_entry *plan;
  seat *seats; /* in shared memory; lane l alone touches seats l, l + lanes, and so on */
  uint32_t count;
  bool network; /* a constant: the kernel is made for far queues too */
} shift;

WEFT_INLINE bool is_far(shift s, const queue *q) { return s.network && q->far; }
WEFT_INLINE ring_shape shape_of(shift s, const queue *q) { return is_far(s, q) ? s.args->far : s.args->near; }

WEFT_INLINE size_t slot_offset(ring_shape shape, uint32_t number) {
  return (size_t)(number & ((1U << shape.slot_bits) - 1)) * shape.slot_bytes;
}

WEFT_INLINE slot_head *slot_here(shift s, const queue *q, uint32_t number) {
  ring_shape shape = shape_of(s, q);
  char *rings = is_far(s, q) ? s.args->far_rings : s.args->near_rings;
  return (slot_head *)(rings + ring_offset(shape, q->ring) + slot_offset(shape, number));
}

WEFT_INLINE slot_head *slot_there(shift s, const queue *q, uint32_t number) {
  return (slot_head *)(q->there + slot_offset(s.args->near, number));
}

WEFT_INLINE uint64_t stamp(ring_shape shape, uint32_t number, uint32_t laps_later) {
  return (uint64_t)((number >> shape.slot_bits) + laps_later) << STAMP_SHIFT;
}

/* Moves the seat on by `pieces`, through its queue's parcels. */
WEFT_INLINE void move_on(shift s, seat *at, uint32_t pieces) {
  uint32_t index = at->index + pieces, entry = at->parcel, end = s.plan[at->queue].queue.end;
  WEFT_ROLLED
  while (entry < end && index >= s.plan[entry].parcel.pieces) index -= s.plan[entry++].parcel.pieces;
  at->number += pieces;
  at->index = index;
  at->parcel = (uint16_t)entry;
  if (entry == end) at->way = RESTING;
}

/* Notes what the seat's piece waits for: a credit to send it, or its arrival. */
WEFT_INLINE void aim(shift s, seat *at) {
  const queue *q = &s.plan[at->queue].queue;
  if (is_far(s, q)) {
    at->word = s.args->far_ends[q->ring].channel.arrived;
    at->wanted = (uint64_t)(at->number + 1 - (q->way == SENDING ? 1U << s.args->far.slot_bits : 0)) << 32;
  } else {
    slot_head *slot = slot_here(s, q, at->number);
    at->word = q->way == SENDING ? &slot->credit : &slot->header;
    at->wanted = stamp(s.args->near, at->number, q->way == RECEIVING);
  }
}

/* Seat `which` of the grid, at its first piece. That is numbered from its queue's first until it has sat down. */
WEFT_INLINE seat find_seat(shift s, uint32_t which) {
  uint32_t found = which < s.args->queues ? which : s.args->queues - 1U;
  WEFT_ROLLED
  while (s.plan[found].queue.first_seat > which) found--;
  const queue *q = &s.plan[found].queue;
  seat at = {NULL, 0, 0, 0, q->first, (uint16_t)found, q->peer, q->way, is_far(s, q)};
  move_on(s, &at, which - q->first_seat);
  return at;
}

/* The last of a team to read its tally counts the queue's pieces in, so one that starts late reads the same. */
WEFT_INLINE void sit_down(shift s, seat *at) {
  const queue *q = &s.plan[at->queue].queue;
  if (q->way == COPYING) return;
  uint64_t *word = is_far(s, q) ? &s.args->far_ends[q->ring].tally : &s.args->head->tallies[q->ring][q->way].word;
  uint64_t before = weft_fetch_add(word, 1);
  if ((uint32_t)before + 1 == q->team) weft_add_relaxed(word, ((uint64_t)q->pieces << 32) - q->team);
  at->number += (uint32_t)(before >> 32);
  aim(s, at);
}

WEFT_INLINE weft_wait_kind wait_kind(const seat *at) { return at->way == SENDING ? WEFT_WAIT_RECEIVE : WEFT_WAIT_SEND; }

/* Whether a seat's next piece can move. A channel's count is raised to where it wraps as the pieces' numbers do. */
WEFT_INLINE bool look(const seat *at, uint64_t *seen) {
  if (at->way >= COPYING) return at->way == COPYING;
  *seen = weft_load_acquire(at->word) << (at->far ? 32 : 0);
  return weft_reached(WEFT_WAIT_SIGNAL, *seen, at->wanted);
}

/* Returns once one of the seats can go on, or false if the comm fails. Each lane answers for one peer. */
WEFT_OUTLINE bool await_any_slowly(weft_watch *watch, const seat *seats, uint32_t count) {
  weft_group warp = weft_warp();
  const seat *mine = NULL;
  WEFT_ROLLED
  for (uint32_t i = warp.index; i < count; i += warp.size)
    if (seats[i].way != RESTING) mine = &seats[i];
  weft_vigil vigil = weft_vigil_begin();
  WEFT_ROLLED
  for (;;) {
    bool stuck = true;
    uint64_t seen = 0;
    WEFT_ROLLED
    for (uint32_t i = warp.index; i < count; i += warp.size) stuck &= !look(&seats[i], &seen);
    if (!weft_all(warp, stuck)) break;
    if (!weft_all(warp, !mine || weft_vigil_keep(&vigil, watch, wait_kind(mine), mine->peer, mine->wanted, seen)))
      return false;
  }
  if (mine) weft_vigil_end(&vigil, watch, wait_kind(mine), mine->peer);
  return true;
}

/* After a message of the wrong length the two ranks cut differently. Only where both begin a message are the lengths
 * worth reporting; any other seat waits for a lap that never comes, until the one that is there has failed the comm. */
WEFT_INLINE bool refuse(weft_watch *watch, seat *at, uint64_t expected, uint64_t header) {
  const uint64_t first = (uint64_t)1 << FIRST_PIECE_SHIFT;
  at->wanted += (uint64_t)1 << 62;
  if (!(expected & header & first) && !at->far) return true;
  weft_fail(watch, WEFT_FAULT_MISMATCH, at->peer, expected % first, CALLED_RECEIVE, header % first, CALLED_SEND);
  return false;
}

/* Makes a seat's piece the `next`, after a look that has `seen` it ready. Returns false if the comm fails. */
WEFT_INLINE bool take(shift s, seat *at, uint64_t seen, piece *next) {
  const queue *q = &s.plan[at->queue].queue;
  const parcel *p = &s.plan[at->parcel].parcel;
  ring_shape shape = shape_of(s, q);
  uint32_t number = at->number;
  size_t start = (size_t)at->index * p->piece_bytes;
  uint64_t header = stamp(shape, number, 1) | (uint64_t)!at->index << FIRST_PIECE_SHIFT | p->bytes;
  slot_head *slot = q->way == SENDING && !is_far(s, q) ? slot_there(s, q, number) : slot_here(s, q, number);
  char *staged = (char *)(slot + 1) + (p->packets ? shape.raw_bytes : 0), *own = (char *)((size_t)p->buffer + start);

  if (q->way == RECEIVING && is_far(s, q)) seen = weft_load_relaxed(&slot->header);
  if (q->way == RECEIVING && WEFT_RARELY(seen != header)) return refuse(s.args->watch, at, header, seen);
  /* Packets tell of their own arrival, so their header need not follow them. */
  if (q->way == SENDING && (p->packets || is_far(s, q))) weft_store_relaxed(&slot->header, header);

  next->to = q->way == SENDING ? staged : own;
  next->from = q->way == SENDING ? own : q->way == RECEIVING ? staged : p->source + start;
  next->header = header;
  next->bytes = (uint32_t)weft_slice_bytes(p->piece_bytes, p->bytes - start, 0);
  next->number = number;
  next->queue = at->queue;
  next->peer = q->peer;
  next->way = q->way;
  next->packets = p->packets;
  move_on(s, at, q->team);
  aim(s, at);
  return true;
}

/* Sets `next` to a piece that can move, or else to RESTING; if `patient`, that means that none is left. Seats take
 * turns, downwards from the `last` one chosen. Returns false, in some lane, if the comm fails. */
WEFT_INLINE bool choose(shift s, uint32_t *last, bool patient, piece *next) {
  enum { NONE_LEFT, NONE_READY, READY };
  weft_group warp = weft_warp();
  if (warp.index == 0) next->way = RESTING;
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    uint32_t claim = NONE_LEFT;
    uint64_t seen = 0;
    WEFT_ROLLED
    for (uint32_t i = warp.index; i < s.count; i += warp.size) {
      uint64_t word = 0;
      uint32_t its = look(&s.seats[i], &word) ? READY + i + (i < *last ? s.count : 0) : s.seats[i].way != RESTING;
      if (its > claim) claim = its, seen = word;
    }
    uint32_t best = weft_max(warp, claim);
    if (best >= READY) {
      *last = best - READY - (best - READY >= s.count ? s.count : 0);
      weft_sync(warp);
      bool ok = weft_all(warp, claim != best || take(s, &s.seats[*last], seen, next));
      if (!ok || next->way != RESTING) return ok;
    } else if (best == NONE_LEFT || !patient) {
      return true;
    } else if (spins < WEFT_SPINS) {
      weft_pause();
    } else if (!await_any_slowly(s.args->watch, s.seats, s.count)) {
      return false;
    }
  }
}

/* Takes the one piece of a seat within the domain, for one thread. Returns false if the comm fails. */
WEFT_INLINE bool await_piece(shift s, seat at, piece *only) {
  only->way = RESTING;
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    uint64_t seen = 0;
    if (look(&at, &seen)) {
      if (!take(s, &at, seen, only)) return false;
      if (only->way != RESTING) return true;
    } else if (spins < WEFT_SPINS) {
      weft_pause();
    } else if (!weft_wait_slowly(s.args->watch, at.word, at.wanted, wait_kind(&at), at.peer)) {
      return false;
    }
  }
}
