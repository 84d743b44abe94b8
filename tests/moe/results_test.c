/* Dispatch and combine give the reference's bytes. */
#include <stdlib.h>
#include <string.h>

#include "tests/harness/traffic.h"
#include "tests/moe/tour.h"

static void tour(rank *r) { check_tour(r, on_cpu() ? (int)r->argument : 20); }

Test(one_domain, of_1_2_3_4_and_8_ranks) {
  RUN(tour, 1, 10);
  RUN(tour, 2, 40);
  RUN(tour, 3, 20);
  RUN(tour, 4, 20);
  RUN(tour, 8, 10);
}

Test(one_domain, of_processes) { RUN(tour, 2, 10, .processes = true); }
Test(one_domain, without_atomics) { RUN(tour, 3, 10, .settings = {"WEFT_ATOMICS=0"}); }

/* So many lanes are slow under ThreadSanitizer. */
Test(one_domain, with_warps_of_32_and_64) {
  RUN(tour, 2, FINDS_RACES ? 1 : 4, .settings = {"WEFT_CPU_WARP_SIZE=32"});
  RUN(tour, 2, FINDS_RACES ? 1 : 2, .settings = {"WEFT_CPU_WARP_SIZE=64"});
}

Test(across_domains, 2_by_2_over_tcp) { RUN(tour, 4, 20, .domains = "0011", .settings = {"WEFT_NETWORK=tcp"}); }
Test(across_domains, 2_by_4_over_tcp) { RUN(tour, 8, 10, .domains = "00001111", .settings = {"WEFT_NETWORK=tcp"}); }
Test(across_domains, that_are_uneven_and_interleaved) { RUN(tour, 6, 14, .domains = "010201"); }

static void both_layouts(fixture *f, trial t) {
  check_trial(f, t);
  t.by_expert = true;
  check_trial(f, t);
}

/* So many tokens are tallied in several parts and tiles. */
static void skewed(rank *r) {
  fixture f = set_up(r, 32 << 20, (weft_moe_options){0});
  for (spread s = SKEWED; s <= ONE_RANK; s++)
    both_layouts(
        &f, (trial){72, 8, 8 * r->count, {on_cpu() ? 520 : 2200, 3, 130}, .format = WEFT_MOE_QUANTIZE, .spread = s});
  run *x = prepare(&f, (trial){80, 8, 8 * r->count, {600, 3}, .format = WEFT_MOE_E4M3, .direct = true});
  OK(start_dispatch(x));
  check_dispatch(x); /* with no combine to hold it back until rank 0 has written all */
  discard(x);
  if (r->count == 2) both_layouts(&f, (trial){8, 16, WEFT_MOE_MAX_EXPERTS, {140, 5}, .spread = SKEWED});
  tear_down(&f);
}

Test(skewed_routing, fills_one_rank_and_leaves_others_empty) {
  RUN(skewed, 2);
  RUN(skewed, 4, .domains = "0011");
}

static void shapes(rank *r) {
  static const int hiddens[] = {2880, 5120, 7168, 8192, 16384};
  fixture f = set_up(r, 64 << 20, (weft_moe_options){0});
  for (int i = 0; i < 5; i++) {
    check_trial(&f,
                (trial){hiddens[i], 8, 16, {on_cpu() ? 3 : 40, 2}, .format = i % 2 ? WEFT_MOE_BF16 : WEFT_MOE_E4M3});
    check_trial(&f, (trial){hiddens[i], 16, 16, {2, on_cpu() ? 3 : 40}, true, WEFT_MOE_QUANTIZE});
  }
  tear_down(&f);
}

Test(moe_shapes, hidden_2880_5120_7168_8192_and_16384) { RUN(shapes, 2); }

static void idle_ranks(rank *r) {
  fixture f = set_up(r, 8 << 20, (weft_moe_options){0});
  both_layouts(&f, (trial){64, 4, 8, {NO_TOKENS, 1, 128, NO_TOKENS}});
  both_layouts(&f, (trial){64, 4, 8, {NO_TOKENS}});
  both_layouts(&f, (trial){64, 4, 8, {9}, .spread = UNROUTED});
  both_layouts(&f, (trial){64, 4, 8, {9}});
  tear_down(&f);
}

Test(moe_idle_ranks, finish_and_unrouted_tokens_get_zeros) {
  RUN(idle_ranks, 4);
  RUN(idle_ranks, 4, .domains = "0011");
}

static size_t handle_bytes(const fixture *f, int experts, bool by_expert) {
  size_t bytes;
  weft_moe_batch batch = {sizeof batch, .routes = 8, .experts = experts, .by_expert = by_expert};
  OK(weft_moe_handle_bytes(f->moe, &batch, &bytes));
  return bytes;
}

/* The scratch is fixed before any expert is known, and then serves any number. A handle has only a count for each. */
static void memory(rank *r) {
  weft_moe_options options = {.scratch_bytes = 2 << 20, .max_blocks = 2, .max_tokens = 2048};
  fixture f = set_up(r, 8 << 20, options);
  weft_moe_footprint footprint = weft_moe_footprint_of(f.moe);
  EXPECT(footprint.domain_bytes < options.scratch_bytes + (256 << 10) && !footprint.network_bytes);
  for (int by_expert = 0; by_expert < 2; by_expert++)
    EXPECT(handle_bytes(&f, 448, by_expert) - handle_bytes(&f, 128, by_expert) == (448 - 128) * sizeof(uint32_t));
  check_trial(&f, (trial){5120, 8, 16, {1}, .max_tokens = 2048});
  check_trial(&f, (trial){5120, 8, 448, {1}, .max_tokens = 2048});
  check_trial(&f, (trial){8, 8, 448, {on_cpu() ? 256 : 2048, 1}});
  tear_down(&f);
}

