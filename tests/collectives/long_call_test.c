/* A long call waits for late ranks in one block, and is otherwise a call like any other. */
#include "tests/collectives/fixture.h"

enum { LONG_BYTES = 8 << 20, COUNT = LONG_BYTES / sizeof(uint64_t), MOST_LAUNCHES = 4 };

static __thread weft_shape shapes[MOST_LAUNCHES];
static __thread int launches;
static __thread bool only_the_first;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker gives these names */
weft_status __real_weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream);

weft_status __wrap_weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream) {
  shapes[launches++ % MOST_LAUNCHES] = shape;
  return only_the_first && launches > 1 ? WEFT_OK : __real_weft_launch(kernel, shape, args, stream);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static const weft_coll_options usual = {sizeof usual};

static uint64_t by_place(const trial *t, int owner, size_t index) { return (void)t, index * 3 + owner; }

static trial long_allreduce(memory m) { return (trial){COUNT, WEFT_U64, .in = m, .out = m, .value = by_place}; }

/* Rank 1 replays a graph, in which a call of this length has no first kernel. */
static void eager_beside_captured(rank *r) {
  fixture f = set_up(r, LONG_BYTES, usual);
  trial t = long_allreduce((memory)r->argument);
  weft_graph *graph = NULL;
  prepare(&f, &t);
  if (r->index == 1) OK(weft_graph_begin(r->stream));
  launches = 0;
  OK(start(&f, &t, r->stream));
  EXPECT(launches == (r->index == 1 ? 1 : 2) && shapes[0].remote && shapes[launches - 1].blocks > 1);
  EXPECT(r->index == 1 || shapes[0].blocks == 1);
  if (r->index == 1) OK(weft_graph_end(r->stream, &graph));
  if (r->index == 1) OK(weft_graph_launch(graph, r->stream));
  verify(&f, &t);
  weft_graph_destroy(graph);
  check_trial(&f, (trial){100, WEFT_F32});
  tear_down(&f);
}

Test(a_long_call, meets_ranks_that_do_not_wait_first) {
  RUN(eager_beside_captured, 2, PLAIN);
  if (!SANITIZED) RUN(eager_beside_captured, 3, WINDOW);
}

/* With the second launch left out, only the first can be what waits. */
static void absent_rank(rank *r) {
  fixture f = set_up(r, LONG_BYTES, usual);
  trial t = long_allreduce(PLAIN);
  prepare(&f, &t);
  meet(r);
  launches = 0, only_the_first = r->argument;
  if (r->index == 0) OK(start(&f, &t, r->stream));
  only_the_first = false;
  if (r->index == 0 && !r->argument) verify_failed(&f, &t);
  FAILS(await_failure(r->comm), WEFT_TIMEOUT, "for rank 1 to");
  tear_down(&f);
}

Test(a_long_call, waits_in_its_first_kernel_and_fails_as_a_whole) {
  for (long first = 0; first < 2; first++) RUN(absent_rank, 2, first, .settings = {"WEFT_TIMEOUT_MS=1500"});
}
