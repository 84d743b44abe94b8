/* Routing and dispatch. A token crosses the network once for each domain that needs it, to its rank's relay there. */
#include "algorithms/moe/kernels/dispatch_cells.h"

/* The steps of a block use shared memory one after another. */
typedef union dispatch_room {
  moe_histogram histogram;
  uint32_t starts[MOE_MOST_COUNTS];
  struct {
    moe_received_token received_tokens[MOE_ROUND_ROWS];
    char *exposed_rows[MOE_ROUND_TOKENS * WEFT_MOE_MAX_ROUTES];
  };
  uint64_t needed[WEFT_MOE_MAX_RANKS]; /* by domain, a bit for each token of the round */
} dispatch_room;

WEFT_INLINE void find_needed(const moe_task *a, moe_round round, int relayed, uint32_t count, uint64_t *needed) {
  weft_block_sync();
  FOR_EACH_OF_BLOCK(domain, a->constants.domains) needed[domain] = 0;
  weft_block_sync();
  FOR_EACH_OF_BLOCK(index, count) {
    uint64_t bit = (uint64_t)1 << index;
    for (uint32_t k = 0; k < a->batch.route_count; k++) {
      int domain = domain_of(a, expert_of(a, relayed, token_of(a, round, index), k));
      if (domain >= 0 && !(weft_fetch_add(&needed[domain], 0) & bit)) weft_fetch_add(&needed[domain], bit);
    }
  }
  weft_block_sync();
}

/* Copies the cells that have a bit in `which`. */
WEFT_INLINE void copy_cells(const moe_task *a, char *to, const char *from, uint32_t count, uint64_t which) {
  FOR_EACH_OF_WARPS(i, count * pieces_in(a->cell_bytes)) {
    moe_piece piece = piece_of(i, a->cell_bytes);
    if (which >> piece.row & 1) copy_piece(to + piece.row * a->cell_bytes, from + piece.row * a->cell_bytes, piece);
  }
}

/* Cells that lie together go in one put. */
WEFT_OUTLINE void send_to_relays(const moe_task *a, moe_round round, uint32_t count, uint64_t *needed) {
  const moe_constants *constants = &a->constants;
  size_t from = slot_of(constants, round.sequence, 0), cell = a->cell_bytes;
  uint64_t leaving = 0;
  find_needed(a, round, 0, count, needed);
  for (int domain = 0; domain < constants->domains; domain++)
    leaving |= domain == constants->domain ? 0 : needed[domain];
  copy_cells(a, constants->network + from, constants->window + from, count, leaving);
  weft_block_sync();
  FOR_EACH_OF_BLOCK(link, constants->domains - 1) {
    uint64_t which = needed[link + ((int)link >= constants->domain)];
    size_t to = slot_of(constants, round.sequence, constants->links[link].relayed);
    for (uint32_t first = 0, end = 0; first < count; first = ++end) {
      while (end < count && which >> end & 1) end++;
      if (end > first)
        weft_put(weft_thread(), channel_of(constants, round.sequence, link), to + first * cell, from + first * cell,
                 (end - first) * cell);
    }
  }
  notify_links(constants, round.sequence, relay_links(constants));
}

/* The domain has made room already, for this rank's own send. */
WEFT_OUTLINE bool relay_cells(const moe_task *a, const moe_token_counts *token_counts, moe_round round,
                              uint64_t *needed) {
  const moe_constants *constants = &a->constants;
  if (!await_links(constants, round.sequence, relayed_links(constants))) return false;
  for (int relayed = 1; relayed < constants->relayed_ranks; relayed++) {
    uint32_t count = tokens_in(a, round, token_counts->tokens[rank_of_relayed(constants, relayed)]);
    size_t slot = slot_of(constants, round.sequence, relayed);
    find_needed(a, round, relayed, count, needed);
    copy_cells(a, constants->window + slot, constants->network + slot, count, needed[constants->domain]);
  }
  notify_domain(constants, round.sequence, 1, constants->relayed_ranks - 1);
  release_links(constants, round.sequence, relayed_links(constants));
  return true;
}

