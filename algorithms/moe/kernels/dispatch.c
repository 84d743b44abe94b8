/* Routing and dispatch. A token crosses the network once for each domain that needs it, to its rank's relay there. */
#include "algorithms/moe/kernels/dispatch_cells.h"

/* The steps of a block use shared memory one after another. */
typedef union dispatch_room {
  moe_tally tally;
  uint32_t starts[MOE_MOST_COUNTS];
  struct {
    moe_guest guests[MOE_ROUND_ROWS];
    char *lent_rows[MOE_ROUND_TOKENS * WEFT_MOE_MAX_ROUTES];
  };
  uint64_t needed[WEFT_MOE_MAX_RANKS]; /* by domain, a bit for each token of the round */
} dispatch_room;

WEFT_INLINE void find_needed(const moe_task *a, moe_round round, int ward, uint32_t count, uint64_t *needed) {
  weft_block_sync();
  FOR_EACH_OF_BLOCK(domain, a->site.domains) needed[domain] = 0;
  weft_block_sync();
  FOR_EACH_OF_BLOCK(index, count) {
    uint64_t bit = (uint64_t)1 << index;
    for (uint32_t k = 0; k < a->batch.route_count; k++) {
      int domain = domain_of(a, expert_of(a, ward, token_of(a, round, index), k));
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
  const moe_site *site = &a->site;
  size_t from = slot_of(site, round.turn, 0), cell = a->cell_bytes;
  uint64_t leaving = 0;
  find_needed(a, round, 0, count, needed);
  for (int domain = 0; domain < site->domains; domain++) leaving |= domain == site->domain ? 0 : needed[domain];
  copy_cells(a, site->network + from, site->window + from, count, leaving);
  weft_block_sync();
  FOR_EACH_OF_BLOCK(link, site->domains - 1) {
    uint64_t which = needed[link + ((int)link >= site->domain)];
    size_t to = slot_of(site, round.turn, site->links[link].ward);
    for (uint32_t first = 0, end = 0; first < count; first = ++end) {
      while (end < count && which >> end & 1) end++;
      if (end > first)
        weft_put(weft_thread(), channel_of(site, round.turn, link), to + first * cell, from + first * cell,
                 (end - first) * cell);
    }
  }
  tell_links(site, round.turn, relay_links(site));
}

/* The domain has made room already, for this rank's own send. */
WEFT_OUTLINE bool relay_cells(const moe_task *a, const moe_roll *roll, moe_round round, uint64_t *needed) {
  const moe_site *site = &a->site;
  if (!await_links(site, round.turn, ward_links(site))) return false;
  for (int ward = 1; ward < site->wards; ward++) {
    uint32_t count = tokens_in(a, round, roll->tokens[rank_of_ward(site, ward)]);
    size_t slot = slot_of(site, round.turn, ward);
    find_needed(a, round, ward, count, needed);
    copy_cells(a, site->window + slot, site->network + slot, count, needed[site->domain]);
  }
  tell_domain(site, round.turn, 1, site->wards - 1);
  release_links(site, round.turn, ward_links(site));
  return true;
}

/* Only a direct dispatch needs the `roll`. */
WEFT_INLINE bool send_round(const moe_task *a, const moe_roll *roll, uint32_t number, dispatch_room *room) {
  const moe_site *site = &a->site;
  FOR_EACH_LANE(lane, site) {
    moe_round round = begin_round(a, DISPATCHES, lane, number, true);
    uint32_t count = tokens_in(a, round, a->batch.own_tokens);
    if (!await_room(site, round.turn, relay_links(site))) return false;
    fill_cells(a, round, count, site->window + slot_of(site, round.turn, 0));
    if (roll && is_direct(a)) lend_rows(a, roll, round, room->guests, list_guests(a, roll, round, room->guests));
    tell_domain(site, round.turn, 0, 1);
    if (site->domains > 1) send_to_relays(a, round, count, room->needed);
  }
  return true;
}

WEFT_INLINE bool receive_round(const moe_task *a, const moe_roll *roll, uint32_t number, dispatch_room *room) {
  const moe_site *site = &a->site;
  FOR_EACH_LANE(lane, site) {
    moe_round round = begin_round(a, DISPATCHES, lane, number, false);
    if (site->wards > 1 && !relay_cells(a, roll, round, room->needed)) return false;
    uint32_t count = list_guests(a, roll, round, room->guests);
    bool ready = true;
    FOR_EACH_OF_BLOCK(source, site->ranks)
      ready = ready && await_ready(site, round.turn, (int)source, site->sources[source].host, WEFT_WAIT_PACKET);
    if (!weft_block_all(ready) || (is_direct(a) && !write_lent_rows(a, round, room->lent_rows))) return false;
    deliver_cells(a, roll, round, room->guests, count);
    release_domain(site, round.turn);
  }
  return true;
}

/* Each round is sent before the last is received, and unless rows are lent the first before any are known. */
WEFT_INLINE bool dispatch(const moe_task *a) {
  WEFT_SHARED moe_roll roll;
  WEFT_SHARED dispatch_room room;
  if (!enter(a) || (!a->routed_here && !check_handle(a))) return false;
  if (a->steps & MOE_ANNOUNCE && is_announcer() && !announce(a)) return false;
  if (a->steps & MOE_SEND && !is_direct(a) && !send_round(a, NULL, 0, &room)) return false;
  if (!(a->steps & (MOE_PLACE | MOE_RECEIVE))) return true;
  if (a->steps & MOE_PLACE && !tally_parts(a, &room.tally)) return false;
  read_roll(a, &roll);
  if (a->steps & MOE_PLACE) settle_places(a, &roll, room.starts);
  if (!(a->steps & MOE_RECEIVE)) {
    weft_publish(weft_block()); /* `leave` counts on a fence after the outputs */
    return true;
  }
  if (!check_rows(a, &roll)) return false;
  mark_unused_rows(a, &roll);
  for (uint32_t number = !is_direct(a), rounds = count_rounds(a, &roll); number <= rounds; number++) {
    if (number < rounds && !send_round(a, &roll, number, &room)) return false;
    if (number && !receive_round(a, &roll, number - 1, &room)) return false;
  }
  return await_borrowers(a, DISPATCHES);
}

WEFT_BOUNDED_KERNEL(weft_moe_dispatch_kernel, MOE_MOST_THREADS, moe_task, task) { leave(&task, dispatch(&task)); }
