/* Combine. Ranks write their rows to the tokens' areas, or say there where the rows lie. By rank a relay sums its
 * domain's rows before they cross the network. By expert it cannot, since only a token's own rank has the weights. */
#include "algorithms/moe/kernels/combine_sums.h"

/* The steps of a block use shared memory one after another. */
typedef union combine_room {
  moe_received_token received_tokens[MOE_ROUND_ROWS];
  moe_sum sums[MOE_ROUND_TOKENS];
} combine_room;

WEFT_INLINE bool is_exposed(const moe_task *a, moe_received_token received) {
  return a->zero_copy == MOE_ZERO_COPY_ALL || (a->zero_copy == MOE_ZERO_COPY_SELF && stays_here(a, received));
}

WEFT_INLINE char *cell_at(const moe_task *a, const moe_token_counts *token_counts, moe_round round,
                          moe_received_token received, uint32_t target) {
  return token_counts->areas[received.source] + round.sequence.slot +
         cell_offset(a, received.index, target % (1U << MOE_ROUTE_BITS));
}

WEFT_INLINE void return_rows(const moe_task *a, const moe_token_counts *token_counts, moe_round round,
                             const moe_received_token *received_tokens, uint32_t count) {
  const moe_combine *c = &a->combine;
  uint32_t routes = a->batch.route_count;
  FOR_EACH_OF_WARPS(i, a->zero_copy == MOE_ZERO_COPY_ALL ? 0 : count * pieces_in(a->row_bytes)) {
    moe_piece piece = piece_of(i, a->row_bytes);
    moe_received_token received = received_tokens[piece.row];
    WEFT_ROLLED
    for (uint32_t j = 0; j < received.count && !is_exposed(a, received); j++) {
      uint32_t target = target_of(a, round, received, j);
      copy_piece(cell_at(a, token_counts, round, received, target) + MOE_LINE,
                 a->in + (size_t)(target >> MOE_ROUTE_BITS) * a->row_bytes, piece);
    }
  }
  /* By expert a thread labels one of a received token's cells. By rank it writes one weight of the only label. */
  FOR_EACH_OF_BLOCK(i, count * routes) {
    moe_received_token received = received_tokens[i / routes];
    uint32_t j = i % routes, target = target_of(a, round, received, j < received.count ? j : 0);
    moe_label *label = (moe_label *)cell_at(a, token_counts, round, received, target);
    size_t row = target >> MOE_ROUTE_BITS;
    if (j < received.count)
      label->where = is_exposed(a, received) ? expose_row(a, received, a->in, target) : IN_THE_CELL;
    if (!a->batch.by_expert) label->weights[j] = c->in_weights ? c->in_weights[row * routes + j] : 0;
  }
}

/* The route whose cell takes a domain's sum; K if the domain has none of the token's experts. */
WEFT_INLINE uint32_t first_route(const moe_task *a, const moe_sum *sum) {
  uint32_t k = 0;
  while (k < a->batch.route_count && sum->keys[k] == NO_KEY) k++;
  return k;
}

WEFT_INLINE void gather_for_relayed(const moe_task *a, uint32_t count, moe_sum *sums, char *cells) {
  uint32_t routes = a->batch.route_count;
  if (a->batch.by_expert) {
    FOR_EACH_OF_WARPS(i, count * routes * pieces_in(a->row_bytes)) {
      moe_piece piece = piece_of(i, a->row_bytes);
      const char *row = sums[piece.row / routes].rows[piece.row % routes];
      if (row) copy_piece(cells + cell_offset(a, 0, piece.row) + MOE_LINE, row, piece);
    }
    return;
  }
  FOR_EACH_OF_BLOCK(index, count) {
    uint32_t k = first_route(a, &sums[index]);
    char *cell = cells + cell_offset(a, index, k);
    sums[index].out = k < routes ? cell + MOE_LINE : NULL;
    sums[index].out_weights = k < routes ? ((moe_label *)cell)->weights : NULL;
  }
  add_terms(a, count, sums);
}

