#include "tests/moe/fixture.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { GUARD_BYTES = 32, POISON = 0x5a };

fixture set_up(rank *r, size_t bytes, weft_moe_options options) {
  fixture f = {r, .plain.bytes = bytes, .windowed.bytes = bytes};
  options.size = sizeof options;
  OK(weft_alloc(bytes, (void **)&f.plain.base));
  OK(weft_window_alloc(r->comm, bytes, &f.window));
  f.windowed.base = weft_window_local(f.window);
  OK(weft_moe_create(r->comm, &options, &f.moe));
  return f;
}

void tear_down(fixture *f) {
  OK(weft_stream_synchronize(f->r->stream));
  meet(f->r);
  weft_moe_destroy(f->moe);
  weft_window_destroy(f->window);
  OK(weft_free(f->plain.base));
}

array take_array(arena *from, size_t bytes) {
  array a = {from->base + from->used, malloc(bytes + GUARD_BYTES), bytes};
  from->used += roundup(bytes + GUARD_BYTES, 16);
  EXPECT_THAT(a.host && from->used <= from->bytes, "the arena needs %zu bytes or more", from->used);
  memset(a.host, POISON, bytes + GUARD_BYTES);
  return a;
}

void fill_array(const fixture *f, const array *a) { upload(f->r, a->device, a->host, a->bytes + GUARD_BYTES); }

static char *fetch(const fixture *f, const array *a) {
  char *got = malloc(a->bytes + GUARD_BYTES);
  EXPECT(got);
  download(f->r, got, a->device, a->bytes + GUARD_BYTES);
  return got;
}

void check_array(const fixture *f, const array *a, const char *name) {
  char *got = fetch(f, a);
  OK(weft_comm_status(f->r->comm));
  size_t at = 0;
  if (memcmp(got, a->host, a->bytes + GUARD_BYTES) != 0) {
    while (got[at] == a->host[at]) at++;
    rank_fail(__FILE__, __LINE__, "byte %zu of %zu of %s is %#x, not %#x", at, a->bytes, name, (uint8_t)got[at],
              (uint8_t)a->host[at]);
  }
  free(got);
}

static size_t count_scales(const trial *t) {
  return t->format == WEFT_MOE_BF16 ? 0 : howmany(t->hidden, WEFT_MOE_SCALED_VALUES);
}

static size_t scale_words(const trial *t) {
  return howmany(count_scales(t), t->format == WEFT_MOE_QUANTIZE_E8M0 ? 4 : 1);
}

static void *element(const run *x, int which, size_t index, size_t bytes) {
  return x->arrays[which].host + index * bytes;
}

/* NULL if it is empty, as a framework would give it. */
static void *on_device(const run *x, int which) { return x->arrays[which].bytes ? x->arrays[which].device : NULL; }

static void expect_own_token(run *x, int token) {
  const trial *t = &x->t;
  const rank *r = x->f->r;
  size_t wide = 2 * (size_t)t->hidden, first = (size_t)token * t->routes;
  int64_t *routes = element(x, ROUTES, first, 8), *kept = element(x, KEPT_ROUTES, first, 8);
  routes_of(t, r->count, r->index, token, routes);
  for (int k = 0; k < t->routes; k++) {
    float weight = *(float *)element(x, WEIGHTS, first + k, 4) = weight_of(t, r->index, token, k);
    if (t->masked) kept[k] = k == 1 ? -1 : routes[k];
    if (!t->by_expert) *(float *)element(x, SUM_WEIGHTS, first + k, 4) = routes[k] < 0 ? 0 : weight;
  }
  if (t->format != WEFT_MOE_E4M3) token_row(t, r->index, token, element(x, IN, token, wide));
  else
    quantized_row(t, r->index, token, element(x, IN, token, t->hidden), element(x, SCALES, token, 4 * count_scales(t)));
  for (int i = 0; i < t->biases; i++) made_row(t, -1 - i, r->index, token, element(x, BIAS + i, token, wide));
  combined_row(t, r, token, element(x, SUMS, token, wide));
}

static void expect_quantized(run *x, arrival a) {
  const trial *t = &x->t;
  size_t rows = (size_t)x->f->r->count * t->max_tokens, words = scale_words(t);
  uint32_t scales[WEFT_MOE_MAX_HIDDEN / WEFT_MOE_SCALED_VALUES] = {0};
  float given[sizeof scales / sizeof *scales];
  quantized_row(t, a.source, a.token, element(x, ROWS, a.row, t->hidden), given);
  memcpy(scales, given, count_scales(t) * sizeof *given);
  for (size_t w = 0; w < words; w++) {
    uint32_t *word =
        element(x, ROW_SCALES, t->by_expert ? (a.row / rows * words + w) * rows + a.row % rows : a.row * words + w, 4);
    *word = scales[w];
    for (int i = 0; i < 4 && t->format == WEFT_MOE_QUANTIZE_E8M0; i++) ((uint8_t *)word)[i] = scales[4 * w + i] >> 23;
  }
}

