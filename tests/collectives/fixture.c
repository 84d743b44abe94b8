#include "tests/collectives/fixture.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { GUARD = 0xa5 };

/* For what computes the expected bytes, in memory of its own thread. That is much of a suite's work. */
#define UNWATCHED __attribute__((no_sanitize("thread")))

/* Ranks without peer access can register nothing, and get one more ordinary window. */
static void make_read_only_window(fixture *f) {
  weft_window **window = &f->windows[READ_ONLY_WINDOW];
  if (weft_comm_topology(f->r->comm)->link == WEFT_LINK_HOST)
    return OK(weft_window_alloc(f->r->comm, 2 * f->half, window));
  void *data;
  weft_offer *offer;
  OK(weft_alloc(2 * f->half, &data));
  OK(weft_export(data, 1, &offer, &(weft_handle){{0}}));
  weft_withdraw(offer);
  OK(weft_window_register(f->r->comm, data, 2 * f->half, window));
  OK(weft_free(data));
}

fixture set_up(rank *r, size_t bytes, weft_coll_options options) {
  fixture f = {r, .half = roundup(bytes + (size_t)3 * GUARD_BYTES, 256)};
  options.size = sizeof options;
  if (!options.scratch_bytes && !weft_setting("WEFT_SCRATCH_BYTES") && on_cpu()) options.scratch_bytes = 4 << 20;
  OK(weft_coll_create(r->comm, &options, &f.coll));
  OK(weft_alloc(2 * f.half, (void **)&f.memories[PLAIN]));
  OK(weft_alloc(sizeof(uint64_t), &f.factor));
  for (memory m = WINDOW; m < READ_ONLY_WINDOW; m++) OK(weft_window_alloc(r->comm, 2 * f.half, &f.windows[m]));
  make_read_only_window(&f);
  for (memory m = WINDOW; m < MEMORIES; m++) f.memories[m] = weft_window_local(f.windows[m]);
  return f;
}

void tear_down(fixture *f) {
  OK(weft_stream_synchronize(f->r->stream));
  weft_coll_destroy(f->coll);
  OK(weft_free(f->memories[PLAIN]));
  OK(weft_free(f->factor));
  for (memory m = WINDOW; m < MEMORIES; m++) weft_window_destroy(f->windows[m]);
}

const char *nth_algorithm(const fixture *f, weft_collective collective, uint64_t n) {
  int count = 1;
  while (weft_algorithm_name(f->coll, collective, count)) count++;
  return weft_algorithm_name(f->coll, collective, (int)(n % count));
}

/* One of this rank's two buffers. All of it is in elements. */
typedef struct side {
  bool has_parts;
  int parts; /* 0 if the rank has no use for it */
  size_t length, counts[MOST_TEST_RANKS], offsets[MOST_TEST_RANKS];
} side;

uint64_t extreme_value(const trial *t, int owner, size_t index) {
  return extreme_integer(mix(index << 16 | owner), index, t->type);
}

size_t count_of(const trial *t, int owner) {
  uint64_t random = mix(t->seed * MOST_TEST_RANKS + owner);
  return !t->uneven || random % 4 == 0 ? t->count : random % 4 == 1 ? 0 : random / 4 % (t->count + 1);
}

/* Uneven parts follow each other, or lie with gaps and in an order that differs on each rank. */
static bool packed(const trial *t) { return !t->uneven || t->seed % 2; }

static void lay_out(const fixture *f, const trial *t, bool output, side *s) {
  weft_collective c = t->collective;
  int own = f->r->index, ranks = f->r->count;
  bool unused = c == WEFT_BARRIER || ((output ? weft_to_root(c) : weft_from_root(c)) && own != t->root);
  s->has_parts = output ? weft_out_has_parts(c) : weft_in_has_parts(c);
  s->parts = unused ? 0 : s->has_parts ? ranks : 1;
  s->length = 0;
  for (int p = 0; p < s->parts; p++) {
    s->counts[p] = count_of(t, s->has_parts ? p : own);
    s->offsets[p] = packed(t) || !s->has_parts ? s->length : (p + own) % ranks * t->count;
    s->length = MAX(s->length, s->offsets[p] + s->counts[p]);
  }
}

