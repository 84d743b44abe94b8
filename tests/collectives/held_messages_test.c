/* Messages of a rank that is held up while another fails carry no wrong value, either way. */
#include <weft/messages.h>

#include "tests/collectives/held_rank.h"

enum { RANKS = 3 };

/* Each round is a call with buffers of its own. */
typedef struct traffic {
  size_t count; /* of a message */
  int rounds;
  bool all_to_all; /* or else a ring */
} traffic;

static size_t parts_of(const traffic *t) { return t->all_to_all ? RANKS : 1; }
static size_t total_of(const traffic *t) { return t->rounds * parts_of(t) * t->count; }
static uint32_t *inputs(const fixture *f) { return (uint32_t *)f->memories[PLAIN]; }
static uint32_t *outputs(const fixture *f) { return (uint32_t *)(f->memories[PLAIN] + f->half); }
static uint32_t value_at(int owner, size_t index) { return (uint32_t)(index * RANKS + owner); }

static void fill_inputs(const fixture *f, const void *t) {
  for (size_t i = 0; i < total_of(t); i++) inputs(f)[i] = value_at(f->r->index, i);
}

static void enqueue_rounds(const fixture *f, const void *context) {
  const traffic *t = context;
  int own = f->r->index;
  weft_parts parts = {(size_t[RANKS]){t->count, t->count, t->count}};
  for (size_t at = 0; at < total_of(t); at += parts_of(t) * t->count) {
    uint32_t *in = inputs(f) + at, *out = outputs(f) + at;
    weft_message ring[] = {{(own + 1) % RANKS, in, t->count * sizeof *in, WEFT_SEND},
                           {(own + RANKS - 1) % RANKS, out, t->count * sizeof *out, WEFT_RECEIVE}};
    weft_call_options options = {sizeof options, .blocks = 1};
    OK(t->all_to_all ? weft_alltoallv(f->coll, in, parts, out, parts, WEFT_F32, f->r->stream, &options)
                     : weft_sendrecv(f->coll, ring, 2, f->r->stream, &options));
  }
}

static void verify_rounds(const fixture *f, const void *context) {
  const traffic *t = context;
  int own = f->r->index;
  OK(weft_stream_synchronize(f->r->stream));
  for (size_t i = 0; i < total_of(t); i++) {
    int source = t->all_to_all ? (int)(i / t->count % RANKS) : (own + RANKS - 1) % RANKS;
    EXPECT(outputs(f)[i] == value_at(source, t->all_to_all ? i - source * t->count + own * t->count : i));
  }
}

static void reuse_inputs(const fixture *f, const void *t) {
  (void)t;
  OK(weft_memset(inputs(f), 0x3c, f->half, f->r->stream));
}

/* Short messages travel as packets, and long ones raw and in pieces. */
static void hold_messages(rank *r) {
  static const traffic cases[] = {{24, 6}, {24, 6, true}, {4400, 3}, {4400, 2, true}};
  const traffic *t = &cases[r->argument];
  hold_at_each_step(
      r, (held_call){t->all_to_all ? "alltoallv" : "sendrecv", PLAIN, sizeof(uint32_t), t, NULL, fill_inputs,
                     enqueue_rounds, verify_rounds, reuse_inputs, HELD_BYTES + total_of(t) * sizeof(uint32_t)});
}

Test(a_held_rank, in_messages_of_a_domain) {
  for (int which = 0; which < 4; which++) RUN(hold_messages, RANKS, which);
}

Test(a_held_rank, in_messages_across_domains) {
  for (int which = 1; which < 3; which++) RUN(hold_messages, RANKS, which, .domains = "011");
}
