/* Switch channels, on the CPU target or on GPUs that have multicast. */
#include <stdlib.h>
#include <string.h>

#include "tests/device/switch_kernels.h"
#include "tests/harness/model.h"
#include "tests/harness/ranks.h"

enum { HALF = 8192, DATA = 2 * HALF, BARRIER = DATA, PACKETS_AT = BARRIER + 1024, WINDOW = PACKETS_AT + 2 * HALF };

static void has_multicast(rank *r) { exit(!weft_comm_topology(r->comm)->multicast); }

static void needs_multicast(int ranks) {
  if (!on_cpu() && try_job((job){has_multicast, ranks, .processes = true}))
    cr_skip_test("this needs %d GPUs with multicast", ranks);
}

static switch_args set_up(rank *r) {
  weft_window *window;
  switch_args args = {.to = HALF, .packets = PACKETS_AT};
  OK(weft_window_alloc(r->comm, WINDOW + 4096L * r->index, &window));
  OK(weft_switch_create(window, &args.all));
  OK(weft_barrier_place(window, BARRIER, 1, &args.barrier));
  OK(weft_kernel_load(&use_switch, 64, NULL));
  EXPECT(args.all.bytes == WINDOW && args.all.multicast == weft_window_view(window).multicast);
  meet(r);
  return args;
}

static void launch(rank *r, const switch_args *args) {
  OK(weft_launch(&use_switch, (weft_shape){1, on_cpu() ? 8 : 64}, args, r->stream));
  OK(weft_stream_synchronize(r->stream));
}

/* Floats are small whole numbers, whose sum is the same in any order. */
static uint64_t value(int owner, size_t index, weft_type type) {
  uint64_t random = mix(index * 8 + owner);
  return weft_is_integer(type) ? random_element(random, type) : encode((double)(random % 3) - 1, type);
}

static uint64_t expected(const switch_args *a, int own, int ranks, size_t i) {
  weft_type type = a->how.type;
  size_t element = weft_type_bytes(type);
  uint64_t operands[9] = {value(own, a->to / element + i, type)};
  for (int peer = 0; peer < ranks; peer++) operands[1 + peer] = value(peer, a->from / element + i, type);
  if (a->deed == PUT || a->deed == PACKETS) return operands[1 + a->actor];
  return a->deed == ADD ? reduce_in_order(operands, ranks + 1, a->how) : reduce_in_order(operands + 1, ranks, a->how);
}

static void check_deed(rank *r, const switch_args *a) {
  static __thread _Alignas(8) char wanted[DATA], got[DATA];
  weft_type type = a->how.type;
  for (size_t i = 0; i < DATA / weft_type_bytes(type); i++) set_element(wanted, i, type, value(r->index, i, type));
  upload(r, a->all.local, wanted, DATA);
  launch(r, a);
  download(r, got, a->all.local, DATA);
  OK(weft_comm_status(r->comm));
  for (size_t i = 0; i < a->bytes / weft_type_bytes(type); i++)
    set_element(wanted + a->to, i, type, expected(a, r->index, r->count, i));
  EXPECT_THAT(!memcmp(got, wanted, DATA), "deed %d on %zu bytes from %zu to %zu is wrong (%s %s)", a->deed, a->bytes,
              a->from, a->to, weft_type_name(type), weft_op_name(a->how.op));
}

static weft_reduction draw_reduction(uint64_t *seed, switch_deed deed) {
  static const weft_type types[] = {WEFT_F32, WEFT_F16, WEFT_BF16, WEFT_F64,  WEFT_I32,
                                    WEFT_U32, WEFT_I64, WEFT_U64,  WEFT_E4M3, WEFT_E5M2};
  if (deed == PUT || deed == PACKETS) return (weft_reduction){WEFT_U8};
  weft_reduction how = {types[draw(seed, deed != ADD && on_cpu() ? 10 : 8)]};
  if (weft_is_integer(how.type) && deed != ADD) how.op = (weft_op[]){WEFT_SUM, WEFT_MIN, WEFT_MAX}[draw(seed, 3)];
  how.accumulation = weft_is_fp8(how.type) ? WEFT_ACCUMULATE_F16 : draw(seed, 2);
  return how;
}