static void expect_arrival(run *x, arrival a) {
  const trial *t = &x->t;
  const rank *r = x->f->r;
  int64_t routes[WEFT_MOE_MAX_ROUTES], local = t->experts / r->count;
  if (t->format == WEFT_MOE_BF16) token_row(t, a.source, a.token, element(x, ROWS, a.row, 2 * (size_t)t->hidden));
  else expect_quantized(x, a);
  made_row(t, a.maker, a.source, a.token, element(x, MADE, a.row, 2 * (size_t)t->hidden));
  routes_of(t, r->count, a.source, a.token, routes);
  for (int k = 0; k < t->routes && !t->by_expert; k++) {
    if (routes[k] < 0 || routes[k] / local != r->index) continue;
    *(int64_t *)element(x, ROW_ROUTES, a.row * t->routes + k, 8) = routes[k] % local;
    *(float *)element(x, ROW_WEIGHTS, a.row * t->routes + k, 4) = weight_of(t, a.source, a.token, k);
  }
}

void reload(run *x, uint64_t seed) {
  const rank *r = x->f->r;
  array *arrays = x->arrays;
  x->t.seed = seed;
  for (int i = FIRST_OUTPUT; i < ARRAYS; i++) {
    memset(arrays[i].host, POISON, arrays[i].bytes);
    fill_array(x->f, &arrays[i]);
  }
  memset(arrays[ROW_ROUTES].host, 0xff, arrays[ROW_ROUTES].bytes);
  memset(arrays[ROW_WEIGHTS].host, 0, arrays[ROW_WEIGHTS].bytes);
  for (int token = 0; token < x->batch.tokens; token++) expect_own_token(x, token);
  arrival *arrivals = calloc((size_t)r->count * x->t.max_tokens * x->t.routes, sizeof *arrivals);
  EXPECT(arrivals);
  size_t count = list_arrivals(&x->t, r, arrivals, (int32_t *)arrays[COUNTS].host);
  for (size_t i = 0; i < count; i++) expect_arrival(x, arrivals[i]);
  free(arrivals);
  for (int i = 0; i < FIRST_OUTPUT; i++) fill_array(x->f, &arrays[i]);
}

static void take_arrays(run *x, size_t rows) {
  const trial *t = &x->t;
  const rank *r = x->f->r;
  size_t tokens = x->batch.tokens, wide = 2 * (size_t)t->hidden, routes = t->routes, handle;
  bool given_e4m3 = t->format == WEFT_MOE_E4M3, by_rank = !t->by_expert;
  OK(weft_moe_handle_bytes(x->f->moe, &x->batch, &handle));
  size_t bytes[ARRAYS] = {
      [IN] = tokens * wide >> given_e4m3,
      [SCALES] = given_e4m3 * tokens * count_scales(t) * 4,
      [ROUTES] = tokens * routes * 8,
      [WEIGHTS] = tokens * routes * 4,
      [KEPT_ROUTES] = t->masked * tokens * routes * 8,
      [MADE] = rows * wide,
      [BIAS] = (t->biases > 0) * tokens * wide,
      [OTHER_BIAS] = (t->biases > 1) * tokens * wide,
      [HANDLE] = handle,
      [COUNTS] = (size_t)(t->experts / r->count + 1) * 4,
      [ROWS] = rows * wide >> (t->format != WEFT_MOE_BF16),
      [ROW_SCALES] = rows * scale_words(t) * 4,
      [ROW_ROUTES] = by_rank * rows * routes * 8,
      [ROW_WEIGHTS] = by_rank * rows * routes * 4,
      [SUMS] = tokens * wide,
      [SUM_WEIGHTS] = by_rank * tokens * routes * 4,
  };
  bool in_window[ARRAYS] = {[MADE] = t->lenders >> r->index & 1, [ROWS] = t->direct};
  for (int i = 0; i < ARRAYS; i++) x->arrays[i] = take_array(in_window[i] ? &x->f->windowed : &x->f->plain, bytes[i]);
}

