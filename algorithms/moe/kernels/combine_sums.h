/* A combine's cells, and their sums. A token has a cell for each of its routes. By expert each holds that expert's row.
 * By rank only the first route to each rank is used, and across the network only the first to each domain. */
#pragma once

#include "algorithms/moe/kernels/routes.h"
#include "algorithms/moe/kernels/zero_copy.h"

/* A cell's first line. */
typedef struct moe_label {
  uint64_t where; /* the row is, if it is exposed */
  float weights[WEFT_MOE_MAX_ROUTES];
} moe_label;

#define IN_THE_CELL (~(uint64_t)0)

WEFT_INLINE size_t cell_offset(const moe_task *a, uint32_t index, uint32_t k) {
  return (size_t)(index * a->batch.route_count + k) * a->cell_bytes;
}

enum { MOST_TERMS = WEFT_MOE_MAX_ROUTES + WEFT_IN_FLIGHT };

#define NO_KEY (~0U)

/* The terms of one token's sum, in their order. Those that it lacks are NULL. */
typedef struct moe_sum {
  const char *rows[MOST_TERMS];
  float factors[MOST_TERMS];
  const moe_label *labels[WEFT_MOE_MAX_ROUTES];
  uint32_t keys[WEFT_MOE_MAX_ROUTES]; /* by route: what sorts the terms. Routes with one key share a term */
  char *out;
  float *out_weights;
} moe_sum;

/* A relay has only the terms of its own domain. */
WEFT_INLINE uint32_t key_of(const moe_task *a, int relayed, uint32_t expert, uint32_t k) {
  int domain = domain_of(a, expert);
  if (domain < 0 || (relayed && domain != a->constants.domain)) return NO_KEY;
  if (a->batch.by_expert) return k;
  return domain * WEFT_MOE_MAX_RANKS + (domain == a->constants.domain ? expert / a->batch.local_experts : 0);
}

/* For one thread: makes route `k` of a token a term. */
WEFT_INLINE bool list_term(const moe_task *a, moe_round round, int relayed, uint32_t index, uint32_t k, moe_sum *sum) {
  const moe_constants *constants = &a->constants;
  const moe_combine *c = &a->combine;
  size_t token = token_of(a, round, index), route = token * a->batch.route_count + k;
  uint32_t key = sum->keys[k], expert = routes_of(&a->batch, relayed, token)->experts[k], term = 0;
  bool used = key != NO_KEY;
  for (uint32_t j = 0; j < a->batch.route_count; j++) {
    term += sum->keys[j] < key;
    used &= j >= k || sum->keys[j] != key;
  }
  if (a->batch.by_expert) term = k;
  if (!relayed && c->routes) {
    if (c->routes[route] == -1) return true;
    if (!used || c->routes[route] != expert)
      return fail(constants, MOE_CHANGED_ROUTE, constants->rank, token, c->routes[route], 0);
  }
  if (!used) return true;
  bool near = domain_of(a, expert) == constants->domain;
  const char *cell = (near ? constants->window : constants->network) + slot_of(constants, round.sequence, relayed) +
                     cell_offset(a, index, k);
  sum->labels[term] = (const moe_label *)cell;
  sum->factors[term] = !relayed && c->weights ? c->weights[route] : 1;
  uint64_t where = near ? sum->labels[term]->where : IN_THE_CELL;
  sum->rows[term] =
      where == IN_THE_CELL ? cell + MOE_LINE : find_exposed_row(a, where, (int)(expert / a->batch.local_experts));
  return sum->rows[term] != NULL;
}

/* Lists the terms of a relayed rank's `count` tokens, and leaves their sums without a destination. */
WEFT_INLINE bool list_terms(const moe_task *a, moe_round round, int relayed, uint32_t count, moe_sum *sums) {
  uint32_t routes = a->batch.route_count;
  weft_block_sync();
  FOR_EACH_OF_BLOCK(i, count * MOST_TERMS) {
    uint32_t index = i / MOST_TERMS, k = i % MOST_TERMS;
    size_t token = token_of(a, round, index);
    const char *bias = !relayed && k - routes < 2 ? a->combine.biases[k - routes] : NULL;
    sums[index].rows[k] = bias ? bias + token * a->row_bytes : NULL;
    sums[index].factors[k] = 1;
    if (k < routes) sums[index].keys[k] = key_of(a, relayed, routes_of(&a->batch, relayed, token)->experts[k], k);
  }
  weft_block_sync();
  bool listed = true;
  FOR_EACH_OF_BLOCK(i, count * routes)
    listed &= list_term(a, round, relayed, i / routes, i % routes, &sums[i / routes]);
  return weft_block_all(listed);
}

/* Eight values, at `at` in each of the first `terms` rows. */
WEFT_INLINE weft_pair add_unit(const moe_sum *sum, uint32_t terms, uint32_t at) {
  weft_quad total[2] = {{{0}}, {{0}}};
  WEFT_ROLLED
  for (uint32_t first = 0; first < terms; first += WEFT_IN_FLIGHT) {
    weft_pair units[WEFT_IN_FLIGHT];
    uint32_t present = 0;
    WEFT_UNROLL
    for (uint32_t j = 0; j < WEFT_IN_FLIGHT; j++) {
      size_t row = (size_t)sum->rows[first + j];
      units[j] = weft_load_plain_if(row, (const char *)(row + at), sizeof(weft_pair));
      present |= (uint32_t)(row != 0) << j;
    }
    WEFT_UNROLL
    for (uint32_t j = 0; j < WEFT_IN_FLIGHT; j++) {
      if (!(present >> j & 1)) continue;
      uint32_t factor = weft_float_bits(sum->factors[first + j]);
      weft_quad values[2] = {weft_decode4(units[j].low, WEFT_BF16), weft_decode4(units[j].high, WEFT_BF16)};
      WEFT_UNROLL
      for (int v = 0; v < 8; v++)
        total[v / 4].lanes[v % 4] =
            weft_add_f32(total[v / 4].lanes[v % 4], weft_multiply_f32(values[v / 4].lanes[v % 4], factor));
    }
  }
  weft_pair rounded = {weft_encode4(total[0], WEFT_BF16), weft_encode4(total[1], WEFT_BF16)};
  return rounded;
}

/* Writes each sum that has been given a destination. */
WEFT_INLINE void add_terms(const moe_task *a, uint32_t count, const moe_sum *sums) {
  uint32_t routes = a->batch.route_count, units = a->row_bytes / sizeof(weft_pair);
  uint32_t terms = routes + (a->combine.biases[0] || a->combine.biases[1] ? 2 : 0);
  weft_block_sync();
  FOR_EACH_OF_BLOCK(i, count * units) {
    const moe_sum *sum = &sums[count - 1 - i / units]; /* the cells written last may still be in the cache */
    uint32_t at = i % units * sizeof(weft_pair);
    if (sum->out) weft_stream_if(true, sum->out + at, add_unit(sum, terms, at));
  }
  FOR_EACH_OF_BLOCK(i, count * routes) {
    const moe_sum *sum = &sums[i / routes];
    if (!sum->out_weights) continue;
    uint32_t total = 0;
    for (uint32_t term = 0; term < routes; term++)
      if (sum->rows[term]) total = weft_add_f32(total, weft_float_bits(sum->labels[term]->weights[i % routes]));
    sum->out_weights[i % routes] = weft_bits_float(total);
  }
}
