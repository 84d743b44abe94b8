/* weft_coll_tune: searches each case, and turns the choices into entries of a table. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/measure.h>
#include <weft/support.h>
#include <weft/weft.h>

#include "algorithms/collectives/launch/calls.h"
#include "algorithms/collectives/select/table.h"
#include "algorithms/collectives/tuning/buffers.h"
#include "algorithms/collectives/tuning/search.h"
#include "algorithms/collectives/tuning/tuning.h"

enum { ALL_COLLECTIVES = (1 << WEFT_COLLECTIVES) - 1 };

typedef struct run {
  weft_coll *coll;
  weft_comm *comm;
  weft_tune_options options;
  size_t usual_sizes[64];
  tuning_buffers buffers;
  weft_stream stream;
  tuning_results results;
} run;

static weft_status read_tune_options(run *r, const weft_tune_options *given) {
  weft_tune_options *o = &r->options;
  WEFT_TRY(weft_options_read(given, o, sizeof *o));
  WEFT_REQUIRE(o->collectives <= ALL_COLLECTIVES, "collectives is %#x; set only bits 1 << c of a weft_collective",
               o->collectives);
  WEFT_REQUIRE(o->size_count >= 0 && !o->size_count == !o->sizes, "give both sizes and size_count, or neither");
  WEFT_REQUIRE(weft_type_name(o->type), "%d is not a weft_type", o->type);
  WEFT_TRY(weft_check_memory_kind(o->memory));
  WEFT_REQUIRE(!o->windows || !o->memory || o->memory == WEFT_MEMORY_WINDOWS,
               "cannot time windows for %s memory; ask for one of the two", weft_memory_kind_name(o->memory));
  WEFT_REQUIRE(!o->captured || !o->eager, "cannot tune for captured and for eager calls at once; tune twice");
  WEFT_REQUIRE(!weft_setting("WEFT_ALGORITHM"),
               "WEFT_ALGORITHM hides the model's choice, and any table; unset it to tune");
  if (!o->collectives) o->collectives = ALL_COLLECTIVES;
  if (!o->sizes) {
    o->sizes = r->usual_sizes;
    for (size_t bytes = WEFT_TUNE_LEAST_BYTES; bytes <= WEFT_TUNE_MOST_BYTES; bytes *= 2)
      r->usual_sizes[o->size_count++] = bytes;
  }
  for (int i = 0; i < o->size_count; i++)
    WEFT_REQUIRE(o->sizes[i] > (i ? o->sizes[i - 1] : 0) && o->sizes[i] <= (size_t)1 << 48,
                 "cannot tune for %zu bytes there; give sizes from 1 that ascend, and that memory can hold",
                 o->sizes[i]);
  return WEFT_OK;
}

static weft_status save(const run *r) {
  if (!r->options.path || weft_comm_rank(r->comm) != 0) return WEFT_OK;
  return weft_tuning_save(r->coll, r->options.path, r->results);
}

static weft_status prepare_rank(run *r, const weft_tune_options *given) {
  WEFT_TRY(read_tune_options(r, given));
  WEFT_TRY(save(r)); /* with no results yet, a rehearsal */
  r->results.entries = calloc(r->options.size_count, WEFT_COLLECTIVES * sizeof *r->results.entries);
  WEFT_ENSURE(r->results.entries, "tune");
  return weft_stream_create(&r->stream);
}

static weft_status prepare_ranks(run *r, const weft_tune_options *given) {
  const weft_tune_options *o = &r->options;
  weft_status prepared = prepare_rank(r, given);
  uint8_t kinds[] = {o->type, o->windows, o->exhaustive, o->memory, o->captured, o->eager};
  uint64_t digest = weft_hash(weft_hash(WEFT_HASH_START, &o->collectives, sizeof o->collectives), kinds, sizeof kinds);
  if (prepared == WEFT_OK) digest = weft_hash(digest, o->sizes, o->size_count * sizeof *o->sizes);
  int odd_rank;
  WEFT_TRY(weft_tuning_compare(r->comm, prepared, digest, &odd_rank));
  WEFT_TRY(prepared);
  if (odd_rank)
    return WEFT_ERROR(WEFT_MISMATCH, "ranks 0 and %d ask to tune different things; give all the same options",
                      odd_rank);
  WEFT_TRY(weft_tuning_buffers_create(r->comm, o, r->stream, &r->buffers));
  return weft_coll_barrier(r->coll, r->stream, NULL); /* an eager call follows the earlier ones; a graph would not */
}