/* Only a direct dispatch needs the `token_counts`. */
WEFT_INLINE bool send_round(const moe_task *a, const moe_token_counts *token_counts, uint32_t number,
                            dispatch_room *room) {
  const moe_constants *constants = &a->constants;
  FOR_EACH_BLOCK_LANE(block_lane, constants) {
    moe_round round = begin_round(a, DISPATCHES, block_lane, number, true);
    uint32_t count = tokens_in(a, round, a->batch.own_tokens);
    if (!await_room(constants, round.sequence, relay_links(constants))) return false;
    fill_cells(a, round, count, constants->window + slot_of(constants, round.sequence, 0));
    if (token_counts && is_direct(a))
      expose_rows(a, token_counts, round, room->received_tokens,
                  list_received(a, token_counts, round, room->received_tokens));
    notify_domain(constants, round.sequence, 0, 1);
    if (constants->domains > 1) send_to_relays(a, round, count, room->needed);
  }
  return true;
}

WEFT_INLINE bool receive_round(const moe_task *a, const moe_token_counts *token_counts, uint32_t number,
                               dispatch_room *room) {
  const moe_constants *constants = &a->constants;
  FOR_EACH_BLOCK_LANE(block_lane, constants) {
    moe_round round = begin_round(a, DISPATCHES, block_lane, number, false);
    if (constants->relayed_ranks > 1 && !relay_cells(a, token_counts, round, room->needed)) return false;
    uint32_t count = list_received(a, token_counts, round, room->received_tokens);
    bool ready = true;
    FOR_EACH_OF_BLOCK(source, constants->ranks)
      ready = ready &&
              await_ready(constants, round.sequence, (int)source, constants->sources[source].host, WEFT_WAIT_PACKET);
    if (!weft_block_all(ready) || (is_direct(a) && !write_exposed_rows(a, round, room->exposed_rows))) return false;
    deliver_cells(a, token_counts, round, room->received_tokens, count);
    release_domain(constants, round.sequence);
  }
  return true;
}

/* Each round is sent before the last is received, and unless rows are exposed the first before any are known. */
WEFT_INLINE bool dispatch(const moe_task *a) {
  WEFT_SHARED moe_token_counts token_counts;
  WEFT_SHARED dispatch_room room;
  if (!enter(a) || (!a->routed_here && !check_handle(a))) return false;
  if (a->steps & MOE_ANNOUNCE && is_announcer() && !announce(a)) return false;
  if (a->steps & MOE_SEND && !is_direct(a) && !send_round(a, NULL, 0, &room)) return false;
  if (!(a->steps & (MOE_ASSIGN_ROWS | MOE_RECEIVE))) return true;
  if (a->steps & MOE_ASSIGN_ROWS && !count_parts(a, &room.histogram)) return false;
  read_token_counts(a, &token_counts);
  if (a->steps & MOE_ASSIGN_ROWS) finish_targets(a, &token_counts, room.starts);
  if (!(a->steps & MOE_RECEIVE)) {
    weft_publish(weft_block()); /* `leave` counts on a fence after the outputs */
    return true;
  }
  if (!check_rows(a, token_counts.rows)) return false;
  mark_unused_rows(a, &token_counts);
  for (uint32_t number = !is_direct(a), rounds = count_rounds(a, &token_counts); number <= rounds; number++) {
    if (number < rounds && !send_round(a, &token_counts, number, &room)) return false;
    if (number && !receive_round(a, &token_counts, number - 1, &room)) return false;
  }
  return await_zero_copy_peers(a, DISPATCHES);
}

WEFT_BOUNDED_KERNEL(weft_moe_dispatch_kernel, MOE_MOST_THREADS, moe_task, task) { leave(&task, dispatch(&task)); }