Test(moe_memory, does_not_grow_with_448_experts_on_16_ranks) { RUN(memory, 16); }

static void layout(rank *r) {
  fixture f = set_up(r, 1 << 20, (weft_moe_options){0});
  int domains = weft_comm_topology(r->comm)->domains;
  for (int tokens = 0; tokens < 3000; tokens = 9 * tokens + 3) {
    trial t = {8, 6, 5 * r->count, .spread = SKEWED};
    array routes = take_array(&f.plain, sizeof(int64_t) * tokens * t.routes),
          in_rank = take_array(&f.plain, (size_t)tokens * r->count);
    array counts = take_array(&f.plain, sizeof(int32_t) * (r->count + domains + t.experts));
    fill_array(&f, &in_rank);
    fill_array(&f, &counts);
    memset(in_rank.host, 0, in_rank.bytes);
    int32_t *by_rank = memset(counts.host, 0, counts.bytes), *by_domain = by_rank + r->count,
            *by_expert = by_domain + domains;
    for (int token = 0; token < tokens; token++) {
      int64_t *own = (int64_t *)routes.host + token * t.routes;
      bool *ranks = (bool *)in_rank.host + token * r->count, in_domain[MOST_RANKS] = {0};
      routes_of(&t, r->count, r->index, token, own);
      for (int k = 0; k < t.routes; k++)
        if (own[k] >= 0)
          by_expert[own[k]] += in_domain[weft_comm_domain(r->comm, (int)own[k] / 5)] = ranks[own[k] / 5] = true;
      for (int i = 0; i < r->count; i++) by_rank[i] += ranks[i];
      for (int i = 0; i < domains; i++) by_domain[i] += in_domain[i];
    }
    fill_array(&f, &routes);
    int32_t *first = (int32_t *)counts.device;
    weft_moe_batch batch = {sizeof batch, .tokens = tokens, .routes = t.routes, .experts = t.experts};
    weft_moe_layout out = {sizeof out, first, first + r->count, first + r->count + domains, (bool *)in_rank.device};
    OK(weft_moe_lay_out(f.moe, &batch, (int64_t *)routes.device, &out, r->stream));
    check_array(&f, &counts, "the counts");
    check_array(&f, &in_rank, "the mask");
    free(routes.host), free(in_rank.host), free(counts.host);
  }
  tear_down(&f);
}

Test(layout, counts_tokens_by_rank_domain_and_expert) { RUN(layout, 4, .domains = "0102"); }

/* How many of the source's tokens name any of `experts` experts from `first` on. */
static uint64_t count_tokens(const trial *t, const rank *r, int source, int first, int experts) {
  uint64_t count = 0;
  for (int token = 0; token < tokens_of(t, source); token++) {
    int64_t routes[WEFT_MOE_MAX_ROUTES];
    bool named = false;
    routes_of(t, r->count, source, token, routes);
    for (int k = 0; k < t->routes; k++) named |= routes[k] >= first && routes[k] < first + experts;
    count += named;
  }
  return count;
}

/* Scales, routes and notes add less than an eighth. */
static void expect_rows(uint64_t bytes, uint64_t rows, const trial *t) {
  uint64_t least = rows * 2 * t->hidden;
  EXPECT_THAT(rows && bytes >= least && bytes < least + least / 8, "%lu bytes moved, for rows of %lu", bytes, least);
}

static void traffic_of_2_by_2(rank *r) {
  fixture f = set_up(r, 32 << 20, (weft_moe_options){0});
  int neighbour = r->index ^ 1, relay = r->index ^ 2;
  for (int by_expert = 0; by_expert < 2; by_expert++) {
    trial t = {1024, 8, 16, {30}, by_expert};
    run *x = prepare(&f, t);
    meter *m = start_meter(r);
    OK(start_dispatch(x));
    traffic moved = stop_meter(m);
    expect_rows(moved.all.put, count_tokens(&t, r, r->index, relay / 2 * 8, 8), &t);
    EXPECT(moved.with[relay].put == moved.all.put);
    expect_rows(moved.all.loaded,
                count_tokens(&t, r, neighbour, r->index * 4, 4) + count_tokens(&t, r, neighbour ^ 2, r->index * 4, 4),
                &t);
    m = start_meter(r);
    OK(start_combine(x));
    moved = stop_meter(m);
    if (!by_expert) expect_rows(moved.all.put, count_tokens(&t, r, relay, r->index / 2 * 8, 8), &t);
    discard(x);
  }
  tear_down(&f);
}

Test(traffic, a_token_goes_once_to_each_domain_and_once_to_each_rank) {
  if (!on_cpu()) cr_skip_test("only the CPU target counts bytes");
  RUN(traffic_of_2_by_2, 4, .domains = "0011");
}