/* In place, both buffers lie in the input's memory, and the smaller is this rank's part of the larger. */
static char *start_of(const fixture *f, const trial *t, bool output) {
  if (output && !t->in_place) return f->memories[t->out] + f->half + GUARD_BYTES + t->out_offset;
  return f->memories[t->in] + GUARD_BYTES + t->in_offset;
}

static size_t shift_of(const fixture *f, const trial *t, bool output) {
  side own, other;
  lay_out(f, t, output, &own);
  lay_out(f, t, !output, &other);
  return t->in_place && other.has_parts && other.parts && !own.has_parts ? other.offsets[f->r->index] : 0;
}

static char *buffer_of(const fixture *f, const trial *t, bool output) {
  return start_of(f, t, output) + shift_of(f, t, output) * weft_type_bytes(t->type);
}

char *input_of(const fixture *f, const trial *t) { return buffer_of(f, t, false); }
char *output_of(const fixture *f, const trial *t) { return buffer_of(f, t, true); }

UNWATCHED static uint64_t value_of(const trial *t, int owner, int part, size_t element) {
  size_t index = part * t->count + element;
  return t->value ? t->value(t, owner, index)
                  : random_element(mix((t->seed << 44) + ((uint64_t)owner << 33) + index), t->type);
}

uint64_t factor_of(const trial *t, int owner) { return random_element(mix(~t->seed * 1024 + owner), t->type); }

typedef enum state { BEFORE, AFTER, FAILED } state;

UNWATCHED static void write_output(const fixture *f, const trial *t, const side *out, state when, char *data) {
  weft_collective c = t->collective;
  int ranks = f->r->count, part = weft_in_has_parts(c) ? f->r->index : 0, domains[MOST_TEST_RANKS];
  uint64_t operands[MOST_TEST_RANKS], factors[MOST_TEST_RANKS];
  for (int r = 0; r < ranks; r++) domains[r] = weft_comm_domain(f->r->comm, r), factors[r] = factor_of(t, r);
  weft_reduction how = {t->type, t->op, t->accumulation};
  for (int p = 0; p < out->parts; p++) {
    if (when == FAILED && t->in_place && !weft_reduces(c) && (out->has_parts ? p : t->root) == f->r->index) continue;
    for (size_t i = 0; i < out->counts[p]; i++) {
      for (int r = 0; r < ranks && weft_reduces(c) && when == AFTER; r++) operands[r] = value_of(t, r, part, i);
      uint64_t bits = when == FAILED    ? (weft_is_fnuz(t->type) ? 0x80 : UINT64_MAX)
                      : weft_reduces(c) ? reduce_over_ranks(operands, factors, domains, ranks, how, t->f32_wire)
                                        : value_of(t, out->has_parts ? p : t->root, part, i);
      set_element(data, out->offsets[p] + i, t->type, bits);
    }
  }
}

/* What the input's or the output's memory should hold, from one guard to the other. For the caller to free. */
UNWATCHED static char *image_of(const fixture *f, const trial *t, bool output, state when, size_t *bytes) {
  side in, out;
  lay_out(f, t, false, &in);
  lay_out(f, t, true, &out);
  size_t element = weft_type_bytes(t->type), in_shift = shift_of(f, t, false);
  *bytes = element * (t->in_place ? MAX(in.length, out.length)
                      : output    ? out.length
                                  : in.length) +
           (size_t)2 * GUARD_BYTES;
  char *image = memset(malloc(*bytes), GUARD, *bytes), *data = image + GUARD_BYTES;
  for (int p = 0; p < in.parts && !output; p++)
    for (size_t i = 0; i < in.counts[p]; i++)
      set_element(data, in_shift + in.offsets[p] + i, t->type, value_of(t, f->r->index, p, i));
  if (when != BEFORE && (output || t->in_place)) write_output(f, t, &out, when, data + shift_of(f, t, true) * element);
  return image;
}

void prepare(const fixture *f, const trial *t) {
  for (int output = 0; output <= !t->in_place; output++) {
    size_t bytes;
    char *image = image_of(f, t, output, BEFORE, &bytes);
    upload(f->r, start_of(f, t, output) - GUARD_BYTES, image, bytes);
    free(image);
  }
  if (t->factor_on_device) upload(f->r, f->factor, &(uint64_t){factor_of(t, f->r->index)}, sizeof(uint64_t));
}