WEFT_OUTLINE bool relay_rows(const moe_task *a, const moe_token_counts *token_counts, moe_round round, moe_sum *sums) {
  const moe_constants *constants = &a->constants;
  uint32_t routes = a->batch.route_count;
  if (!await_members(constants, round.sequence)) return false;
  for (int relayed = 1; relayed < constants->relayed_ranks; relayed++) {
    uint32_t count = tokens_in(a, round, token_counts->tokens[rank_of_relayed(constants, relayed)]);
    size_t from = slot_of(constants, round.sequence, relayed), to = slot_of(constants, round.sequence, 0);
    if (!list_terms(a, round, relayed, count, sums)) return false;
    gather_for_relayed(a, count, sums, constants->network + from);
    weft_block_sync();
    FOR_EACH_OF_BLOCK(i, count * routes) {
      const moe_sum *sum = &sums[i / routes];
      size_t cell = cell_offset(a, 0, i);
      if (a->batch.by_expert ? sum->keys[i % routes] != NO_KEY : i % routes == first_route(a, sum))
        weft_put(weft_thread(), channel_of(constants, round.sequence, link_of_relayed(constants, relayed)), to + cell,
                 from + cell, a->cell_bytes);
    }
  }
  notify_links(constants, round.sequence, relayed_links(constants));
  return true;
}

/* A relay passes rows on here already, so that the network works while a caller puts off receiving. */
WEFT_INLINE bool send_round(const moe_task *a, const moe_token_counts *token_counts, uint32_t number,
                            combine_room *room) {
  const moe_constants *constants = &a->constants;
  FOR_EACH_BLOCK_LANE(block_lane, constants) {
    moe_round round = begin_round(a, COMBINES, block_lane, number, true);
    uint32_t count = list_received(a, token_counts, round, room->received_tokens);
    if (!await_room(constants, round.sequence, relayed_links(constants))) return false;
    return_rows(a, token_counts, round, room->received_tokens, count);
    notify_domain(constants, round.sequence, 0, 1);
    if (constants->relayed_ranks > 1 && !relay_rows(a, token_counts, round, room->sums)) return false;
  }
  return true;
}

WEFT_INLINE bool receive_round(const moe_task *a, uint32_t number, moe_sum *sums) {
  const moe_constants *constants = &a->constants;
  float *weights = a->combine.out_weights;
  FOR_EACH_BLOCK_LANE(block_lane, constants) {
    moe_round round = begin_round(a, COMBINES, block_lane, number, false);
    uint32_t count = tokens_in(a, round, a->batch.own_tokens);
    if (!await_members(constants, round.sequence) ||
        (constants->domains > 1 && !await_links(constants, round.sequence, relay_links(constants))) ||
        !list_terms(a, round, 0, count, sums))
      return false;
    FOR_EACH_OF_BLOCK(index, count) {
      sums[index].out = a->out + token_of(a, round, index) * a->row_bytes;
      sums[index].out_weights = weights ? weights + token_of(a, round, index) * a->batch.route_count : NULL;
    }
    add_terms(a, count, sums);
    release_domain(constants, round.sequence);
    if (constants->domains > 1) release_links(constants, round.sequence, relay_links(constants));
  }
  return true;
}

/* Each round is sent before the last is received. */
WEFT_INLINE bool combine(const moe_task *a) {
  WEFT_SHARED moe_token_counts token_counts;
  WEFT_SHARED combine_room room;
  if (!enter(a) || !check_handle(a)) return false;
  read_token_counts(a, &token_counts);
  for (uint32_t number = 0, rounds = count_rounds(a, &token_counts); number <= rounds; number++) {
    if (a->steps & MOE_SEND && number < rounds && !send_round(a, &token_counts, number, &room)) return false;
    if (a->steps & MOE_RECEIVE && number && !receive_round(a, number - 1, room.sums)) return false;
  }
  return !(a->steps & MOE_RECEIVE) || await_zero_copy_peers(a, COMBINES);
}

WEFT_BOUNDED_KERNEL(weft_moe_combine_kernel, MOE_MOST_THREADS, moe_task, task) { leave(&task, combine(&task)); }
