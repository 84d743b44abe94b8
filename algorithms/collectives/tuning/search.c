/* Short timings find a few finalists, which are then timed with care. Only the public calls are used, so a user's
 * algorithm is tuned like any other. */
#include "algorithms/collectives/tuning/search.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>
#include <weft/algorithm.h>
#include <weft/measure.h>
#include <weft/support.h>

#include "algorithms/common/create.h"

/* One warp of a block may be set aside for control, so some sizes are a power of two and one. */
static const int block_warps[] = {2, 4, 5, 8, 9, 12, 16, 24, 32};

enum {
  BLOCK_SIZES = sizeof block_warps / sizeof *block_warps,
  MOST_GRID_SIZES = 64,
  WALKS = 2,        /* an algorithm's best block sizes, for which other numbers of blocks are tried */
  FINALISTS = 3,    /* beside the untuned choice and that of the size before */
  EAGER_FACTOR = 4, /* eager timings have more calls, since they start on an idle device and have the host's noise */
};

/* Ratios of times. */
static const double hopeless = 1.6, uphill = 1.08, noise = 1.03;

typedef struct effort {
  double microseconds; /* of a graph */
  int most_calls, timings;
} effort;

static const effort quick = {100, 16, 2}, careful = {400, 100, 5};

typedef struct candidate {
  weft_call_options asked;
  weft_trial ran;
  double least; /* of its careful timings, if it is a finalist; otherwise 0 */
} candidate;

typedef struct search {
  const tuning_bench *bench;
  const weft_call *call;
  double usual; /* roughly the microseconds of a call, which sets the length of graphs */
  candidate *candidates;
  int count;
  weft_status status; /* once it is a failure, nothing more is timed */
} search;

static bool resolve(const search *s, weft_call_options asked, weft_trial *ran) {
  weft_call_options choice = {sizeof choice};
  if (weft_coll_choice(s->bench->coll, s->call, &asked, &choice) != WEFT_OK) return false;
  *ran = (weft_trial){choice.algorithm, choice.blocks, choice.threads, INFINITY};
  return true;
}

static weft_call_options ask(const search *s, const char *algorithm, int blocks, int threads) {
  const weft_tune_options *o = s->bench->options;
  return (weft_call_options){
      sizeof(weft_call_options), algorithm, blocks, threads, .extra = o->extra, .memory = o->memory,
      .captured = !o->eager};
}

typedef struct timed_call {
  const search *search;
  const weft_call_options *asked;
} timed_call;

static weft_status queue_call(void *context, weft_stream stream) {
  const timed_call *c = context;
  return weft_coll_call(c->search->bench->coll, c->search->call, stream, c->asked);
}

/* Microseconds a call. */
static weft_status time_calls(const search *s, const weft_call_options *asked, effort e, weft_timing *each) {
  const tuning_bench *b = s->bench;
  int calls = (int)MAX(1, MIN(e.microseconds / s->usual, e.most_calls));
  timed_call call = {s, asked};
  weft_comm *comm = weft_coll_comm(b->coll);
  weft_timing_options options = {sizeof options, e.timings, .replays = b->options->eager ? EAGER_FACTOR * calls : 1};
  if (b->options->eager) return weft_time_eagerly(comm, b->stream, queue_call, &call, &options, each);
  weft_status queued = weft_graph_begin(b->stream);
  for (int i = 0; i < calls && queued == WEFT_OK; i++) queued = queue_call(&call, b->stream);
  WEFT_TRY(weft_time_capture(comm, b->stream, queued, &options, each));
  *each = (weft_timing){each->median / calls, each->least / calls, each->most / calls};
  return WEFT_OK;
}

/* Times a candidate quickly, unless it has been already. NULL if the coll refuses it. */
static candidate *try_candidate(search *s, weft_call_options asked) {
  candidate *c = &s->candidates[s->count];
  *c = (candidate){asked};
  if (s->status != WEFT_OK || !resolve(s, asked, &c->ran)) return NULL;
  for (candidate *old = s->candidates; old < c; old++)
    if (old->ran.algorithm == c->ran.algorithm && old->ran.blocks == c->ran.blocks &&
        old->ran.threads == c->ran.threads)
      return old;
  effort e = quick;
  if (s->usual > 10 * e.microseconds) e.timings = 1; /* a hiccup of the host is small beside such a call */
  weft_timing each;
  weft_status status = time_calls(s, &asked, e, &each);
  if (status != WEFT_INVALID && status != WEFT_UNSUPPORTED) s->status = status;
  if (status != WEFT_OK) return NULL;
  c->ran.microseconds = each.least;
  return s->count++, c;
}

static double time_of(const candidate *c) { return c ? c->ran.microseconds : INFINITY; }

/* Of those that are no finalists yet. */
static candidate *fastest_left(const search *s) {
  candidate *best = NULL;
  for (candidate *c = s->candidates; c < s->candidates + s->count; c++)
    if (!c->least && time_of(c) < time_of(best)) best = c;
  return best;
}

static bool is_hopeless(const search *s, const candidate *c) {
  return !c || (!s->bench->options->exhaustive && time_of(c) > hopeless * time_of(fastest_left(s)));
}

/* Numbers of blocks, descending: the most that may run and leave room for other kernels, and three quarters and a half
 * of it, over and over. Those are where a device's SMs get equal shares, and where the next kernel has room to start
 * early. */
static int list_grid_sizes(const search *s, weft_trial of, int sizes[MOST_GRID_SIZES]) {
  int most = of.blocks, count = 0;
  for (int step = 1 << 15; step; step /= 2)
    if (most + step <= weft_coll_site(s->bench->coll)->resident_blocks &&
        resolve(s, ask(s, of.algorithm, most + step, of.threads), &(weft_trial){0}))
      most += step;
  for (int blocks = most; blocks; blocks /= 2) {
    sizes[count++] = blocks;
    if (blocks * 3 / 4 > blocks / 2) sizes[count++] = blocks * 3 / 4;
  }
  return count;
}