static void random_deeds(rank *r) {
  switch_args args = set_up(r);
  uint64_t seed = (uint64_t)r->count << 32;
  for (args.flag = 1; args.flag <= (SANITIZED ? 40 : r->argument); args.flag++) {
    args.deed = PUT + args.flag % (SWITCH_DEEDS - PUT);
    args.how = draw_reduction(&seed, args.deed);
    size_t element = weft_type_bytes(args.how.type), least = args.deed == ADD && element < 4 ? 4 : element;
    size_t step = draw(&seed, 2) ? 16 : least;
    args.from = step * draw(&seed, 16);
    args.to = HALF + step * draw(&seed, 16);
    args.bytes = least * draw(&seed, 1 + (7000 >> draw(&seed, 10)) / least);
    args.actor = (int)draw(&seed, r->count);
    check_deed(r, &args);
  }
}

Test(switch_channel, put_reduce_add_and_packets_of_any_length_and_alignment) {
  needs_multicast(2);
  RUN(random_deeds, 2, 300, .processes = true);
}

Test(switch_channel, the_same_on_seven_ranks) {
  needs_multicast(7);
  RUN(random_deeds, 7, 100);
}

static const struct {
  switch_deed deed;
  size_t to, from, bytes;
  weft_reduction how;
  weft_status status;
  const char *words;
} misuses[] = {
    {PUT, WINDOW - 8, 0, 16, {WEFT_U8}, WEFT_INVALID, "asked for 16 from offset"},
    {REDUCE, HALF, WINDOW, 16, {WEFT_F32}, WEFT_INVALID, "asked for 16 from offset"},
    {REDUCE, HALF, 2, 16, {WEFT_F32}, WEFT_INVALID, "length of 2;"},
    {ADD, HALF, 0, 6, {WEFT_F16}, WEFT_INVALID, "length of 6;"},
    {ALLREDUCE, HALF, 0, 16, {WEFT_F32, WEFT_PRODUCT}, WEFT_UNSUPPORTED, "lacks: the product of f32"},
    {COMBINE, HALF, 0, 16, {WEFT_F32, WEFT_MAX}, WEFT_UNSUPPORTED, "lacks: the max of f32"},
    {ADD, HALF, 0, 16, {WEFT_I8}, WEFT_UNSUPPORTED, "lacks: the sum of i8"},
};

static void misused(rank *r) {
  switch_args args = set_up(r);
  static __thread char host[DATA];
  __typeof__(*misuses) *m = &misuses[r->argument];
  args.deed = m->deed, args.to = m->to, args.from = m->from, args.bytes = m->bytes, args.how = m->how;
  OK(weft_memset(args.all.local, 1, HALF, r->stream));
  launch(r, &args);
  FAILS(await_failure(r->comm), m->status, m->words);
  meet(r);
  download(r, host, args.all.local, DATA);
  for (size_t i = 0; i < DATA; i++) EXPECT(host[i] == (i < HALF));

  uint64_t arrivals; /* rank 0 came to the barrier before its mistake, but not to the one after */
  download(r, &arrivals, args.all.local + BARRIER, sizeof arrivals);
  EXPECT(arrivals == 1);
}

Test(switch_channel, refuses_a_wrong_range_or_reduction_and_moves_nothing) {
  needs_multicast(2);
  for (long i = 0; i < (long)(sizeof misuses / sizeof *misuses); i++) RUN(misused, 2, i);
}

static void one_is_absent(rank *r) {
  switch_args args = set_up(r);
  launch(r, &args);
  if (r->index != 1) launch(r, &args);
  FAILS(await_failure(r->comm), WEFT_TIMEOUT, "for rank 1 to come to a barrier (2 of 3 so far)");
}

Test(switch_channel, its_barrier_names_the_rank_that_does_not_come) {
  needs_multicast(3);
  RUN(one_is_absent, 3, .settings = {"WEFT_TIMEOUT_MS=2000"});
}

static void without_multicast(rank *r) {
  weft_window *window;
  switch_args args = {0};
  OK(weft_window_alloc(r->comm, WINDOW, &window));
  EXPECT(!weft_window_multicast(window) && !weft_comm_topology(r->comm)->multicast);
  FAILS(weft_switch_create(window, &args.all), WEFT_UNSUPPORTED, "WEFT_MULTICAST is 0");
  OK(weft_barrier_place(window, BARRIER, 1, &args.barrier));
  OK(weft_kernel_load(&use_switch, 64, NULL));
  meet(r);
  for (int i = 0; i < 3; i++) launch(r, &args);
  OK(weft_comm_status(r->comm));
}

Test(switch_channel, is_refused_without_multicast_but_its_barrier_works) {
  RUN(without_multicast, 3, .settings = {"WEFT_MULTICAST=0"});
}
