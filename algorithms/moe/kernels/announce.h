/* Every rank announces its number of tokens and their routes to all. Nothing in that grows with the experts. */
#pragma once

#include "algorithms/moe/kernels/routes.h"

/* An announcement's first line has its number of tokens. */
WEFT_INLINE moe_routes *announced_routes(char *slot) { return (moe_routes *)(slot + MOE_LINE); }
WEFT_INLINE size_t announced_bytes(uint32_t tokens) { return MOE_LINE + tokens * sizeof(moe_routes); }

/* The last block, since the first ones tally. */
WEFT_INLINE bool is_announcer(void) { return weft_block_index() == weft_grid_blocks() - 1; }

WEFT_INLINE bool announce(const moe_task *a) {
  const moe_site *site = &a->site;
  const moe_batch *batch = &a->batch;
  moe_turn turn = take_turn(site, ANNOUNCEMENTS, 0, true, batch->note);
  moe_links relays = relay_links(site);
  if (!await_room(site, turn, relays)) return false;
  size_t slot = slot_of(site, turn, 0);
  bool good = true;
  FOR_EACH_OF_BLOCK(token, batch->own_tokens) {
    moe_routes routes;
    good &= read_routes(a, a->dispatch.routes, token, &routes);
    announced_routes(site->window + slot)[token] = batch->routes[token] = routes;
    if (relays.count) announced_routes(site->network + slot)[token] = routes;
  }
  if (weft_thread_index() == 0) {
    moe_handle_head head = {batch->note, batch->max_tokens, batch->layout, (uint32_t)turn.number};
    *batch->head = head;
    *(uint32_t *)(site->window + slot) = batch->own_tokens;
    if (relays.count) *(uint32_t *)(site->network + slot) = batch->own_tokens;
  }
  if (!weft_block_all(good)) return false;
  tell_domain(site, turn, 0, 1);
  if (!relays.count) return true;
  FOR_EACH_OF_BLOCK(link, relays.count)
    weft_put(weft_thread(), channel_of(site, turn, link), slot_of(site, turn, site->links[link].ward), slot,
             announced_bytes(batch->own_tokens));
  tell_links(site, turn, relays);
  return true;
}

WEFT_INLINE bool check_tokens(const moe_task *a, int source, uint32_t tokens) {
  return tokens <= a->batch.max_tokens || fail(&a->site, MOE_TOO_MANY_TOKENS, source, tokens, a->batch.max_tokens, 0);
}

/* The domain has made room already, for this rank's own announcement. */
WEFT_INLINE bool relay_announcements(const moe_task *a, moe_turn turn) {
  const moe_site *site = &a->site;
  if (!await_links(site, turn, ward_links(site))) return false;
  for (int ward = 1; ward < site->wards; ward++) {
    char *from = site->network + slot_of(site, turn, ward), *to = site->window + slot_of(site, turn, ward);
    uint32_t tokens = *(uint32_t *)from;
    if (!check_tokens(a, rank_of_ward(site, ward), tokens)) return false;
    if (weft_thread_index() == 0) *(uint32_t *)to = tokens;
    FOR_EACH_OF_BLOCK(token, tokens)
      announced_routes(to)[token] = a->batch.routes[(size_t)ward * a->batch.max_tokens + token] =
          announced_routes(from)[token];
  }
  tell_domain(site, turn, 1, site->wards - 1);
  release_links(site, turn, ward_links(site));
  return true;
}
