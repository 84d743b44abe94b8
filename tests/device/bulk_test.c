/* Bulk copies, of ranges and of tiles. The kernel looks at what has arrived as soon as it has been signalled. */
#include <stdlib.h>
#include <string.h>

#include "tests/device/fused_kernels.h"
#include "tests/harness/model.h"
#include "tests/harness/ranks.h"

enum { HALF = 1 << 16, WINDOW = 2 * HALF };

static bulk_args set_up(rank *r, weft_transport transport) {
  weft_window *window;
  bulk_args args = {.to = HALF, .stage_bytes = STAGE_BYTES};
  weft_channel_options options = {sizeof options, transport};
  OK(weft_window_alloc(r->comm, WINDOW + HALF, &window));
  OK(weft_channels_create_with(window, 1, &(int){1 - r->index}, &options, &args.peer));
  OK(weft_kernel_load(&move_in_bulk, 128, NULL));
  args.seen = args.peer.local + WINDOW;
  return args;
}

static void contents(char *host, int owner, weft_type type) {
  for (size_t i = 0; i < WINDOW / weft_type_bytes(type); i++)
    set_element(host, i, type, random_element(mix(2 * i + owner), type));
}

static void launch(rank *r, const bulk_args *args) {
  meet(r);
  OK(weft_launch(&move_in_bulk, (weft_shape){1, 2 * warp_size(r)}, args, r->stream));
  OK(weft_stream_synchronize(r->stream));
  meet(r);
}

/* Returns whether the kernel saw the data when it was signalled. In the end it must be there, and nothing else. */
static bool check_move(rank *r, bulk_args args) {
  weft_type type = args.how.type;
  char *wanted = malloc(WINDOW), *theirs = malloc(WINDOW), *got = malloc(WINDOW + HALF);
  contents(wanted, r->index, type);
  contents(theirs, 1 - r->index, type);
  upload(r, args.peer.local, wanted, WINDOW);
  launch(r, &args);
  download(r, got, args.peer.local, WINDOW + HALF);
  OK(weft_comm_status(r->comm));
  for (size_t i = 0; i < args.bytes / weft_type_bytes(type); i++) {
    uint64_t operands[2] = {element_at(wanted + args.to, i, type), element_at(theirs + args.from, i, type)};
    bool reduces = args.move == REDUCE || args.move == TILE_REDUCE;
    set_element(wanted + args.to, i, type, reduces ? reduce_in_order(operands, 2, args.how) : operands[1]);
  }
  EXPECT_THAT(!memcmp(got, wanted, WINDOW), "move %d of %zu bytes from %zu to %zu is wrong (%s %s)", args.move,
              args.bytes, args.from, args.to, weft_type_name(type), weft_op_name(args.how.op));
  bool seen = !memcmp(got + WINDOW, wanted + args.to, args.bytes);
  free(wanted), free(theirs), free(got);
  return seen;
}

static void random_moves(rank *r) {
  bulk_args args = set_up(r, (weft_transport)r->argument);
  uint64_t seed = 0;
  for (int i = 0; i < (SANITIZED || r->argument ? 24 : 240); i++) {
    args.move = r->argument ? i % 2 : i % BULK_MOVES;
    args.how = (weft_reduction){args.move == REDUCE || args.move == TILE_REDUCE ? draw(&seed, TYPES) : WEFT_U8,
                                draw(&seed, OPS)};
    size_t element = weft_type_bytes(args.how.type), step = draw(&seed, 4) ? 16 : element;
    args.from = step * draw(&seed, 9);
    args.to = HALF + step * draw(&seed, 9);
    step = draw(&seed, 2) ? 16 : element;
    args.bytes = step * draw(&seed, 1 + (20000 >> draw(&seed, 8)) / step);
    args.stage_bytes = draw(&seed, 8) ? STAGE_BYTES : draw(&seed, 1000);
    args.by_warp = draw(&seed, 2);
    EXPECT_THAT(check_move(r, args), "move %d was signalled before it arrived", args.move);
  }
}

Test(bulk, put_get_and_reduce_of_any_length_and_alignment) { RUN(random_moves, 2); }
Test(bulk, put_and_get_go_the_ordinary_way_on_a_port_channel) {
  RUN(random_moves, 2, WEFT_TRANSPORT_TCP, .processes = !SANITIZED); /* ThreadSanitizer sees one process */
}

static void every_reduction(rank *r) {
  bulk_args args = set_up(r, WEFT_TRANSPORT_AUTO);
  args.bytes = SANITIZED ? 64 : 6000;
  args.move = REDUCE;
  for (int i = 0; i < TYPES * OPS; i++) {
    args.how = (weft_reduction){i % TYPES, i / TYPES};
    EXPECT(check_move(r, args));
  }
}

Test(bulk, reduce_has_every_type_and_operator) { RUN(every_reduction, 2); }

static void careless(rank *r) {
  bulk_args args = set_up(r, WEFT_TRANSPORT_AUTO);
  args.bytes = 4096;
  args.careless = true;
  EXPECT(!check_move(r, args));
}

Test(bulk, the_cpu_target_shows_that_an_ordinary_signal_does_not_cover_it) {
  if (!on_cpu()) cr_skip_test("a GPU copies as early as it can");
  RUN(careless, 2);
}

static const struct {
  bulk_move move;
  uint32_t to, bytes;
  weft_status status;
  const char *words, *setting;
} misuses[] = {
    {PUT, WINDOW + HALF - 16, 32, WEFT_INVALID, "asked for 32 from offset"},
    {GET, WINDOW + HALF - 16, 32, WEFT_INVALID, "asked for 32 from offset"},
    {REDUCE, HALF + 2, 32, WEFT_INVALID, "length of 65538; make it a multiple of the element's 4"},
    {REDUCE, HALF, 34, WEFT_INVALID, "length of 34"},
    {REDUCE, HALF, 32, WEFT_UNSUPPORTED, "no atomics", "WEFT_ATOMICS=0"},
};

static void misused(rank *r) {
  bulk_args args = set_up(r, WEFT_TRANSPORT_AUTO);
  char *host = calloc(1, WINDOW + HALF);
  OK(weft_memset(args.peer.local, 1, HALF, r->stream));
  OK(weft_stream_synchronize(r->stream));
  if (misuses[r->argument].move == GET) args.seen = args.peer.local; /* it must not be told that it has the data */
  args.move = misuses[r->argument].move, args.to = misuses[r->argument].to, args.bytes = misuses[r->argument].bytes;
  launch(r, &args);
  FAILS(await_failure(r->comm), misuses[r->argument].status, misuses[r->argument].words);
  args.to = HALF, args.bytes = 4096; /* nor does a right one, once the comm has failed */
  for (args.move = PUT; r->argument == 0 && args.move <= REDUCE; args.move += REDUCE - PUT) launch(r, &args);
  meet(r);
  download(r, host, args.peer.local, WINDOW + HALF);
  for (size_t i = 0; i < WINDOW + HALF; i++) EXPECT(host[i] == (i < HALF));
  free(host);
}

Test(bulk, refuses_a_wrong_range_and_moves_nothing) {
  for (long i = 0; i < (long)(sizeof misuses / sizeof *misuses); i++)
    RUN(misused, 2, i, .settings = {misuses[i].setting});
}
