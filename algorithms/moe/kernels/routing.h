/* Routing fills a handle. From the announcements each rank works out the rows that it will get, so their order owes
 * nothing to timing. There is a bin for each local expert, and a last one for any of them. Blocks first number the
 * tokens of each part of each source within their bins, and then add the counts of the parts before. */
#pragma once

#include <weft/device/barrier.h>

#include "algorithms/moe/kernels/announce.h"
#include "algorithms/moe/kernels/rounds.h"

enum { HISTOGRAM_WORDS = 3 * WEFT_MOE_MAX_LOCAL_EXPERTS, WORD_TOKENS = 32 };

/* A tile has at most a token for each thread. A word has a bit for each of its tokens that names the expert, and above
 * those how many earlier tokens do. */
typedef struct moe_histogram {
  uint64_t words[HISTOGRAM_WORDS]; /* by word of the tile, and by expert */
  uint32_t counts[WEFT_MOE_MAX_LOCAL_EXPERTS];
} moe_histogram;

WEFT_INLINE uint32_t count_ones(uint32_t bits) {
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

/* The number of the lowest. */
WEFT_INLINE uint32_t first_one(uint32_t bits) { return count_ones(~bits & (bits - 1)); }

/* At least L if the expert is another rank's, or none. */
WEFT_INLINE uint32_t local_expert(const moe_task *a, uint32_t expert) {
  return expert - a->constants.rank * a->batch.local_experts;
}

WEFT_INLINE uint32_t rows_of_expert(const moe_task *a) { return a->constants.ranks * a->batch.max_tokens; }
WEFT_INLINE uint32_t part_tokens(const moe_task *a, uint32_t tokens) {
  return (tokens + a->batch.parts - 1) / a->batch.parts;
}

/* Returns a bit for each of the token's routes that leads to this rank. */
WEFT_INLINE uint32_t mark_token(const moe_task *a, const moe_routes *routes, uint64_t *words, uint32_t bit) {
  moe_routes own = *routes;
  uint32_t here = 0;
  WEFT_UNROLL
  for (uint32_t k = 0; k < WEFT_MOE_MAX_ROUTES; k++)
    here |= (uint32_t)(local_expert(a, own.experts[k]) < a->batch.local_experts) << k;
  for (uint32_t left = here; left; left &= left - 1)
    weft_fetch_add(&words[local_expert(a, routes->experts[first_one(left)])], bit);
  return here;
}

/* Gives the token the rows that it would have if its part were the first. */
WEFT_INLINE void assign_targets(const moe_task *a, const moe_routes *routes, uint32_t here, const uint64_t *words,
                                uint32_t bit, uint32_t row, uint32_t *targets) {
  uint32_t count = 0;
  for (; here && count < a->batch.width; here &= here - 1) {
    uint32_t k = first_one(here);
    if (a->batch.by_expert) {
      uint32_t expert = local_expert(a, routes->experts[k]);
      row = expert * rows_of_expert(a) + (uint32_t)(words[expert] >> 32) +
            count_ones((uint32_t)words[expert] & (bit - 1));
    }
    targets[count++] = row << MOE_ROUTE_BITS | k;
  }
  if (count < a->batch.width) targets[count] = NO_TARGET;
}

/* `any` counts the part's tokens that come to this rank. */
WEFT_INLINE void count_tile(const moe_task *a, const moe_routes *routes, uint32_t tokens, uint32_t *targets,
                            moe_histogram *histogram, uint32_t *any) {
  uint32_t experts = a->batch.local_experts, words = (tokens + WORD_TOKENS - 1) / WORD_TOKENS * experts;
  uint32_t token = weft_thread_index(), word = token / WORD_TOKENS * experts, bit = 1U << token % WORD_TOKENS;
  FOR_EACH_OF_BLOCK(i, words) histogram->words[i] = 0;
  weft_block_sync();
  uint32_t here = token < tokens ? mark_token(a, &routes[token], &histogram->words[word], bit) : 0;
  uint32_t row = sum_before(here != 0, any);
  FOR_EACH_OF_BLOCK(expert, experts) {
    uint32_t count = histogram->counts[expert];
    for (uint32_t i = expert; i < words; i += experts) {
      uint32_t bits = (uint32_t)histogram->words[i];
      histogram->words[i] = weft_join(bits, count);
      count += count_ones(bits);
    }
    histogram->counts[expert] = count;
  }
  weft_block_sync();
  if (token < tokens)
    assign_targets(a, &routes[token], here, &histogram->words[word], bit, row, targets + token * a->batch.width);
  weft_block_sync();
}

/* Parts are numbered across the sources. */
WEFT_INLINE bool count_part(const moe_task *a, moe_sequence sequence, uint32_t part, moe_histogram *histogram) {
  const moe_batch *batch = &a->batch;
  int source = (int)(part / batch->parts);
  moe_source from = a->constants.sources[source];
  if (!weft_block_all(weft_thread_index() || await_ready(&a->constants, sequence, source, from.host, WEFT_WAIT_CALL)))
    return false;
  uint32_t tokens = *(uint32_t *)(from.area + sequence.slot), experts = batch->local_experts, any = 0;
  if (!check_tokens(a, source, tokens)) return false;
  uint32_t first = part % batch->parts * part_tokens(a, tokens), end = smaller(first + part_tokens(a, tokens), tokens);
  uint32_t tile = smaller(HISTOGRAM_WORDS / experts * WORD_TOKENS, weft_block_threads());
  FOR_EACH_OF_BLOCK(expert, experts) histogram->counts[expert] = 0;
  for (; first < end; first += tile)
    count_tile(a, announced_routes(from.area + sequence.slot) + first, smaller(tile, end - first),
               targets_of(batch, source, first), histogram, &any);
  FOR_EACH_OF_BLOCK(bin, experts + 1)
    batch->counts[part * (experts + 1) + bin] = bin < experts ? histogram->counts[bin] : any;
  if (weft_thread_index() == 0 && part % batch->parts == 0) batch->tokens[source] = tokens;
  return true;
}

/* Blocks share out the parts, and then meet. */
WEFT_INLINE bool count_parts(const moe_task *a, moe_histogram *histogram) {
  const moe_constants *constants = &a->constants;
  uint64_t *received = &constants->state->sequences[queue_of(constants, ANNOUNCEMENTS, 0)].received;
  moe_sequence sequence = sequence_of(constants, ANNOUNCEMENTS, 0, *received + 1, a->batch.call_tag, 0);
  if (is_announcer() && constants->relayed_ranks > 1 && !relay_announcements(a, sequence)) return false;
  for (uint32_t part = weft_block_index(); part < constants->ranks * a->batch.parts; part += weft_grid_blocks())
    if (!count_part(a, sequence, part, histogram)) return false;
  if (!weft_grid_sync(&constants->state->grid, constants->watch)) return false;
  if (!is_announcer()) return true;
  if (weft_thread_index() == 0) *received = sequence.number;
  release_domain(constants, sequence);
  return true;
}

WEFT_INLINE void report_count(const moe_task *a, uint32_t bin, uint32_t count) {
  const moe_dispatch *d = &a->dispatch;
  bool expert = bin < a->batch.local_experts;
  if (d->counts) d->counts[bin] = (int32_t)(expert ? moe_round_up(count, a->batch.alignment) : count);
  if (d->totals && expert) d->totals[bin] = (int32_t)((uint32_t)d->totals[bin] + count);
  if (!expert) a->batch.head->rows = count;
}

/* `starts` gets, by part and bin, how many tokens the earlier parts have there. */
WEFT_INLINE void find_starts(const moe_task *a, moe_token_counts *token_counts, uint32_t *starts) {
  uint32_t bins = a->batch.local_experts + 1, counts = a->constants.ranks * a->batch.parts * bins;
  FOR_EACH_OF_BLOCK(i, counts) starts[i] = a->batch.counts[i];
  weft_block_sync();
  FOR_EACH_OF_BLOCK(bin, bins) {
    uint32_t sum = 0;
    for (uint32_t i = bin; i < counts; i += bins) {
      uint32_t count = starts[i];
      starts[i] = sum;
      sum += count;
    }
    if (bin == bins - 1) token_counts->rows = sum;
    if (weft_block_index() == 0) report_count(a, bin, sum);
  }
  weft_block_sync();
}

/* A block finishes the targets of its own block lanes, and so need not meet the others again. */
WEFT_INLINE void finish_targets(const moe_task *a, moe_token_counts *token_counts, uint32_t *starts) {
  const moe_batch *batch = &a->batch;
  uint32_t bins = batch->local_experts + 1, ranks = a->constants.ranks, block_lanes = a->constants.block_lanes;
  find_starts(a, token_counts, starts);
  FOR_EACH_BLOCK_LANE(block_lane, &a->constants) {
    FOR_EACH_OF_BLOCK(i, (token_counts->most_tokens + block_lanes - 1) / block_lanes * ranks) {
      uint32_t source = i % ranks, token = i / ranks * block_lanes + block_lane, tokens = token_counts->tokens[source];
      if (token >= tokens) continue;
      uint32_t *targets = targets_of(batch, source, token),
               part = source * batch->parts + token / part_tokens(a, tokens);
      for (uint32_t j = 0; j < batch->width && targets[j] != NO_TARGET; j++) {
        uint32_t bin = batch->by_expert ? (targets[j] >> MOE_ROUTE_BITS) / rows_of_expert(a) : bins - 1;
        targets[j] += starts[part * bins + bin] << MOE_ROUTE_BITS;
      }
    }
  }
  weft_block_sync();
}
