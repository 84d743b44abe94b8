#include "tests/collectives/fixture.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { GUARD = 0xa5 };

fixture set_up(rank *r, size_t bytes, weft_coll_options options) {
  fixture f = {r, .half = roundup(bytes + (size_t)3 * GUARD_BYTES, 256)};
  options.size = sizeof options;
  if (!options.scratch_bytes && on_cpu()) options.scratch_bytes = 4 << 20;
  OK(weft_coll_create(r->comm, &options, &f.coll));
  OK(weft_alloc(2 * f.half, (void **)&f.memories[PLAIN]));
  for (memory m = WINDOW; m < MEMORIES; m++) {
    OK(weft_window_alloc(r->comm, 2 * f.half, &f.windows[m]));
    f.memories[m] = weft_window_local(f.windows[m]);
  }
  return f;
}

void tear_down(fixture *f) {
  OK(weft_stream_synchronize(f->r->stream));
  weft_coll_destroy(f->coll);
  OK(weft_free(f->memories[PLAIN]));
  for (memory m = WINDOW; m < MEMORIES; m++) weft_window_destroy(f->windows[m]);
}

char *input_of(const fixture *f, const trial *t) { return f->memories[t->in] + GUARD_BYTES + t->in_offset; }

char *output_of(const fixture *f, const trial *t) {
  return t->in_place ? input_of(f, t) : f->memories[t->out] + f->half + GUARD_BYTES + t->out_offset;
}

static size_t bytes_of(const trial *t) { return t->count * weft_type_bytes(t->type); }
static size_t guarded_bytes(const trial *t) { return bytes_of(t) + (size_t)2 * GUARD_BYTES; }

static uint64_t value_of(const trial *t, int owner, size_t index) {
  return t->value ? t->value(t, owner, index)
                  : random_element(mix((t->seed << 40) + ((uint64_t)owner << 33) + index), t->type);
}

void prepare(const fixture *f, const trial *t) {
  char *host = malloc(guarded_bytes(t));
  memset(host, GUARD, guarded_bytes(t));
  upload(f->r, output_of(f, t) - GUARD_BYTES, host, guarded_bytes(t));
  for (size_t i = 0; i < t->count; i++) set_element(host + GUARD_BYTES, i, t->type, value_of(t, f->r->index, i));
  upload(f->r, input_of(f, t) - GUARD_BYTES, host, guarded_bytes(t));
  free(host);
}

weft_status start(const fixture *f, const trial *t, weft_stream stream) {
  weft_call_options options = {sizeof options, t->algorithm, t->blocks, t->threads, t->accumulation};
  return weft_allreduce(f->coll, input_of(f, t), output_of(f, t), t->count, t->type, t->op, stream, &options);
}

/* Returns the data, for the caller to free, once the guards around it have been found intact. */
static char *fetch(const fixture *f, const trial *t, const char *buffer) {
  char *host = malloc(guarded_bytes(t));
  download(f->r, host, buffer - GUARD_BYTES, guarded_bytes(t));
  for (size_t i = 0; i < GUARD_BYTES; i++)
    EXPECT_THAT((uint8_t)host[i] == GUARD && (uint8_t)host[GUARD_BYTES + bytes_of(t) + i] == GUARD,
                "a guard of %zu elements by %s was overwritten", t->count, t->algorithm ? t->algorithm : "default");
  return memmove(host, host + GUARD_BYTES, bytes_of(t));
}

void verify(const fixture *f, const trial *t) {
  char *out = fetch(f, t, output_of(f, t)), *in = fetch(f, t, input_of(f, t));
  OK(weft_comm_status(f->r->comm));
  uint64_t operands[MOST_TEST_RANKS] = {0};
  for (size_t i = 0; i < t->count; i++) {
    uint64_t got = element_at(out, i, t->type);
    for (int r = 0; r < f->r->count; r++) operands[r] = value_of(t, r, i);
    uint64_t wanted = reduce_in_order(operands, f->r->count, (weft_reduction){t->type, t->op, t->accumulation});
    EXPECT_THAT(got == wanted, "element %zu of %zu is %#lx, not %#lx (%s %s, accumulation %d, %s, %d x %d, seed %lu)",
                i, t->count, got, wanted, weft_type_name(t->type), weft_op_name(t->op), t->accumulation,
                t->algorithm ? t->algorithm : "default", t->blocks, t->threads, t->seed);
    EXPECT_THAT(t->in_place || element_at(in, i, t->type) == operands[f->r->index], "input %zu was overwritten", i);
  }
  free(in);
  free(out);
}

void check_trial(const fixture *f, trial t) {
  prepare(f, &t);
  OK(start(f, &t, f->r->stream));
  verify(f, &t);
}

void verify_failed(const fixture *f, const trial *t) {
  char *out = fetch(f, t, output_of(f, t));
  for (size_t i = 0; i < bytes_of(t); i++)
    EXPECT_THAT((uint8_t)out[i] == (weft_is_fnuz(t->type) ? 0x80 : 0xff), "byte %zu of a failed call's output is %#x",
                i, (uint8_t)out[i]);
  free(out);
}