/* Where the reach of size `i` starts: about halfway from the size before by ratio, at a round number. Tuning that
 * covers one end of the usual sizes speaks for all beyond it. */
static size_t boundary(const weft_tune_options *o, int i) {
  if (i == 0) return o->sizes[0] <= WEFT_TUNE_LEAST_BYTES ? 0 : o->sizes[0] / 4 * 3;
  size_t below = o->sizes[i - 1];
  if (i == o->size_count) return below >= WEFT_TUNE_MOST_BYTES ? SIZE_MAX : below + howmany(below, 2);
  size_t middle = (size_t)sqrt((double)below * (double)o->sizes[i]) + 1, unit = 1;
  while (middle / unit >= 4) unit *= 2;
  size_t round = roundup(middle, unit);
  return round < o->sizes[i] ? round : MIN(middle, o->sizes[i]);
}

static bool same_choice(const tuning_entry *a, const tuning_entry *b) {
  return a->collective == b->collective && !strcmp(a->algorithm, b->algorithm) && a->blocks == b->blocks &&
         a->threads == b->threads;
}

static void add_results(run *r, weft_collective collective, size_t from, size_t to, const weft_call_options *kept) {
  const weft_tune_options *o = &r->options;
  tuning_launch launch = o->eager ? TUNING_EAGER : o->captured ? TUNING_CAPTURED : TUNING_ANY_LAUNCH;
  tuning_entry entry = {from, to, collective, kept->blocks, kept->threads, .only = {o->memory, launch}};
  if (kept->algorithm) {
    snprintf(entry.algorithm, sizeof entry.algorithm, "%s", kept->algorithm);
    entry.users = !weft_built_in_name(weft_table_find(r->coll, collective, kept->algorithm)->id);
  }
  tuning_entry *next = &r->results.entries[r->results.count];
  if (r->results.count && same_choice(&next[-1], &entry)) next[-1].to = to;
  else *next = entry, r->results.count++;
}

static int cases_of(const weft_tune_options *o, weft_collective collective) {
  return !(o->collectives >> collective & 1) ? 0 : collective == WEFT_BARRIER ? 1 : o->size_count;
}

static weft_status search_cases(run *r) {
  const weft_tune_options *o = &r->options;
  tuning_bench bench = {r->coll, r->stream, o};
  weft_tuned found = {0};
  for (weft_collective c = 0; c < WEFT_COLLECTIVES; c++) found.total += cases_of(o, c);
  for (weft_collective c = 0; c < WEFT_COLLECTIVES; c++) {
    weft_call_options kept = {0};
    for (int i = 0; i < cases_of(o, c); i++) {
      found = (weft_tuned){found.done + 1, found.total, c, c == WEFT_BARRIER ? 0 : o->sizes[i]};
      size_t count = weft_count_of_size(c, o->type, weft_comm_ranks(r->comm), found.bytes);
      weft_call call = {c, r->buffers.in, r->buffers.out, count, o->type, WEFT_SUM};
      WEFT_TRY(weft_tuning_search(&bench, &call, &kept, &found));
      if (c == WEFT_BARRIER) add_results(r, c, 0, SIZE_MAX, &kept);
      else add_results(r, c, boundary(o, i), boundary(o, i + 1), &kept);
      if (o->progress) o->progress(o->context, &found);
    }
  }
  return WEFT_OK;
}

static weft_status tune(run *r, const weft_tune_options *options) {
  WEFT_TRY(prepare_ranks(r, options));
  tuning in_use = r->coll->tuning;
  r->coll->tuning = (tuning){0}; /* so that the model's choice is the one to beat */
  r->coll->ignores_registrations = !r->buffers.registration;
  weft_status status = search_cases(r);
  r->coll->ignores_registrations = false;
  r->coll->tuning = in_use;
  WEFT_TRY(status);
  WEFT_TRY(weft_tuning_add(r->coll, r->results));
  return weft_bootstrap_agree(weft_comm_bootstrap(r->comm), save(r));
}

weft_status weft_coll_tune(weft_coll *coll, const weft_tune_options *options) {
  WEFT_REQUIRE(coll, "weft_coll_tune needs a coll");
  run r = {coll, weft_coll_comm(coll)};
  WEFT_ON_DEVICE(weft_comm_device(r.comm));
  weft_status status = tune(&r, options);
  if (r.stream) weft_stream_synchronize(r.stream);
  weft_stream_destroy(r.stream);
  weft_tuning_buffers_destroy(r.comm, &r.buffers);
  free(r.results.entries);
  return status;
}
