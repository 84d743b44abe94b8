/* Draws a cell. The arithmetic is all in integers, so that every rank and every machine gets the same one. */
#include <sys/param.h>
#include <weft/tune.h>

#include "tools/bench/bench.h"

/* Each trait has a number of its own, so an option that fixes one leaves the others as they were. */
typedef enum trait {
  OPERATION,
  MEMORY,
  TYPE,
  OP,
  ROOT,
  GROUPED,
  GROUP,
  SCALAR,
  SIZE,
  ODD,
  PLACE,
  MISALIGNED,
  OFFSETS,
  EAGER
} trait;

enum { LARGEST_GROUP = 64, VECTOR_BYTES = 16, USUAL_MULTIPLE = 256 };

/* What programs call most is drawn more often. The rest have a weight of 1. */
static const int operation_weights[32] = {[WEFT_ALLREDUCE] = 4, [WEFT_ALLGATHER] = 2, [WEFT_REDUCE_SCATTER] = 2};
static const int op_weights[32] = {[WEFT_SUM] = 3}, even_weights[32];

static uint64_t bits_of(uint64_t key, trait t) { return scramble(key + t); }
static bool one_in(int n, uint64_t bits) { return bits % n == 0; }

/* The set is not empty. */
static int member_of(uint32_t set, const int *weights, uint64_t bits) {
  int lots[128] = {0}, count = 0;
  FOR_EACH_BIT(member, set) {
    for (int i = 0; i < MAX(weights[member], 1); i++) lots[count++] = member;
  }
  return lots[bits % MAX(count, 1)];
}

/* From `least` to `most`, with each doubling as likely as the next. */
static size_t number_between(size_t least, size_t most, uint64_t bits) {
  int doublings = MAX(63 - __builtin_clzll(most / least), 1), nth = (int)(bits % doublings);
  size_t low = least << nth, high = nth + 1 == doublings ? most : 2 * low - 1;
  return low + scramble(bits) % (high - low + 1);
}

/* A group's calls together are no larger than the largest size, unless each is of the least. */
static size_t draw_count(const bench_options *o, const bench_case *c, uint64_t key) {
  if (o->scalars && one_in(16, bits_of(key, SCALAR))) return 1;
  size_t bytes = number_between(o->least_bytes, MAX(o->most_bytes / c->group, o->least_bytes), bits_of(key, SIZE));
  size_t part = bytes / (weft_has_parts(c->operation) ? c->ranks : 1), element = weft_type_bytes(c->type);
  if (one_in(3, bits_of(key, ODD))) return (MAX(part / element, 1) - 1) | 1;
  size_t multiple = part >= USUAL_MULTIPLE ? USUAL_MULTIPLE : VECTOR_BYTES;
  return MAX(part / multiple, 1) * multiple / element;
}

/* At least one of the two buffers is off the alignment of a vector. In place there is only one. */
static void draw_offsets(bench_case *c, placement where, uint64_t bits) {
  int places = (int)(VECTOR_BYTES / weft_type_bytes(c->type));
  int both = 1 + (int)(bits % ((where == IN_PLACE ? places : places * places) - 1));
  c->out_offset = both % places;
  c->in_offset = where == IN_PLACE ? c->out_offset : both / places;
}

cell draw_cell(const bench *b, int number) {
  const bench_options *o = b->options;
  uint64_t key = scramble(scramble(o->seed) + number);
  bench_case c = {member_of(o->operations, operation_weights, bits_of(key, OPERATION)),
                  member_of(o->memories, even_weights, bits_of(key, MEMORY)),
                  member_of(o->types, even_weights, bits_of(key, TYPE)),
                  WEFT_SUM,
                  o->root,
                  weft_comm_rank(b->comm),
                  weft_comm_ranks(b->comm),
                  .group = o->group,
                  .eager = o->eager == DRAWN ? one_in(2, bits_of(key, EAGER)) : o->eager,
                  .options = {sizeof c.options}};
  if (weft_reduces(c.operation)) {
    c.op = member_of(o->ops, op_weights, bits_of(key, OP));
    c.options.accumulation = o->accumulation;
  }
  if (c.root == DRAWN) c.root = (int)(bits_of(key, ROOT) % c.ranks);
  if (c.group == DRAWN)
    c.group = one_in(5, bits_of(key, GROUPED)) ? (int)number_between(2, LARGEST_GROUP, bits_of(key, GROUP)) : 1;
  c.count = draw_count(o, &c, key);
  c.bytes = weft_size_of_count(c.operation, c.type, c.ranks, c.count);

  /* NCCL's all-to-all gives no defined result in place. */
  bool has_in_place = !o->no_in_place && c.operation != WEFT_ALLTOALL && c.operation != SENDRECV;
  placement where = has_in_place && one_in(2, bits_of(key, PLACE)) ? IN_PLACE : OUT_OF_PLACE;
  if (o->offset != DRAWN) c.in_offset = c.out_offset = o->offset;
  else if (one_in(4, bits_of(key, MISALIGNED))) draw_offsets(&c, where, bits_of(key, OFFSETS));
  return (cell){number, c, where};
}
