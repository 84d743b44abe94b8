/* Every rank announces its number of tokens and their routes to all. Nothing in that grows with the experts. */
#pragma once

#include "algorithms/moe/kernels/routes.h"

/* An announcement's first line has its number of tokens. */
WEFT_INLINE moe_routes *announced_routes(char *slot) { return (moe_routes *)(slot + MOE_LINE); }
WEFT_INLINE size_t announced_bytes(uint32_t tokens) { return MOE_LINE + tokens * sizeof(moe_routes); }

/* The last block, since the first ones count. */
WEFT_INLINE bool is_announcer(void) { return weft_block_index() == weft_grid_blocks() - 1; }

WEFT_INLINE bool announce(const moe_task *a) {
  const moe_constants *constants = &a->constants;
  const moe_batch *batch = &a->batch;
  moe_sequence sequence = next_sequence(constants, ANNOUNCEMENTS, 0, true, batch->call_tag, 0);
  moe_links relays = relay_links(constants);
  if (!await_room(constants, sequence, relays)) return false;
  size_t slot = slot_of(constants, sequence, 0);
  bool good = true;
  FOR_EACH_OF_BLOCK(token, batch->own_tokens) {
    moe_routes routes;
    good &= read_routes(a, a->dispatch.routes, token, &routes);
    announced_routes(constants->window + slot)[token] = batch->routes[token] = routes;
    if (relays.count) announced_routes(constants->network + slot)[token] = routes;
  }
  if (weft_thread_index() == 0) {
    moe_handle_head head = {constants->id, sequence.number, batch->call_tag, batch->max_tokens, 0};
    *batch->head = head;
    *(uint32_t *)(constants->window + slot) = batch->own_tokens;
    if (relays.count) *(uint32_t *)(constants->network + slot) = batch->own_tokens;
  }
  if (!weft_block_all(good)) return false;
  notify_domain(constants, sequence, 0, 1);
  if (!relays.count) return true;
  FOR_EACH_OF_BLOCK(link, relays.count)
    weft_put(weft_thread(), channel_of(constants, sequence, link),
             slot_of(constants, sequence, constants->links[link].relayed), slot, announced_bytes(batch->own_tokens));
  notify_links(constants, sequence, relays);
  return true;
}

WEFT_INLINE bool check_tokens(const moe_task *a, int source, uint32_t tokens) {
  return tokens <= a->batch.max_tokens ||
         fail(&a->constants, MOE_TOO_MANY_TOKENS, source, tokens, a->batch.max_tokens, 0);
}

/* The domain has made room already, for this rank's own announcement. */
WEFT_INLINE bool relay_announcements(const moe_task *a, moe_sequence sequence) {
  const moe_constants *constants = &a->constants;
  if (!await_links(constants, sequence, relayed_links(constants))) return false;
  for (int relayed = 1; relayed < constants->relayed_ranks; relayed++) {
    char *from = constants->network + slot_of(constants, sequence, relayed),
         *to = constants->window + slot_of(constants, sequence, relayed);
    uint32_t tokens = *(uint32_t *)from;
    if (!check_tokens(a, rank_of_relayed(constants, relayed), tokens)) return false;
    if (weft_thread_index() == 0) *(uint32_t *)to = tokens;
    FOR_EACH_OF_BLOCK(token, tokens)
      announced_routes(to)[token] = a->batch.routes[(size_t)relayed * a->batch.max_tokens + token] =
          announced_routes(from)[token];
  }
  notify_domain(constants, sequence, 1, constants->relayed_ranks - 1);
  release_links(constants, sequence, relayed_links(constants));
  return true;
}
