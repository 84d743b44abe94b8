/* Which piece a block copies next. It has a cursor in each queue that it serves, and these calls are for the warp that
 * moves them.
 *
 * Peers may group their messages as they like, so no order of queues is safe to wait in. A block polls all its cursors
 * instead, and takes a piece only once nothing can hold it up. */
#pragma once

#include "algorithms/collectives/kernels/messages_rings.h"

typedef struct cursor {
  const uint64_t *word; /* the piece can move once this has reached `wanted` */
  uint64_t wanted;
  uint32_t number; /* of the piece in its ring */
  uint32_t index;  /* and in its message */
  uint16_t message, queue, peer;
  uint8_t direction; /* IDLE at the queue's end */
  uint8_t network;
} cursor;

WEFT_INLINE void advance(block_state s, cursor *c, uint32_t pieces) {
  uint32_t index = c->index + pieces, message = c->message, end = queue_at(s, c->queue)->end;
  WEFT_ROLLED
  while (message < end && index >= s.work[message].message.pieces) index -= s.work[message++].message.pieces;
  c->number += pieces;
  c->index = index;
  c->message = (uint16_t)message;
  if (message == end) c->direction = IDLE;
}

/* A piece to send waits for its slot's credit, and one to receive for its arrival. */
WEFT_INLINE void set_wait_target(block_state s, cursor *c) {
  const queue *q = queue_at(s, c->queue);
  if (on_network(s, q)) {
    uint32_t first_credits = q->direction == SENDING ? 1U << s.args->network.slot_bits : 0;
    c->word = s.args->network_ends[q->ring].channel.arrived;
    c->wanted = (uint64_t)(c->number + 1 - first_credits) << 32;
  } else {
    slot_head *slot = own_slot(s, q, c->number);
    c->word = q->direction == SENDING ? &slot->credit : &slot->header;
    c->wanted = stamp(s.args->local, c->number, q->direction == RECEIVING);
  }
}

/* Cursor `which` of the grid, at its first piece. Until start_cursor, that is numbered from its queue's first. */
WEFT_INLINE cursor find_cursor(block_state s, uint32_t which) {
  uint32_t found = which < s.args->queues ? which : s.args->queues - 1U;
  WEFT_ROLLED
  while (queue_at(s, found)->first_cursor > which) found--;
  const queue *q = queue_at(s, found);
  cursor c = {NULL, 0, 0, 0, q->first, (uint16_t)found, q->peer, q->direction, on_network(s, q)};
  advance(s, &c, which - q->first_cursor);
  return c;
}

/* Numbers the cursor's piece after those of earlier groups. The last of the queue's blocks to read that count adds this
 * group's pieces to it, so a block that starts late reads the same. */
WEFT_INLINE void start_cursor(block_state s, cursor *c) {
  const queue *q = queue_at(s, c->queue);
  if (q->direction == COPYING) return;
  uint64_t *counter =
      on_network(s, q) ? &s.args->network_ends[q->ring].counter : &s.args->head->counters[q->ring][q->direction].word;
  uint64_t before = weft_fetch_add(counter, 1);
  bool is_last = (uint32_t)before + 1 == q->blocks;
  if (is_last) weft_add_relaxed(counter, ((uint64_t)q->pieces << 32) - q->blocks);
  c->number += (uint32_t)(before >> 32);
  set_wait_target(s, c);
}

WEFT_INLINE weft_wait_kind wait_kind(const cursor *c) {
  return c->direction == SENDING ? WEFT_WAIT_RECEIVE : WEFT_WAIT_SEND;
}

/* Polls once. A channel's count is shifted up, so that it wraps as the pieces' numbers do. */
WEFT_INLINE bool is_ready(const cursor *c, uint64_t *seen) {
  if (c->direction >= COPYING) return c->direction == COPYING;
  *seen = weft_load_acquire(c->word) << (c->network ? 32 : 0);
  return weft_reached(WEFT_WAIT_SIGNAL, *seen, c->wanted);
}

/* Returns once any cursor is ready, or false if the comm fails. Each lane reports one peer as awaited. */
WEFT_OUTLINE bool await_any_slowly(weft_watch *watch, const cursor *cursors, uint32_t count) {
  weft_group warp = weft_warp();
  const cursor *mine = NULL;
  WEFT_ROLLED
  for (uint32_t i = warp.index; i < count; i += warp.size)
    if (cursors[i].direction != IDLE) mine = &cursors[i];
  weft_vigil vigil = weft_vigil_begin();
  WEFT_ROLLED
  for (;;) {
    bool blocked = true;
    uint64_t seen = 0;
    WEFT_ROLLED
    for (uint32_t i = warp.index; i < count; i += warp.size) blocked &= !is_ready(&cursors[i], &seen);
    if (!weft_all(warp, blocked)) break;
    bool healthy = !mine || weft_vigil_keep(&vigil, watch, wait_kind(mine), mine->peer, mine->wanted, seen);
    if (!weft_all(warp, healthy)) return false;
  }
  if (mine) weft_vigil_end(&vigil, watch, wait_kind(mine), mine->peer);
  return true;
}

/* Whether two headers differ only in that one has no type tag. */
WEFT_INLINE bool headers_match(uint64_t a, uint64_t b) {
  return !((a ^ b) & ~((uint64_t)UINT8_MAX << TAG_SHIFT)) && tags_match(tag_in(a), tag_in(b));
}