/* Tries more blocks than `from` has, and then fewer, each for as long as that is not clearly slower. */
static void walk_blocks(search *s, weft_trial from) {
  int sizes[MOST_GRID_SIZES], count = list_grid_sizes(s, from, sizes), below = 0;
  while (below < count && sizes[below] >= from.blocks) below++;
  for (int step = -1; step <= 1; step += 2) {
    double best = from.microseconds;
    for (int i = step < 0 ? below - 1 : below; i >= 0 && i < count; i += step) {
      double time = time_of(try_candidate(s, ask(s, from.algorithm, sizes[i], from.threads)));
      if (time > uphill * best && !s->bench->options->exhaustive) break;
      best = MIN(best, time);
    }
  }
}

static int by_time(const void *a, const void *b) {
  double x = time_of(*(candidate *const *)a), y = time_of(*(candidate *const *)b);
  return (x > y) - (x < y);
}

static void try_grids(search *s, candidate *usual) {
  candidate *starts[BLOCK_SIZES + 1] = {usual};
  int count = 1, warp = weft_coll_site(s->bench->coll)->warp_size;
  for (int i = 0; i < BLOCK_SIZES; i++) {
    int threads = block_warps[i] * warp;
    if (threads != usual->ran.threads) starts[count++] = try_candidate(s, ask(s, usual->ran.algorithm, 0, threads));
  }
  qsort((void *)starts, count, sizeof *starts, by_time);
  for (int i = 0; i < (s->bench->options->exhaustive ? count : WALKS); i++)
    if (!is_hopeless(s, starts[i])) walk_blocks(s, starts[i]->ran);
}

static void try_algorithms(search *s) {
  const char *name;
  for (int round = 0; round < 2; round++) {
    for (int i = 0; (name = weft_algorithm_name(s->bench->coll, s->call->collective, i)); i++) {
      candidate *usual = try_candidate(s, ask(s, name, 0, 0));
      if (round == 1 && !is_hopeless(s, usual)) try_grids(s, usual);
    }
  }
}

/* Returns the faster of the finalist and `best`. */
static candidate *time_finalist(search *s, candidate *c, candidate *best) {
  weft_timing each;
  if (!c || c->least || s->status != WEFT_OK) return best;
  if ((s->status = time_calls(s, &c->asked, careful, &each)) != WEFT_OK) return best;
  c->ran.microseconds = each.median;
  c->least = each.least;
  return time_of(c) < time_of(best) ? c : best;
}

static bool is_within_noise(const candidate *c, const candidate *best) {
  return c && (time_of(c) <= noise * time_of(best) || c->least <= time_of(best));
}

/* Ties go to the algorithm listed first. Otherwise chance would pick between one that goes direct on windows and its
 * counterpart that never does, which are alike on plain memory. */
static candidate *first_of_equals(search *s, candidate *c) {
  const char *name;
  for (int i = 0; (name = weft_algorithm_name(s->bench->coll, s->call->collective, i)) != c->ran.algorithm; i++) {
    if (time_of(try_candidate(s, ask(s, name, 0, 0))) > hopeless * s->usual) continue;
    candidate *earlier = try_candidate(s, ask(s, name, c->asked.blocks, c->asked.threads));
    if (time_of(earlier) > uphill * uphill * time_of(c)) continue;
    time_finalist(s, earlier, NULL);
    if (is_within_noise(earlier, c)) return earlier;
  }
  return c;
}

static weft_status run_search(search *s, weft_call_options *choice, weft_tuned *found) {
  weft_call_options nothing = ask(s, NULL, 0, 0);
  weft_timing alone;
  WEFT_TRY(time_calls(s, &nothing, (effort){0, 1, 1}, &alone));
  s->usual = alone.least;
  candidate *untuned = try_candidate(s, nothing);
  if (!untuned) return s->status == WEFT_OK ? WEFT_UNSUPPORTED : s->status;
  candidate *before = try_candidate(s, ask(s, choice->algorithm, choice->blocks, choice->threads));
  try_algorithms(s);

  s->usual = time_of(untuned);
  if (is_hopeless(s, before)) before = NULL;
  candidate *fastest = time_finalist(s, before, time_finalist(s, untuned, NULL));
  for (int i = 0; i < FINALISTS; i++) fastest = time_finalist(s, fastest_left(s), fastest);
  if (!fastest || s->status != WEFT_OK) return s->status;

  candidate *kept = is_within_noise(untuned, fastest)  ? untuned
                    : is_within_noise(before, fastest) ? before
                                                       : first_of_equals(s, fastest);
  WEFT_TRY(s->status);
  if (time_of(kept) < time_of(fastest)) fastest = kept;
  *choice = kept->asked;
  found->tried = s->count;
  found->untuned = untuned->ran;
  found->fastest = fastest->ran;
  found->kept = kept->ran;
  return WEFT_OK;
}

weft_status weft_tuning_search(const tuning_bench *bench, const weft_call *call, weft_call_options *choice,
                               weft_tuned *found) {
  size_t algorithms = 0;
  while (weft_algorithm_name(bench->coll, call->collective, (int)algorithms)) algorithms++;
  search s = {bench, call, 1, calloc(algorithms * (BLOCK_SIZES + 1) * (MOST_GRID_SIZES + 1) + 3, sizeof(candidate))};
  if (!s.candidates) return weft_abort_for_memory(weft_coll_comm(bench->coll), "tune");
  weft_status status = run_search(&s, choice, found);
  free(s.candidates);
  return status;
}
