/* A rank that is held up while another fails gets no wrong value, and gives none. */
#include "tests/collectives/held_rank.h"

#include <stdlib.h>
#include <string.h>

#include "tests/collectives/norm_fixture.h"

/* Only these use the ranks' buffers, and so care where those lie. */
static bool is_direct(const char *algorithm) { return !strcmp(algorithm, "bulk") || !strcmp(algorithm, "switch"); }

static void hold_algorithm(rank *r, trial t) {
  for (t.root = 0; t.root <= weft_has_root(t.collective); t.root++) {
    t.in = is_direct(t.algorithm) ? WINDOW : PLAIN;
    t.in_place = true, hold_trial(r, t, NULL);
    t.in_place = false;
    if (t.in == WINDOW) hold_trial(r, t, NULL);
    t.in = READ_ONLY_WINDOW;
    if (!strcmp(t.algorithm, "bulk") && !t.root) hold_trial(r, t, NULL);
  }
}

static void hold_collective(rank *r) {
  fixture f = set_up(r, 1, (weft_coll_options){.scratch_bytes = 1 << 20});
  weft_collective c = r->argument;
  bool has_uneven_form = (c == WEFT_ALLGATHER || c == WEFT_REDUCE_SCATTER) && weft_comm_topology(r->comm)->domains == 1;
  FOR_EACH_ALGORITHM_OF(f, c) {
    trial t = {.algorithm = algorithm, .blocks = 2, .collective = c};
    hold_algorithm(r, t);
    t.uneven = has_uneven_form && (!strcmp(algorithm, "one_shot") || !strcmp(algorithm, "staged"));
    if (t.uneven) hold_algorithm(r, t);
  }
  tear_down(&f);
}

Test(a_held_rank, in_each_algorithm_of_a_domain) {
  FOR_EACH_COLLECTIVE() RUN(hold_collective, 3, collective, .settings = {"WEFT_ORDER=any"});
}

Test(a_held_rank, in_each_algorithm_across_domains) {
  FOR_EACH_COLLECTIVE() RUN(hold_collective, 3, collective, .domains = collective % 2 ? "011" : "001");
}

static void prepare_fused(const fixture *f, const void *t) { prepare_norm(f, t); }
static void enqueue_fused(const fixture *f, const void *t) { OK(start_norm(f, t, f->r->stream)); }

/* The call that gives the reference has more buffers, which must leave no trace. */
static void verify_fused(const fixture *f, const void *context) {
  const norm_trial *t = context;
  uint16_t *norm = plain_norm(f, *t);
  memset(f->memories[t->memory], 0x5a, 2 * f->half);
  prepare_norm(f, t);
  enqueue_fused(f, t);
  verify_norm(f, t, norm);
  free(norm);
}

static void reuse_fused(const fixture *f, const void *context) {
  const norm_trial *t = context;
  OK(weft_memset((void *)call_of(f, t).in, 0x3c, t->rows * t->width * sizeof(uint16_t), f->r->stream));
}

static void hold_norm(rank *r, norm_trial t) {
  hold_at_each_step(r, (held_call){t.algorithm, t.memory, sizeof(uint16_t), &t, NULL, prepare_fused, enqueue_fused,
                                   verify_fused, t.sum == ON_INPUT ? NULL : reuse_fused});
}

static void hold_fused(rank *r) {
  fixture f = set_up(r, 1, (weft_coll_options){.scratch_bytes = 1 << 20});
  FOR_EACH_SCHEDULE(f) {
    bool pulls = !strcmp(algorithm, "two_shot") || !strcmp(algorithm, "bulk");
    for (memory m = PLAIN; m <= (pulls ? WINDOW : PLAIN); m++)
      hold_norm(r, (norm_trial){2, 192, WEFT_BF16, algorithm, .no_codes = true, .memory = m});
  }
  tear_down(&f);
}

Test(a_held_rank, in_each_schedule_of_a_fused_call) { RUN(hold_fused, 3); }

/* An exact kernel, with one team and with two, pulls whole rows. In place, slices are pulled instead. */
static void hold_exact_fused(rank *r) {
  norm_trial t = {3, 32 * warp_size(r), WEFT_BF16, "bulk", 1, .no_codes = true, .memory = WINDOW};
  hold_norm(r, t);
  t.threads = 4 * warp_size(r), hold_norm(r, t);
  t.sum = ON_INPUT, hold_norm(r, t);
  t.algorithm = "two_shot", hold_norm(r, t);
}

Test(a_held_rank, in_a_fused_call_that_pulls) { RUN(hold_exact_fused, 2); }