weft_status start(const fixture *f, const trial *t, weft_stream stream) {
  uint64_t factor = factor_of(t, f->r->index);
  weft_call_options options = {
      sizeof options,  t->algorithm, t->blocks,           t->threads,
      t->accumulation, t->f32_wire,  t->factor_on_device, t->factor_on_device ? f->factor : &factor,
      t->extra};
  bool needed = t->algorithm || t->blocks || t->threads || t->accumulation || t->f32_wire || t->extra ||
                t->op == WEFT_PREMULTIPLIED_SUM;
  const weft_call_options *o = needed ? &options : NULL;
  side larger;
  lay_out(f, t, weft_out_has_parts(t->collective), &larger);
  weft_parts parts = {larger.counts, packed(t) ? NULL : larger.offsets};
  char *in = input_of(f, t), *out = output_of(f, t);
  switch (t->collective) {
    case WEFT_ALLREDUCE: return weft_allreduce(f->coll, in, out, t->count, t->type, t->op, stream, o);
    case WEFT_REDUCE: return weft_reduce(f->coll, in, out, t->count, t->type, t->op, t->root, stream, o);
    case WEFT_BROADCAST: return weft_broadcast(f->coll, in, out, t->count, t->type, t->root, stream, o);
    case WEFT_GATHER: return weft_gather(f->coll, in, out, t->count, t->type, t->root, stream, o);
    case WEFT_SCATTER: return weft_scatter(f->coll, in, out, t->count, t->type, t->root, stream, o);
    case WEFT_ALLTOALL: return weft_alltoall(f->coll, in, out, t->count, t->type, stream, o);
    case WEFT_ALLGATHER:
      return t->uneven ? weft_allgatherv(f->coll, in, out, parts, t->type, stream, o)
                       : weft_allgather(f->coll, in, out, t->count, t->type, stream, o);
    case WEFT_REDUCE_SCATTER:
      return t->uneven ? weft_reduce_scatterv(f->coll, in, parts, out, t->type, t->op, stream, o)
                       : weft_reduce_scatter(f->coll, in, out, t->count, t->type, t->op, stream, o);
    default: return weft_coll_barrier(f->coll, stream, o);
  }
}

static void compare(const fixture *f, const trial *t, state when) {
  for (int output = 0; output <= !t->in_place; output++) {
    size_t bytes, at = 0, element = weft_type_bytes(t->type);
    char *wanted = image_of(f, t, output, when, &bytes), *got = malloc(bytes);
    download(f->r, got, start_of(f, t, output) - GUARD_BYTES, bytes);
    if (when == AFTER) OK(weft_comm_status(f->r->comm));
    bool same = !memcmp(got, wanted, bytes);
    while (!same && !memcmp(got + at * element, wanted + at * element, element)) at++;
    EXPECT_THAT(same,
                "element %ld of the %s is %#lx, not %#lx (%s%s of %zu x %s, %s, accumulation %d, root %d, by %s on %d "
                "x %d, seed %lu)",
                (long)(at - GUARD_BYTES / element),
                t->in_place ? "buffer"
                : output    ? "output"
                            : "input",
                element_at(got, at, t->type), element_at(wanted, at, t->type), weft_collective_name(t->collective),
                t->uneven ? "v" : "", t->count, weft_type_name(t->type), weft_op_name(t->op), t->accumulation, t->root,
                t->algorithm ?: "default", t->blocks, t->threads, t->seed);
    free(got);
    free(wanted);
  }
}

void verify(const fixture *f, const trial *t) { compare(f, t, AFTER); }
void verify_failed(const fixture *f, const trial *t) { compare(f, t, FAILED); }

void check_trial(const fixture *f, trial t) {
  prepare(f, &t);
  OK(start(f, &t, f->r->stream));
  verify(f, &t);
}

weft_graph *capture_trial(const fixture *f, const trial *t) {
  weft_graph *graph;
  OK(weft_graph_begin(f->r->stream));
  OK(start(f, t, f->r->stream));
  OK(weft_graph_end(f->r->stream, &graph));
  return graph;
}

/* The failure may be known by the time the launch returns, or only later. */
void run_doomed(const fixture *f, const trial *t) {
  prepare(f, t);
  weft_graph *graph = capture_trial(f, t);
  meet(f->r);
  for (int replay = 0; replay < 2; replay++) { /* the second shows that the failure is final */
    prepare(f, t);
    OK(weft_graph_launch(graph, f->r->stream));
    verify_failed(f, t);
  }
  weft_graph_destroy(graph);
}