static void make_arguments(run *x, size_t rows) {
  const trial *t = &x->t;
  x->batch.handle = on_device(x, HANDLE);
  x->dispatch = (weft_moe_dispatch_args){sizeof x->dispatch,
                                         t->hidden,
                                         t->format,
                                         on_device(x, IN),
                                         on_device(x, SCALES),
                                         .weights = t->by_expert ? NULL : on_device(x, WEIGHTS),
                                         .output = on_device(x, ROWS),
                                         .out_scales = on_device(x, ROW_SCALES),
                                         .out_routes = on_device(x, ROW_ROUTES),
                                         .out_weights = on_device(x, ROW_WEIGHTS),
                                         .rows = rows,
                                         .blocks = t->blocks,
                                         .direct = t->direct,
                                         .route = !t->routed_apart,
                                         .routes = t->routed_apart ? NULL : on_device(x, ROUTES),
                                         .counts = t->routed_apart ? NULL : on_device(x, COUNTS),
                                         .ticket = t->split ? &x->dispatched : NULL};
  x->combine = (weft_moe_combine_args){sizeof x->combine,
                                       t->hidden,
                                       on_device(x, MADE),
                                       rows,
                                       on_device(x, SUMS),
                                       .biases = {on_device(x, BIAS), on_device(x, OTHER_BIAS)},
                                       .weights = t->by_expert ? on_device(x, WEIGHTS) : NULL,
                                       .routes = on_device(x, KEPT_ROUTES),
                                       .in_weights = on_device(x, ROW_WEIGHTS),
                                       .out_weights = on_device(x, SUM_WEIGHTS),
                                       .blocks = t->blocks,
                                       .input_stays = t->lenders,
                                       .ticket = t->split ? &x->combined : NULL};
}

run *prepare(fixture *f, trial t) {
  const rank *r = f->r;
  run *x = calloc(1, sizeof *x);
  EXPECT(x);
  for (int source = 0; source < r->count; source++) t.max_tokens = MAX(t.max_tokens, MAX(tokens_of(&t, source), 1));
  *x = (run){f, t,
             .batch = {sizeof x->batch, NULL, tokens_of(&t, r->index), t.max_tokens, t.routes, t.experts, t.alignment,
                       t.by_expert}};
  size_t rows = t.by_expert ? (size_t)t.experts * t.max_tokens : 0;
  for (int source = 0; source < r->count && !t.by_expert; source++) rows += tokens_of(&t, source);
  take_arrays(x, rows);
  make_arguments(x, rows);
  reload(x, t.seed);
  return x;
}

weft_status start_dispatch(run *x) {
  weft_stream stream = x->f->r->stream;
  if (x->t.routed_apart)
    WEFT_TRY(weft_moe_route(x->f->moe, &x->batch, on_device(x, ROUTES), on_device(x, COUNTS), stream));
  return weft_moe_dispatch(x->f->moe, &x->batch, &x->dispatch, stream);
}

weft_status start_combine(run *x) { return weft_moe_combine(x->f->moe, &x->batch, &x->combine, x->f->r->stream); }

void queue_calls(run *x) {
  OK(start_dispatch(x));
  if (x->t.split) OK(weft_moe_receive(x->f->moe, x->dispatched, x->f->r->stream));
  OK(start_combine(x));
  if (x->t.split) OK(weft_moe_receive(x->f->moe, x->combined, x->f->r->stream));
}

#define CHECK(x, which) check_array((x)->f, &(x)->arrays[which], #which)

void check_dispatch(const run *x) {
  CHECK(x, COUNTS);
  CHECK(x, ROWS);
  CHECK(x, ROW_SCALES);
  CHECK(x, ROW_ROUTES);
  CHECK(x, ROW_WEIGHTS);
}

void check_combine(const run *x) {
  CHECK(x, SUMS);
  CHECK(x, SUM_WEIGHTS);
}

bool is_poisoned(const run *x, int output) {
  const array *a = &x->arrays[output];
  char *got = fetch(x->f, a);
  bool poisoned = a->bytes;
  for (size_t i = 0; i < a->bytes + GUARD_BYTES; i++) poisoned &= (uint8_t)got[i] == (i < a->bytes ? 0xff : POISON);
  free(got);
  return poisoned;
}

void check_right_or_poisoned(const run *x) {
  for (int i = 0; i < ARRAYS; i++) {
    if (i == MADE || i == HANDLE || (i >= FIRST_OUTPUT && is_poisoned(x, i))) continue;
    char *got = fetch(x->f, &x->arrays[i]);
    EXPECT_THAT(memcmp(got, x->arrays[i].host, x->arrays[i].bytes + GUARD_BYTES) == 0, "array %d is wrong", i);
    free(got);
  }
}

void discard(run *x) {
  x->f->plain.used = x->f->windowed.used = 0;
  for (int i = 0; i < ARRAYS; i++) free(x->arrays[i].host);
  free(x);
}

void check_trial(fixture *f, trial t) {
  run *x = prepare(f, t);
  queue_calls(x);
  check_dispatch(x);
  check_combine(x);
  discard(x);
}