/* After a message of the wrong length the two ranks cut differently. Only where both begin a message are the lengths
 * worth reporting; any other cursor waits for a lap that never comes, until the one that is there has failed the
 * comm. */
WEFT_INLINE bool handle_wrong_header(weft_watch *watch, cursor *c, uint64_t expected, uint64_t header) {
  const uint64_t first = (uint64_t)1 << FIRST_PIECE_SHIFT;
  c->wanted += (uint64_t)1 << 62;
  if (!(expected & header & first) && !c->network) return true;
  weft_fail(watch, WEFT_FAULT_MISMATCH, c->peer, expected % first, CALLED_RECEIVE, header % first, CALLED_SEND);
  return false;
}

/* Makes the piece of a cursor that was `seen` ready the `next`, and moves on. Returns false if the comm fails. */
WEFT_INLINE bool take_piece(block_state s, cursor *c, uint64_t seen, piece *next) {
  const queue *q = queue_at(s, c->queue);
  const message_entry *message = &s.work[c->message].message;
  ring_shape shape = shape_of(s, q);
  uint32_t number = c->number;
  size_t start = (size_t)c->index * message->piece_bytes;
  uint64_t header = stamp(shape, number, 1) | (uint64_t)!c->index << FIRST_PIECE_SHIFT | message->envelope;
  slot_head *slot = q->direction == SENDING && !on_network(s, q) ? peers_slot(s, q, number) : own_slot(s, q, number);
  char *in_slot = (char *)(slot + 1) + (message->packets ? shape.raw_bytes : 0);
  char *in_buffer = (char *)((size_t)message->buffer + start);

  if (q->direction == RECEIVING) {
    if (on_network(s, q)) seen = weft_load_relaxed(&slot->header); /* what was polled is the channel's count */
    if (WEFT_RARELY(seen != header) && !headers_match(seen, header))
      return handle_wrong_header(s.args->watch, c, header, seen);
  }
  /* Packets tell of their own arrival, and a network sends the slot whole, so there the header need not come last. */
  if (q->direction == SENDING && (message->packets || on_network(s, q))) weft_store_relaxed(&slot->header, header);

  next->to = q->direction == SENDING ? in_slot : in_buffer;
  next->from = q->direction == SENDING ? in_buffer : q->direction == RECEIVING ? in_slot : message->source + start;
  next->header = header;
  next->bytes = (uint32_t)weft_slice_bytes(message->piece_bytes, length_in(message->envelope) - start, 0);
  next->number = number;
  next->queue = c->queue;
  next->peer = q->peer;
  next->direction = q->direction;
  next->packets = message->packets;
  advance(s, c, q->blocks);
  set_wait_target(s, c);
  return true;
}

/* The cursor with the highest priority goes next. Ready ones take turns, downwards from the `last` that was chosen. */
enum { FINISHED, BLOCKED, READY };

WEFT_INLINE uint32_t priority_of(block_state s, uint32_t i, uint32_t last, uint64_t *seen) {
  if (is_ready(&s.cursors[i], seen)) return READY + i + (i < last ? s.cursor_count : 0);
  return s.cursors[i].direction == IDLE ? FINISHED : BLOCKED;
}

WEFT_INLINE uint32_t cursor_with(block_state s, uint32_t priority) {
  return priority - READY - (priority - READY >= s.cursor_count ? s.cursor_count : 0);
}

/* Polls this lane's cursors once, and returns the highest of their priorities. */
WEFT_INLINE uint32_t poll_cursors(block_state s, uint32_t last, uint64_t *seen) {
  uint32_t highest = FINISHED;
  WEFT_ROLLED
  for (uint32_t i = weft_warp().index; i < s.cursor_count; i += weft_warp_size()) {
    uint64_t word = 0;
    uint32_t priority = priority_of(s, i, last, &word);
    if (priority > highest) highest = priority, *seen = word;
  }
  return highest;
}

/* Sets `next` to a piece that can move, or else to IDLE; if it `may_wait`, that means that none is left.
 * Returns false, in some lane, if the comm fails. */
WEFT_INLINE bool choose_piece(block_state s, uint32_t *last, bool may_wait, piece *next) {
  weft_group warp = weft_warp();
  if (warp.index == 0) next->direction = IDLE;
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    uint64_t seen = 0;
    uint32_t mine = poll_cursors(s, *last, &seen), best = weft_max(warp, mine);
    if (best >= READY) {
      *last = cursor_with(s, best);
      weft_sync(warp);
      bool ok = weft_all(warp, mine != best || take_piece(s, &s.cursors[*last], seen, next));
      if (!ok || next->direction != IDLE) return ok;
    } else if (best == FINISHED || !may_wait) {
      return true;
    } else if (spins < WEFT_SPINS) {
      weft_pause();
    } else if (!await_any_slowly(s.args->watch, s.cursors, s.cursor_count)) {
      return false;
    }
  }
}

/* One thread waits for the only piece of a cursor within the domain. Returns false if the comm fails. */
WEFT_INLINE bool await_piece(block_state s, cursor c, piece *only) {
  only->direction = IDLE;
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    uint64_t seen = 0;
    if (is_ready(&c, &seen)) {
      if (!take_piece(s, &c, seen, only)) return false;
      if (only->direction != IDLE) return true;
    } else if (spins < WEFT_SPINS) {
      weft_pause();
    } else if (!weft_wait_slowly(s.args->watch, c.word, c.wanted, wait_kind(&c), c.peer)) {
      return false;
    }
  }
}
