/* How the ranks of a rail exchange slots over the network.
 *
 * For each piece and hop, every rank of a rail sends every other a slot, if only its header. That is how calls are
 * compared across domains, and it is the credit too: whoever sends slot n has emptied slot n - 3, and slot n is sent
 * after slot n - 2 has come. So five slots go round, and no flush is needed. */
#pragma once

#include <weft/device/channel.h>

#include "algorithms/collectives/kernels/bulk.h"
#include "algorithms/collectives/kernels/rails.h"

/* The kinds of slot: where each hop's arrive, and where those of the first wait that differ by destination. */
enum { FIRST_HOP, SECOND_HOP, OUTGOING };

/* A block's part in a call. */
typedef struct rail_state {
  weft_turn turn;
  const rails_task *args;
  int rail;                                   /* this rank's, if it is less than their number */
  char *const *scratch;                       /* of the domain's rank on each rail, listed in shared memory */
  uint32_t first_hop_start, second_hop_start; /* the slots that the call's first piece takes in the two rings */
} rail_state;

/* A block's rings go on from call to call. */
WEFT_INLINE uint32_t *ring_starts(const rails_task *a) { return a->map.next_slots + (size_t)weft_block_index() * HOPS; }

WEFT_INLINE rail_state enter_rails(const rails_task *a) {
  WEFT_SHARED char *scratch[WEFT_MAX_DOMAIN];
  weft_turn t = weft_turn_enter(&a->task);
  int block = (int)weft_block_index();
  WEFT_ROLLED
  for (int rail = (int)weft_thread_index(); rail < a->map.rails; rail += (int)weft_block_threads())
    scratch[rail] = t.scratch[rank_on_rail(rail, block, a->map.rails, t.ranks)];
  rail_state r = {t,
                  a,
                  rail_of_rank(a->task.rank, block, a->map.rails, t.ranks),
                  scratch,
                  ring_starts(a)[FIRST_HOP],
                  ring_starts(a)[SECOND_HOP]};
  weft_block_sync();
  return r;
}

WEFT_INLINE void leave_rails(rail_state r, bool ok) {
  uint32_t hop = weft_thread_index(), *start = ring_starts(r.args) + hop;
  if (hop <= r.args->two_hops) *start = (*start + r.args->task.pieces) % RING_SLOTS;
  weft_turn_leave_agreed(r.turn, ok);
}

WEFT_INLINE bool is_on_rail(rail_state r) { return r.rail < r.args->map.rails; }

/* Whether the block has a piece with that index. */
WEFT_INLINE bool has_piece(const rails_task *a, int index, piece *p) {
  return piece_at(&a->task, index, a->task.pieces, a->map.rails * (a->two_hops ? a->map.domains : 1),
                  (uint32_t)a->task.slice, CELL_GRAIN, p);
}

WEFT_INLINE int ranks_in(const rails_task *a, int domain) { return a->map.starts[domain + 1] - a->map.starts[domain]; }

WEFT_INLINE int sources_in(const rails_task *a, int domain) {
  return weft_from_root(a->task.collective) ? domain == a->root_domain : ranks_in(a, domain);
}

WEFT_INLINE bool has_sinks(const rails_task *a, int domain) {
  return !weft_to_root(a->task.collective) || domain == a->root_domain;
}

/* The rows of an input that `domain` is sent in the first hop. */
WEFT_INLINE int rows_for(const rails_task *a, int domain) {
  return weft_in_has_parts(a->task.collective) ? ranks_in(a, domain) : a->two_hops || has_sinks(a, domain);
}

WEFT_INLINE int first_row_for(const rails_task *a, int domain) {
  return weft_in_has_parts(a->task.collective) ? a->map.starts[domain] : a->two_hops ? domain : 0;
}

/* The offset of a piece's slot in the network window. */
WEFT_INLINE size_t slot_at(rail_state r, piece p, int kind, int domain) {
  const rail_map *map = &r.args->map;
  uint32_t slot = ((kind == SECOND_HOP ? r.second_hop_start : r.first_hop_start) + p.index) % RING_SLOTS;
  return ((size_t)((weft_block_index() * RING_SLOTS + slot) * SLOT_KINDS + kind) * map->domains + domain) *
         map->slot_bytes;
}

WEFT_INLINE char *payload(rail_state r, piece p, int kind, int domain) {
  return r.args->map.slots + slot_at(r, p, kind, domain) + SLOT_HEADER;
}

/* What all domains are sent alike is made only once, in the slot in which this domain's own would arrive. */
WEFT_INLINE bool has_own_payload(const rails_task *a, int hop, int domain) {
  return hop == FIRST_HOP && a->in_rows > 1 && domain != a->map.domain;
}

WEFT_INLINE size_t payload_bytes(const rails_task *a, piece p, int hop, int domain) {
  if (hop == SECOND_HOP) return has_sinks(a, domain) * p.slice;
  return p.slice * rows_for(a, domain) *
         (weft_reduces(a->task.collective) ? a->widening : sources_in(a, a->map.domain));
}

WEFT_INLINE const weft_channel *channel_to(const rails_task *a, int hop, int domain) {
  return &a->map.channels[(weft_block_index() * HOPS + hop) * a->map.domains + domain];
}

/* Each lane of the control warp deals with some of the domains, which the statement that follows sees as `domain`. */
#define FOR_OTHER_DOMAINS(a)                                                                            \
  for (int domain = (int)weft_warp().index; domain < (a)->map.domains; domain += (int)weft_warp_size()) \
    if (domain != (a)->map.domain)

WEFT_INLINE void send_slots(rail_state r, piece p, int hop) {
  const rails_task *a = r.args;
  size_t own = slot_at(r, p, hop, a->map.domain);
  weft_pair header = {a->task.call.count, a->task.call.form};
  if (weft_warp().index == 0) *(weft_pair *)(a->map.slots + own) = header;
  weft_sync(weft_warp());
  FOR_OTHER_DOMAINS(a) {
    size_t from = has_own_payload(a, hop, domain) ? slot_at(r, p, OUTGOING, domain) : own;
    if (from != own) *(weft_pair *)(a->map.slots + from) = header;
    weft_put_signal(weft_thread(), channel_to(a, hop, domain), own, from,
                    SLOT_HEADER + payload_bytes(a, p, hop, domain));
  }
}

WEFT_INLINE bool receive_slots(rail_state r, piece p, int hop) {
  const rails_task *a = r.args;
  FOR_OTHER_DOMAINS(a) {
    const weft_channel *channel = channel_to(a, hop, domain);
    if (!weft_wait(weft_thread(), channel)) return false;
    weft_pair header = *(const weft_pair *)(a->map.slots + slot_at(r, p, hop, domain));
    if (!weft_same_call(&a->task, &channel->peer, header.low, header.high)) return false;
  }
  return true;
}
