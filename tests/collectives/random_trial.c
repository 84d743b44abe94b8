#include "tests/collectives/random_trial.h"

#include <string.h>
#include <weft/algorithm.h>

seeds seeds_of(const rank *r) {
  int64_t seed = 0;
  OK(weft_setting_number("WEFT_TEST_SEED", 0, INT32_MAX, &seed));
  uint64_t shape = (uint64_t)r->count * MOST_TEST_RANKS + weft_comm_topology(r->comm)->domains;
  uint64_t shared = mix(mix(mix(seed) + r->argument) + shape);
  return (seeds){shared, shared + ((uint64_t)(r->index + 1) << 22)};
}

/* A switch may add in any order, which makes no difference to these. */
static uint64_t small_and_whole(const trial *t, int owner, size_t index) {
  uint64_t whole = mix(t->seed + index * MOST_TEST_RANKS + owner) % 4;
  return weft_is_integer(t->type) ? whole : encode((double)whole, t->type);
}

static void draw_reduction(trial *t, uint64_t *shared) {
  t->type = draw(shared, draw(shared, 2) ? TYPES : WEFT_E4M3 + 1);
  t->op = draw(shared, 3) ? draw(shared, COLLECTIVE_OPS) : WEFT_SUM;
  t->accumulation = draw(shared, 2) ? WEFT_ACCUMULATE_AUTO : draw(shared, ACCUMULATIONS);
  if (weft_reduction_check((weft_reduction){t->type, t->op, t->accumulation}) != WEFT_OK)
    t->accumulation = WEFT_ACCUMULATE_NATIVE;
  t->f32_wire = !draw(shared, 4);
}

static void draw_algorithm(const fixture *f, trial *t, uint64_t *shared) {
  bool across = weft_comm_topology(f->r->comm)->domains > 1;
  weft_collective each_part = t->collective == WEFT_ALLGATHER ? WEFT_BROADCAST : WEFT_REDUCE;
  t->algorithm = nth_algorithm(f, t->uneven && across ? each_part : t->collective, draw(shared, 420));
  if (!draw(shared, 6) || (t->uneven && !strncmp(t->algorithm, "switch", 6))) t->algorithm = NULL;
  bool in_switch = !t->algorithm || !strcmp(t->algorithm, "switch");
  if (in_switch && weft_coll_site(f->coll)->any_order && weft_reduces(t->collective)) {
    if (!weft_hardware_reduces((weft_reduction){t->type, t->op})) t->algorithm = NULL;
    else t->value = small_and_whole;
  }
  t->blocks = (int)draw(shared, f->r->count > 16 ? 3 : 4);
  t->threads = draw(shared, 2) ? 0 : warp_size(f->r) * (2 + (int)draw(shared, 3));
}

/* Ranks place their buffers each for itself, or at times all alike, as a switch needs them. */
static void draw_placement(trial *t, uint64_t *shared, uint64_t *own) {
  size_t element = weft_type_bytes(t->type);
  bool windows = draw(shared, 2), aligned = draw(shared, 3);
  uint64_t *seed = draw(shared, 3) ? own : shared;
  t->in = windows ? WINDOW + draw(seed, MEMORIES - WINDOW) : draw(seed, MEMORIES);
  t->out = windows ? WINDOW + draw(seed, MEMORIES - WINDOW) : draw(seed, MEMORIES);
  t->in_offset = aligned ? 16 * draw(seed, 4) : element * draw(seed, 8);
  t->out_offset = aligned ? 16 * draw(seed, 4) : element * draw(seed, 8);
  t->in_place = !draw(seed, 3);
  t->factor_on_device = draw(own, 2);
}

trial draw_trial(const fixture *f, long i, size_t largest, seeds *from) {
  const rank *r = f->r;
  uint64_t *shared = &from->shared, *own = &from->own;
  /* Each collective comes round, and in between the reducing ones, which have more to go wrong. */
  static const weft_collective reducing[] = {WEFT_ALLREDUCE, WEFT_ALLREDUCE, WEFT_REDUCE_SCATTER};
  trial t = {.collective = i % 3 == 2 ? reducing[draw(shared, 3)] : (i - i / 3) % WEFT_COLLECTIVES, .seed = i};
  t.root = (int)draw(shared, r->count);
  t.uneven = (t.collective == WEFT_ALLGATHER || t.collective == WEFT_REDUCE_SCATTER) &&
             (r->count <= 16 || weft_comm_topology(r->comm)->domains == 1) && !draw(shared, 3);
  draw_reduction(&t, shared);
  size_t parts = weft_has_parts(t.collective) ? r->count : 1;
  size_t element = weft_type_bytes(t.type),
         bytes = draw(shared, 1 + (largest / parts >> draw(shared, 1 + draw(shared, 14))));
  t.count = (draw(shared, 2) ? bytes : bytes / 16 * 16) / element;
  draw_algorithm(f, &t, shared);
  draw_placement(&t, shared, own);
  return t;
}
