/* A pair's ring of slots, as kernels use it. A sender waits for a slot's credit, fills the slot, and then writes its
 * header. The receiver waits for that header, empties the slot, and then returns the credit. */
#pragma once

#include <weft/device/channel.h>

#include "algorithms/collectives/kernels/messages.h"

/* What a block copies in one step, into a slot or out of one, and what it needs to tell the peer afterwards. */
typedef struct piece {
  char *to;
  const char *from;
  uint64_t header;
  uint32_t bytes, number;
  uint16_t queue, peer;
  uint8_t direction, packets;
} piece;

/* A group of messages, as one block sees it. */
typedef struct block_state {
  const group_launch *args;
  const work_entry *work;
  struct cursor *cursors; /* in shared memory; lane l alone touches cursors l, l + lanes, and so on */
  uint32_t cursor_count;
  bool has_network; /* a constant: the kernel is made for peers in other domains too */
} block_state;

WEFT_INLINE const queue *queue_at(block_state s, uint32_t index) { return &s.work[index].queue; }
WEFT_INLINE bool on_network(block_state s, const queue *q) { return s.has_network && q->network; }
WEFT_INLINE ring_shape shape_of(block_state s, const queue *q) {
  return on_network(s, q) ? s.args->network : s.args->local;
}

/* The slot that piece `number` goes through. */
WEFT_INLINE size_t slot_offset(ring_shape shape, uint32_t number) {
  return (size_t)(number & ((1U << shape.slot_bits) - 1)) * shape.slot_bytes;
}

WEFT_INLINE slot_head *own_slot(block_state s, const queue *q, uint32_t number) {
  ring_shape shape = shape_of(s, q);
  char *rings = on_network(s, q) ? s.args->network_rings : s.args->local_rings;
  return (slot_head *)(rings + ring_offset(shape, q->ring) + slot_offset(shape, number));
}

/* Only within the domain. */
WEFT_INLINE slot_head *peers_slot(block_state s, const queue *q, uint32_t number) {
  return (slot_head *)(q->remote + slot_offset(s.args->local, number));
}

WEFT_INLINE uint64_t stamp(ring_shape shape, uint32_t number, uint32_t laps_later) {
  return (uint64_t)((number >> shape.slot_bits) + laps_later) << STAMP_SHIFT;
}

WEFT_INLINE bool copy_piece(weft_group group, weft_watch *watch, const piece *p) {
  weft_operands to = weft_buffer(p->to), from = weft_buffer(p->from);
  uint32_t flag = weft_packet_flag(p->number);
  if (!p->packets) return weft_copy(group, to, from, p->bytes, NULL);
  if (p->direction == SENDING) return weft_copy(group, weft_as_packets(to, flag, p->peer), from, p->bytes, watch);
  return weft_copy(group, to, weft_as_packets(from, flag, p->peer), p->bytes, watch);
}

WEFT_OUTLINE void clear_packets(char *from, const char *end) {
  weft_pair zero = {0, 0};
  WEFT_ROLLED
  for (; from < end; from += sizeof zero) weft_store_pair_if(true, (weft_pair *)from, zero);
}

/* One request to the proxy sends a filled slot and signals, or only signals, as the credit for an emptied one. */
WEFT_INLINE void signal_over_network(block_state s, const queue *q, const piece *p) {
  const weft_channel *channel = &s.args->network_ends[q->ring].channel;
  bool sent = p->direction == SENDING;
  size_t to = q->remote + slot_offset(s.args->network, p->number);
  size_t from = (char *)own_slot(s, q, p->number) - channel->local;
  weft_port_request(weft_thread(), channel, sent * WEFT_REQUEST_PUT | WEFT_REQUEST_SIGNAL, to, from,
                    sent ? sizeof(slot_head) + p->bytes : 0, 0);
}

/* Whether signal_peer has made a release fence, which covers all that the block has written so far. */
typedef enum signal_kind { WITHOUT_FENCE, AFTER_FENCE } signal_kind;

/* Writes the header of a slot that has been filled, or the credit for one that has been emptied. */
WEFT_INLINE signal_kind signal_in_domain(block_state s, const queue *q, const piece *p) {
  ring_shape shape = s.args->local;
  slot_head *theirs = peers_slot(s, q, p->number);
  uint32_t slots = 1U << shape.slot_bits;
  bool clears = p->direction == RECEIVING && (p->number + slots) % PIECES_BETWEEN_CLEARS < slots;
  if (WEFT_RARELY(clears)) {
    char *ours = (char *)own_slot(s, q, p->number);
    clear_packets(ours + sizeof(slot_head) + shape.raw_bytes, ours + shape.slot_bytes);
  }
  uint64_t *word = p->direction == SENDING ? &theirs->header : &theirs->credit;
  if (p->packets && !clears) { /* the packets' flags were checked, so their loads have ended */
    weft_store_relaxed(word, p->header);
    return WITHOUT_FENCE;
  }
  weft_notify(s.args->watch, word, p->header, /*adds*/ false, /*release*/ true);
  return AFTER_FENCE;
}

/* One thread tells the peer that the block has copied a piece. Packets that were sent have told it already. */
WEFT_INLINE signal_kind signal_peer(block_state s, const piece *p) {
  const queue *q = queue_at(s, p->queue);
  if (on_network(s, q)) {
    signal_over_network(s, q, p);
    return AFTER_FENCE;
  }
  if (p->direction == COPYING || (p->direction == SENDING && p->packets)) return WITHOUT_FENCE;
  return signal_in_domain(s, q, p);
}
